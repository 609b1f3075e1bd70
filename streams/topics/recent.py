"""Reads the end of the events topic for a person, outside every group."""

import heapq
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain

from ...runtime import kafka
from ...runtime.reader import NO_END
from ...schemas.config import Config
from ...schemas.events.event import Event
from ...schemas.events.wire import Decoder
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
        return filter(wanted, self._read({n: range(end, NO_END) for n, end in self._ends.items()}, None))

    def _read(self, stretches: Mapping[int, range], deadline: float | None) -> Iterator[Event]:
        for message in self.offsets.records(stretches, deadline):
            parts = message.key(), message.value(), kafka.headers_of(message)
            if event := self._decode(*parts, message.partition(), message.offset()):
                yield event
