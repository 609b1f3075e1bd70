"""The keys that a copy holds, and which of them its origins lack."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import NamedTuple

from ....sinks.base import Failure
from ....sinks.reading import Readable, StoredKey
from ...origins import sampling
from ...origins.base import Origin, Reading
from ...origins.tables import Key
from .compare import Drift

#: A listing may give a key twice. This many orphans are remembered, so as to count them once.
MAX_REMEMBERED = 100_000


class Strays(NamedTuple):
    size: int
    keys: list[list[Key]]
    """For each origin."""
    stored: Counter[str]
    """By type."""
    foreign: int
    """Keys that no row could have, and those that may belong to a type that is not compared."""


class Listing:
    """It cannot be resumed: a backend lists its keys only from the start."""

    def __init__(
        self, reading: Reading, target: str, reader: Readable, page: int, sample: int | None
    ) -> None:
        def listed() -> Generator[StoredKey, None, None]:
            for keys in reader.keys(page):
                reading.attend(None)
                yield from keys

        self._config, self._target, self._all = reading.config, target, listed()
        self._keys: Iterator[StoredKey] = self._all
        self._orphans: set[int] = set()
        if sample:
            with closing(self._all):
                self._keys = iter(sampling.stored_keys(self._all, sample))

    def close(self) -> None:
        with suppress(Failure):
            self._all.close()

    def next(self, origins: Sequence[Origin], limit: int) -> Strays:
        """A key that does not say its type is a stray only if it is one for every type that it could have."""
        config, whole = self._config, list(islice(self._keys, limit))
        compared = [origin.types[0] for origin in origins]
        others = [config.all_types[n].key for n in config.target(self._target).types if n not in compared]
        page = [stored for stored in whole if stored.type is None or stored.type in compared]
        answers = [origin.absent(page) for origin in origins]
        strays, stored, foreign = [list[Key]() for _ in origins], Counter[str](), 0
        for key, *found in zip(page, *answers, strict=True):
            unsure = key.type is None and any(each is None or set(each) == set(key.key) for each in others)
            owners = [n for n, answer in enumerate(found) if answer is True]
            if not (owners or unsure):
                for n, answer in enumerate(found):
                    if isinstance(answer, dict):
                        owners.append(n)
                        strays[n].append(answer)
            stored.update(compared[n] for n in owners)
            foreign += not owners
        return Strays(len(whole), strays, stored, foreign)

    def new(self, origin: Origin, drift: Sequence[Drift]) -> list[Drift]:
        """Without those seen before, and those that have a row by now, perhaps under another tenant."""
        stored = [StoredKey(each.event.key, each.event.type, each.event.tenant) for each in drift]
        found = []
        for each, answer in zip(drift, origin.absent(stored), strict=True):
            if answer is not True and (mark := hash(each.event.record)) not in self._orphans:
                found.append(each)
                if len(self._orphans) < MAX_REMEMBERED:
                    self._orphans.add(mark)
        return found
