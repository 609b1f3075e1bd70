"""Each thing that the agent changes in Faust or takes from within it. A failure here says to look again."""

import asyncio
import inspect
import threading

import faust
import pytest
from faust.transport.consumer import CONSUMER_FETCHING, Consumer, ThreadDelegateConsumer
from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread
from faust.types import Message

from laneway.schemas.config import Config
from laneway.streams.control import agent
from tests.support.waiting import until

pytestmark = pytest.mark.quick
CONFIG = Config({"name": "shop", "kafka": {"bootstrap.servers": "unused"}})  # No app is started with it.


def test_faust_makes_a_data_folder_unless_its_first_start_is_overridden(tmp_path, monkeypatch):
    async def folders_after_the_first_start(make):
        await make().on_first_start()
        return list(tmp_path.iterdir())

    monkeypatch.chdir(tmp_path)
    assert not asyncio.run(folders_after_the_first_start(lambda: agent._make_app(CONFIG)))
    assert asyncio.run(folders_after_the_first_start(lambda: faust.App("plain")))


def test_faust_prints_a_traceback_when_its_consumer_thread_crashes(capsys):
    try:
        raise OSError("lost")
    except OSError:
        AIOKafkaConsumerThread.on_crash(None, "crashed")
    assert "Traceback" in capsys.readouterr().err


def test_only_a_private_method_of_faust_commits_given_offsets():
    assert list(inspect.signature(Consumer.commit).parameters) == ["self", "topics", "start_new_transaction"]
    assert list(inspect.signature(ThreadDelegateConsumer._commit).parameters) == ["self", "offsets"]


def test_faust_notes_the_time_of_each_fetch():
    async def fetch_once():
        consumer = agent._make_app(CONFIG).consumer
        assert CONSUMER_FETCHING not in consumer.diag.last_transition
        fetcher = asyncio.create_task(consumer._drain_messages(consumer))
        await asyncio.to_thread(until, lambda: CONSUMER_FETCHING in consumer.diag.last_transition)
        fetcher.cancel()

    asyncio.run(fetch_once())


def test_a_record_that_faust_skipped_and_acknowledged_is_not_committed():
    async def commits():
        app = agent._make_app(CONFIG)
        agent._Desk(app, CONFIG, threading.Event())
        [requeue] = app.agents.values()
        app.topics.add(requeue.channel)
        assert list(await app.topics._update_indices()) == [CONFIG.admin_topic]
        assert not app.consumer.ack(Message(CONFIG.admin_topic, 0, 1, 0, 0, None, None, b"", None))
        return await app.consumer.force_commit()

    assert not asyncio.run(commits())
