import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from confluent_kafka import TopicPartition
from structlog.testing import capture_logs

from laneway.outbox.capture.install import type_keys
from laneway.runtime import kafka
from laneway.schemas.events.wire import make_event
from laneway.sinks.registry import sink_factory
from laneway.streams.lanes import lookups
from laneway.streams.lanes.agent import run_target
from laneway.streams.topics.topic import EventsTopic
from tests.support.waiting import until


def test_a_target_goes_on_after_its_offsets_could_not_be_read_in_a_rebalance(shop):
    config = shop.init().config
    shop.produce([make_event("note", {"id": 1}, 1)])
    # Kafka withholds a group's offsets while a transaction has some pending.
    producer = kafka.producer(config, {"transactional.id": shop.name, "transaction.timeout.ms": 300_000})
    producer.init_transactions(60)
    producer.begin_transaction()
    with closing(kafka.consumer(config, config.group("cache"))) as consumer:
        pending = [TopicPartition(config.events_topic, 0, 0)]
        producer.send_offsets_to_transaction(pending, consumer.consumer_group_metadata(), 60)

    # Without the watch, whose first look would meet that before the group is joined.
    stop, make_sink = threading.Event(), sink_factory(config, "cache", type_keys(config))
    with capture_logs() as logs, ThreadPoolExecutor(1) as pool:
        agent = pool.submit(run_target, config, "cache", make_sink, EventsTopic(config), stop)
        try:
            until(lambda: agent.done() or "Failed to get committed offsets" in str(logs))
            producer.abort_transaction(60)
            until(lambda: agent.done() or shop.cached(1, "note"))
        finally:
            stop.set()
    agent.result()
    assert shop.cached(1, "note")


def test_lanes_flow_while_an_admin_call_gets_no_answer(shop, monkeypatch):
    config = shop.init().config
    monkeypatch.setattr(lookups, "TOPIC_CHECK_INTERVAL", 0.1)
    topic, stop, asked = EventsTopic(config), threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        agent = pool.submit(
            run_target, config, "cache", sink_factory(config, "cache", type_keys(config)), topic, stop
        )
        try:
            shop.produce([make_event("note", {"id": 1}, 1)])
            until(lambda: shop.cached(1, "note"))
            monkeypatch.setattr(topic, "describe", lambda max_age: asked.set() or (stop.wait() and None))
            until(asked.is_set)
            shop.produce([make_event("note", {"id": 2}, 2)])
            until(lambda: shop.cached(2, "note"))
        finally:
            stop.set()
    agent.result()
