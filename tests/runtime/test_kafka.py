import socket

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException

from laneway.runtime import kafka
from laneway.schemas.config import Config


def test_a_fenced_producer_raises_kafkas_error_though_reports_are_due(shop):
    config, reports = shop.init().config, []

    def producer():
        made = kafka.producer(config, {"transactional.id": shop.name, "linger.ms": 1000})
        made.init_transactions(60)
        return made

    def send(count):
        for _ in range(count):
            old.produce(config.events_topic, b"{}", partition=0, on_delivery=lambda *got: reports.append(got))
        while old.flush(1):
            pass

    old = producer()
    old.begin_transaction()
    send(1)
    producer()
    with pytest.raises(KafkaException) as raised:
        send(80)
    assert raised.value.args[0].code() == KafkaError._FENCED


@pytest.mark.quick
@pytest.mark.parametrize(
    ("given", "session"),
    [
        ({}, 20_000),
        ({"max.poll.interval.ms": 600_000}, 20_000),
        ({"max.poll.interval.ms": 8000}, 8000),
        ({"max.poll.interval.ms": 8000, "session.timeout.ms": 7000}, 7000),
    ],
)
def test_a_session_is_no_longer_than_the_users_poll_interval(monkeypatch, given, session):
    """The client refuses to be made with a longer one."""
    made = {}
    monkeypatch.setattr(kafka, "Consumer", lambda settings: made.update(settings) or Consumer(settings))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        servers = {"bootstrap.servers": f"127.0.0.1:{deaf.getsockname()[1]}"}
        kafka.consumer(Config({"name": "shop", "kafka": servers | given}), "group").close()
    assert int(made["session.timeout.ms"]) == session
