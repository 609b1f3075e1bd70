"""Reads stretches of a topic, outside every group."""

from collections.abc import Mapping
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from . import kafka
from .settings import ClientSettings

#: The end of a stretch that has none.
NO_END = 2**63 - 1
_SETTINGS = {
    "auto.offset.reset": "earliest",  # Retention may pass an offset between our asking and our reading.
    "enable.partition.eof": True,
    "fetch.wait.max.ms": 10,
    "fetch.max.bytes": 2_000_000,
    "max.partition.fetch.bytes": 256_000,
}


class Reader:
    """A stretch also ends where its partition does, which is before any transaction that is still open."""

    def __init__(self, config: ClientSettings, group: str, topic: str, follow: bool = False) -> None:
        """With `follow` it waits at a partition's end for more."""
        self._topic, self._follow = topic, follow
        self.consumer: Consumer = kafka.consumer(
            config, group, _SETTINGS | {"fetch.wait.max.ms": 500} if follow else _SETTINGS
        )
        #: By partition: the stretches that have yet to end, and the offset before which each has been read.
        self.unread: dict[int, range] = {}
        self.reached: dict[int, int] = {}

    def begin(self, stretches: Mapping[int, range]) -> None:
        """Once the earlier ones have ended."""
        self.unread = {n: stretch for n, stretch in stretches.items() if stretch}
        self.reached = {n: stretch.start for n, stretch in stretches.items()}
        places = [TopicPartition(self._topic, n, stretch.start) for n, stretch in self.unread.items()]
        self.consumer.incremental_assign(places)

    def page(self, most: int, seconds: float) -> list[Any]:
        """The next records. It waits that long for the first."""
        first = self.consumer.poll(seconds)
        fetched: list[Any] = [] if first is None else [first]
        if fetched and most > 1:
            fetched += self.consumer.consume(most - 1, 0)
        records = []
        for message in fetched:
            partition, offset, error = message.partition(), message.offset(), message.error()
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            if stretch := self.unread.get(partition):
                # A follower's partition may have been truncated, and then goes on below its start.
                if not error and (self._follow or offset >= stretch.start) and offset < stretch.stop:
                    records.append(message)
                self.reached[partition] = min(offset if error else offset + 1, stretch.stop)
                if self.reached[partition] == stretch.stop or (error and not self._follow):
                    self.end(partition)
        return records

    def end(self, partition: int) -> None:
        if self.unread.pop(partition, None):
            self.consumer.incremental_unassign([TopicPartition(self._topic, partition)])

    def close(self) -> None:
        self.consumer.close()
