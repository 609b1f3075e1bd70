from contextlib import closing

from confluent_kafka import TopicPartition

from laneway.schemas import kafka
from laneway.schemas.wire import make_event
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

    worker = shop.start("lanes", targets=["cache"])
    worker.logs("Failed to get committed offsets")
    assert "Traceback" not in worker.log
    producer.abort_transaction(60)
    until(lambda: shop.cached(1, "note"))
