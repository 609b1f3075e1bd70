import asyncio
from contextlib import ExitStack

import pytest

from laneway.schemas.config import Config
from laneway.schemas.events.event import exact_encoder
from laneway.schemas.events.wire import make_event
from laneway.sinks.effect import Intent
from laneway.sinks.registry import target_factory
from tests.support.crm import Crm


def intent(data=None, remote_id=None, *, id=1, version=1, needs=None, **more):
    payload = data if isinstance(data, bytes) else exact_encoder.encode(data or {})
    event = make_event("contact", {"id": id}, version, payload, **more)
    return Intent(event, remote_id, needs or {}, f"{id}/{version}")


def build(columns=None, **options):
    contact = {"key": ["id"]} | ({"table": "contacts", "columns": columns} if columns else {})
    target = {"sink": "http", "start": "now"} | {k: v for k, v in options.items() if v is not None}
    config = Config({"name": "shop", "types": {"contact": contact}, "targets": {"crm": target}})
    return target_factory(config, "crm", {"contact": ["id"]}).build()


class Target:
    """A sink, driven as the runtime drives it."""

    def __init__(self, sink, run):
        self.sink, self.run = sink, run

    async def asend(self, intent):
        return await self.sink.send(self.sink.call(intent), intent)

    def send(self, *args, **more):
        return self.run(self.asend(intent(*args, **more)))

    def find(self, *args, **more):
        return self.run(self.sink.find(intent(*args, **more)))

    def fails(self, kind, *args, **more):
        with pytest.raises(kind) as caught:
            self.send(*args, **more)
        assert type(caught.value) is kind  # An Uncertain is also a Reject.
        return caught.value

    def together(self, count):
        async def send():
            sends = [self.asend(intent(id=id)) for id in range(count)]
            return await asyncio.gather(*sends, return_exceptions=True)

        return self.run(send())


@pytest.fixture
def crm():
    with Crm() as server:
        yield server


@pytest.fixture
def target(crm):
    """Makes a target for the CRM. An address that starts with a slash is its own. None removes an option."""

    def located(value):
        if not isinstance(value, dict):
            return value
        return {
            key: crm.url + each if key.endswith("url") and each.startswith("/") else located(each)
            for key, each in value.items()
        }

    with asyncio.Runner() as runner, ExitStack() as cleanup:

        def make(sink=None, **options):
            usual = {
                "create": {"url": "/contacts", "id": "id"},
                "update": {"url": "/contacts/{remote_id}"},
                "delete": {"url": "/contacts/{remote_id}"},
            }
            sink = sink or build(
                **located(options if {"upsert", "webhook"} & set(options) else usual | options)
            )
            cleanup.callback(lambda: runner.run(sink.aclose()))
            return Target(sink, runner.run)

        yield make
