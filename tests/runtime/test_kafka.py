import pytest
from confluent_kafka import KafkaError, KafkaException

from laneway.runtime import kafka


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
