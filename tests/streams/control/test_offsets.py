"""What Faust may commit."""

import asyncio

import pytest
from faust.types import TP, Message

from laneway.schemas.config import Config
from laneway.streams.control import agent


@pytest.mark.quick
def test_a_record_that_faust_skipped_and_acknowledged_is_not_committed(monkeypatch):
    partition = TP("shop.admin", 0)
    monkeypatch.setattr(agent._Consumer, "answered", {partition: 1})

    async def offset_to_commit():
        app = agent._make_app(
            Config({"name": "shop", "kafka": {"bootstrap.servers": "unused"}})
        )  # Not started.
        monkeypatch.setattr(app.topics, "acks_enabled_for", lambda _: True)
        for offset in (0, 1):
            assert app.consumer.ack(Message(*partition, offset, 0, 0, None, None, b"", None))
        return app.consumer._new_offset(partition)

    assert asyncio.run(offset_to_commit()) == 1
