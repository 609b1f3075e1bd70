"""Reads a topic whole, to check it."""

from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from benchmarks.trial import Site
from benchmarks.workload import PARTITIONS


def records(site: Site, topic: str) -> Iterator[tuple[int, Message]]:
    """With the id of each one's order."""
    return ((int(it.key().removeprefix(b"order:")), it) for it in messages(site, topic))


def length(admin: AdminClient, topic: str) -> int:
    """A transaction's marker counts as a record."""
    asked = {TopicPartition(topic, n): OffsetSpec.latest() for n in range(PARTITIONS)}
    return sum(answer.result().offset for answer in admin.list_offsets(asked).values())


def messages(site: Site, topic: str) -> Iterator[Message]:
    settings = {"group.id": topic, "enable.auto.commit": False, "enable.partition.eof": True}
    client = {"bootstrap.servers": site.env["KAFKA_BOOTSTRAP_SERVERS"], "fetch.queue.backoff.ms": 10}
    with closing(Consumer(client | settings)) as consumer:
        consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in range(PARTITIONS)])
        ended = set()
        while len(ended) < PARTITIONS:
            for message in consumer.consume(10_000, 0.1):
                if not (error := message.error()):
                    yield message
                elif error.code() == KafkaError._PARTITION_EOF:
                    ended.add(message.partition())
                else:
                    raise KafkaException(error)
