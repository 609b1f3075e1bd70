"""Finds a version in the events topic. Nothing indexes versions, but one that is waited for is recent.

In each partition the stretch that has been searched grows from the end: backwards in growing windows, and
forwards over what has arrived since.
"""

import time
from collections.abc import Mapping
from typing import NamedTuple

from ...runtime import kafka
from ...schemas.events.wire import cause_of
from .offsets import Offsets

#: In offsets of one partition.
FIRST_WINDOW, MAX_WINDOW = 256, 65_536


class Place(NamedTuple):
    partition: int
    offset: int
    type: str
    version: int


class Search:
    def __init__(self, offsets: Offsets, topic: kafka.Topic, version: int, is_receipt: bool) -> None:
        """A receipt of the WAL relay is found in an event's id, and may be another event's version."""
        self.topic, self.version = topic, version
        self.found: Place | None = None
        self.records = 0
        self._digits = None if is_receipt else b"%d" % version
        self._id_ending = b"%012x" % (version & 0xFFFFFFFFFFFF)
        self._low = offsets.ends(topic, stable=True)
        self._high = dict(self._low)
        self._window = FIRST_WINDOW
        #: The pass in hand: its direction and its stretches.
        self._backwards = False
        self._stretches: dict[int, range] = {}
        self._reader = offsets.reader()

    def covers(self, starts: Mapping[int, int], ends: Mapping[int, int]) -> bool:
        return all(self._low[n] <= starts[n] and self._high[n] >= ends[n] for n in self._low)

    def run(self, starts: Mapping[int, int], ends: Mapping[int, int], seconds: float) -> Place | None:
        """Search for at most about this long. The next call goes on from there."""
        deadline = time.monotonic() + seconds
        while not self.found and not self.covers(starts, ends) and time.monotonic() < deadline:
            if self._reader.unread:
                self._read()
            else:
                self._turn(starts, ends)
        return self.found

    def close(self) -> None:
        self._reader.close()

    def _turn(self, starts: Mapping[int, int], ends: Mapping[int, int]) -> None:
        """The directions take turns, or a busy topic would never be searched backwards."""
        self._backwards = not self._backwards
        if self._backwards:
            stretches = {n: range(max(starts[n], low - self._window), low) for n, low in self._low.items()}
            self._window = min(self._window * 4, MAX_WINDOW)
        else:
            stretches = {n: range(high, ends[n]) for n, high in self._high.items()}
        self._stretches = {n: stretch for n, stretch in stretches.items() if stretch}
        self._reader.begin(self._stretches)

    def _read(self) -> None:
        reader = self._reader
        for record in reader.page(1000, 0.1):
            self.records += 1
            headers = dict(kafka.headers_of(record))
            digits, id = (headers.get("ce_sequence") or b"").lstrip(b"0"), headers.get("ce_id") or b""
            by_receipt = id.endswith(self._id_ending) and cause_of(id.decode("latin-1")) == self.version
            if not self.found and digits.isdigit() and (by_receipt or digits == self._digits):
                kind = (headers.get("ce_type") or b"").decode(errors="replace")
                self.found = Place(record.partition(), record.offset(), kind, int(digits[:18]))
        for partition, stretch in self._stretches.items():
            if not self._backwards:
                self._high[partition] = reader.reached[partition]
            elif partition not in reader.unread:
                self._low[partition] = stretch.start
