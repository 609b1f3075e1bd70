"""Kafka to Kafka: every event, to another topic of the same broker."""

from contextlib import closing
from types import ModuleType

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from laneway.schemas.errors import LanewayError

from ..drain import drain
from ..trial import Result, Site
from ..workload import PARTITIONS, Workload, require_equal

SERVICES = ("postgres", "kafka")


def measure(site: Site, contender: ModuleType, workload: Workload) -> Result:
    client, topic = {"bootstrap.servers": site.env["KAFKA_BOOTSTRAP_SERVERS"]}, f"{site.name}.out"
    admin = AdminClient(client)
    admin.create_topics([NewTopic(topic, PARTITIONS, 1)])[topic].result()
    try:
        result = drain(site, contender, workload, {"sink": "kafka", "topic": topic})
        found, count, ended = {}, 0, set()
        settings = {"group.id": topic, "enable.auto.commit": False, "enable.partition.eof": True}
        with closing(Consumer(client | settings | {"fetch.queue.backoff.ms": 10})) as consumer:
            consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in range(PARTITIONS)])
            while len(ended) < PARTITIONS:
                for message in consumer.consume(10_000, 0.1):
                    if not (error := message.error()):
                        found[int(message.key().removeprefix(b"order:"))] = message.value()
                        count += 1
                    elif error.code() == KafkaError._PARTITION_EOF:
                        ended.add(message.partition())
                    else:
                        raise KafkaException(error)
        require_equal(workload.final, found)
        if count != (sent := workload.warm_up + workload.events):
            raise LanewayError(f"{topic} has {count} events instead of {sent}")
        return result
    finally:
        admin.delete_topics([topic])[topic].exception()
