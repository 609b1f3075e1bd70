"""Finds a version in the events topic. Nothing indexes versions, but one that is waited for is recent.

In each partition the stretch that has been searched grows from the end: backwards in growing windows, and
forwards over what has arrived since.
"""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from ..schemas import kafka
from ..schemas.config import Config
from .offsets import Offsets

#: In offsets of one partition.
FIRST_WINDOW, MAX_WINDOW = 256, 65_536


class Place(NamedTuple):
    partition: int
    offset: int
    type: str


class Search:
    def __init__(self, config: Config, offsets: Offsets, topic: kafka.Topic, version: int) -> None:
        self.topic = topic
        self.found: Place | None = None
        self.records = 0
        self._name, self._digits = config.events_topic, b"%d" % version
        self._low = offsets.ends(topic, stable=True)
        self._high = dict(self._low)
        self._window = FIRST_WINDOW
        #: The pass in hand: its direction, its stretches, and the partitions that have yet to finish theirs.
        self._backwards = False
        self._stretches: dict[int, range] = {}
        self._unread: set[int] = set()
        self._consumer = offsets.reader()

    def covers(self, starts: Mapping[int, int], ends: Mapping[int, int]) -> bool:
        return all(self._low[n] <= starts[n] and self._high[n] >= ends[n] for n in self._low)

    def run(self, starts: Mapping[int, int], ends: Mapping[int, int], seconds: float) -> None:
        """Search for at most about this long. The next call goes on from there."""
        deadline = time.monotonic() + seconds
        while not self.found and not self.covers(starts, ends) and time.monotonic() < deadline:
            if not self._unread:
                self._turn(starts, ends)
            elif (first := self._consumer.poll(0.1)) is not None:
                for message in [first, *self._consumer.consume(1000, 0)]:
                    self._read(message)

    def close(self) -> None:
        self._consumer.close()

    def _turn(self, starts: Mapping[int, int], ends: Mapping[int, int]) -> None:
        """The directions take turns, or a busy topic would never be searched backwards."""
        self._backwards = not self._backwards
        if self._backwards:
            stretches = {n: range(max(starts[n], low - self._window), low) for n, low in self._low.items()}
            self._window = min(self._window * 4, MAX_WINDOW)
        else:
            stretches = {n: range(high, ends[n]) for n, high in self._high.items()}
        self._stretches = {n: stretch for n, stretch in stretches.items() if stretch}
        self._unread = set(self._stretches)
        self._consumer.incremental_assign(
            [TopicPartition(self._name, n, stretch.start) for n, stretch in self._stretches.items()]
        )

    def _read(self, message: Any) -> None:
        partition, reached, error = message.partition(), message.offset(), message.error()
        if error and error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
        if partition not in self._unread:
            return
        if not error:
            self.records += 1
            headers = dict(kafka.headers_of(message))
            if not self.found and (headers.get("ce_sequence") or b"").lstrip(b"0") == self._digits:
                kind = (headers.get("ce_type") or b"").decode(errors="replace")
                self.found = Place(partition, reached, kind)
            reached += 1
        stretch = self._stretches[partition]
        if not self._backwards:
            self._high[partition] = reached
        if error or reached >= stretch.stop:
            self._low[partition] = min(self._low[partition], stretch.start)
            self._unread.remove(partition)
            self._consumer.incremental_unassign([TopicPartition(self._name, partition)])
