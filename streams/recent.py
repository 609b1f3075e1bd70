"""Reads the end of the events topic for a person, outside every group."""

import heapq
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from itertools import chain
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from ..schemas import kafka
from ..schemas.config import Config
from ..schemas.event import Event
from ..schemas.wire import Decoder
from .offsets import Offsets

FIRST_WINDOW = 512
Wanted = Callable[[Event], bool]


class Recent:
    def __init__(self, config: Config, types: Collection[str]) -> None:
        self.offsets = Offsets(config)
        self.topic = self.offsets.topic()
        self._decode = Decoder(types, config.max_event_bytes).decode
        self._ends = self.offsets.ends(self.topic, stable=True)

    def last(
        self, wanted: Wanted, count: int, seconds: float, partitions: Collection[int] | None = None
    ) -> tuple[list[Event], bool]:
        """The newest that it finds in that time, oldest first, and whether it has looked far enough back."""
        deadline, window = time.monotonic() + seconds, max(FIRST_WINDOW, count)
        starts = self.offsets.starts(self._ends if partitions is None else partitions)
        lows, found = {n: self._ends[n] for n in starts}, list[Event]()
        while len(found) < count and lows != starts:
            stretches = {n: range(max(starts[n], low - window), low) for n, low in lows.items()}
            events = filter(wanted, self._read({n: it for n, it in stretches.items() if it}, deadline))
            found = heapq.nlargest(count, chain(found, events), key=lambda event: event.version)
            if time.monotonic() > deadline:
                return found[::-1], False
            lows, window = {n: stretch.start for n, stretch in stretches.items()}, window * 4
        return found[::-1], True

    def follow(self, wanted: Wanted) -> Iterator[Event]:
        """All that has come since this was made, for ever."""
        return filter(wanted, self._read({n: range(end, 2**63 - 1) for n, end in self._ends.items()}, None))

    def _read(self, stretches: Mapping[int, range], deadline: float | None) -> Iterator[Event]:
        places = {n: TopicPartition(self.offsets.name, n, it.start) for n, it in stretches.items()}
        with closing(self.offsets.reader(patient=deadline is None)) as consumer:
            consumer.incremental_assign(list(places.values()))
            while places and time.monotonic() < (deadline or math.inf):
                message: Any = consumer.poll(0.1)
                if message is None or (partition := message.partition()) not in places:
                    continue
                if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(error)
                if not error and (offset := message.offset()) in stretches[partition]:
                    headers = kafka.headers_of(message)
                    if event := self._decode(message.key(), message.value(), headers, partition, offset):
                        yield event
                if deadline and (error or offset + 1 >= stretches[partition].stop):
                    consumer.incremental_unassign([places.pop(partition)])
