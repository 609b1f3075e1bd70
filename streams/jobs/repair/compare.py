"""Tells drift from a change that is on its way.

    1. Read the records under the locks of live writes, and draw a version for each. Compare: most are equal.
    2. For the rest, wait until the target has applied or parked every earlier event.
    3. Leave out what is parked. In this order, as an event leaves the ledger only once the sink has it.
    4. Read the copy again, and then its fences. A fence that is not past our version shows that no later
       event had arrived, so the copy should have been the state of step 1.

The source alone cannot tell that: a row that is inserted and deleted again leaves no trace in it.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, Literal, NamedTuple, TypeVar

from ....schemas.events.event import Event, Unreadable
from ....sinks.base import Failure, Unavailable
from ....sinks.shaping.sink import backend_of
from ...barriers.barrier import Barrier
from ...origins.base import Chunk, Origin, Reading
from ...origins.tables import Key
from .copy import Copy
from .handover import HandOver

Problem = Literal["missing", "different", "orphaned"]
PROBLEMS: tuple[Problem, ...] = ("missing", "different", "orphaned")
Record = dict[str, Any] | None
Answer = TypeVar("Answer")
READ_EVENTS = 500
#: A record that is written anew during each of these rounds, or stays locked this long, is in flight.
ROUNDS, BUSY_SECONDS = 3, 2.0


class Drift(NamedTuple):
    problem: Problem
    key: Key
    event: Event
    """The record as its origin had it."""
    fields: Sequence[str]
    fence: int | None
    parked: bool


@dataclass
class Verdict:
    drift: list[Drift] = field(default_factory=list)
    parked: list[Drift] = field(default_factory=list)
    equal: list[Event] = field(default_factory=list)
    unsendable: list[Event] = field(default_factory=list)
    busy: list[Key] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    """Of the records that are `equal`, `in_flight`, `parked`, `expired`, `unsendable` or `discarded`, and of
    the drifted ones whose fence is `ahead` of the source."""


def same(one: object, other: object) -> bool:
    """Unlike `==`, it tells true from 1, takes NaN for NaN, and needs no stack."""
    pairs: list[tuple[Any, Any]] = [(one, other)]
    for one, other in pairs:
        if isinstance(one, dict) and isinstance(other, dict):
            if one.keys() != other.keys():
                return False
            pairs += [(value, other[name]) for name, value in one.items()]
        elif isinstance(one, list) and isinstance(other, list):
            if len(one) != len(other):
                return False
            pairs += zip(one, other, strict=True)
        elif (
            isinstance(one, bool) != isinstance(other, bool) if one == other else one == one or other == other
        ):
            return False
    return True


def difference(expected: Record, found: Record) -> tuple[Problem, list[str]]:
    """Of two records that are not the same, with the fields that differ."""
    if expected is None or found is None:
        return "missing" if found is None else "orphaned", []
    return "different", sorted(
        n for n in expected | found if not same(expected.get(n, ...), found.get(n, ...))
    )


class Comparer:
    def __init__(self, reading: Reading, copy: Copy, barrier: Barrier, ledger: HandOver) -> None:
        self._reading, self._copy, self._barrier, self._ledger = reading, copy, barrier, ledger
        #: A sink must answer each call within the timeout, so a slow one needs small calls.
        self.page = min(
            max(READ_EVENTS, backend_of(copy.sink).turn), reading.config.target(reading.target).batch_size
        )

    def compare(self, origin: Origin, chunk: Chunk) -> Verdict:
        """Raises `Unavailable`."""
        verdict, ahead, again = Verdict(), dict[str, int](), list[Key]()

        def treat(chunk: Chunk) -> list[Key]:
            again.extend(self._round(origin, chunk, verdict, ahead))
            return chunk.busy

        for _ in range(ROUNDS):
            verdict.busy += origin.work_through(chunk, treat, BUSY_SECONDS)
            chunk, again = Chunk(chunk.end, busy=again), []
        verdict.counts.update(in_flight=len(chunk.busy), parked=len(verdict.parked))
        verdict.counts.update(equal=len(verdict.equal), unsendable=len(verdict.unsendable))
        return verdict

    def _round(self, origin: Origin, chunk: Chunk, verdict: Verdict, ahead: dict[str, int]) -> list[Key]:
        """Returns the keys that need another round. `ahead` has their fences."""
        if not (suspects := self._suspects(chunk.events, verdict)):
            return []
        self._barrier.wait_for(self._barrier.add(origin.end()), self._reading)
        events = [event for event, _ in suspects]
        parked, discarded = self._in_ledger(origin, events)
        found = self._ask(self._copy.reader.read, events)
        fences = self._ask(self._copy.sink.versions, events)
        if not self._reading.fenced:
            with self._reading.source.transaction():
                unchanged = {event.version for event in origin.unchanged(chunk, events)[0]}
        again = []
        for (event, expected), now, fence in zip(suspects, found, fences, strict=True):
            if same(expected, now):
                verdict.equal.append(event)
                continue
            problem, fields = difference(expected, now)
            drift = Drift(problem, origin.key_of(event), event, fields, fence, event.record in parked)
            later = (fence or 0) > event.version if self._reading.fenced else event.version not in unchanged
            if drift.parked:
                verdict.parked.append(drift)
            elif (event.record, event.version) in discarded:
                verdict.counts["discarded"] += 1
            elif now is None and self._copy.expires:
                verdict.counts["expired"] += 1
            elif later and not origin.complete:
                verdict.counts["in_flight"] += 1
            # A fence that stood there before our version was drawn comes from no event of ours.
            elif later and (fence is None or fence != ahead.get(event.record)):
                ahead[event.record] = fence or 0
                again.append(drift.key)
            else:
                verdict.drift.append(drift)
                verdict.counts["ahead"] += later
        return again

    def _suspects(self, events: Sequence[Event], verdict: Verdict) -> list[tuple[Event, Record]]:
        """Each with what the target should hold. That is worked out once, as a transform may be costly."""
        readable = [event for event in events if not isinstance(event, Unreadable)]
        verdict.unsendable += [event for event in events if isinstance(event, Unreadable)]
        confirmed = self._ask(self._copy.reader.confirms, readable)
        verdict.equal += compress(readable, confirmed)
        readable = [event for event, equal in zip(readable, confirmed, strict=True) if not equal]
        known, suspects = [], []
        for event, answer in zip(readable, self._ask(self._expected, readable), strict=True):
            if isinstance(answer, Failure):
                verdict.unsendable.append(event)
            else:
                known.append((event, answer))
        for pair, now in zip(known, self._ask(self._copy.reader.read, [e for e, _ in known]), strict=True):
            if same(pair[1], now):
                verdict.equal.append(pair[0])
            else:
                suspects.append(pair)
        return suspects

    def _expected(self, events: Sequence[Event]) -> Sequence[Record | Failure]:
        try:
            return self._copy.reader.expected(events)
        except Unavailable:
            raise
        except Failure as failure:
            half = len(events) // 2
            return [*self._expected(events[:half]), *self._expected(events[half:])] if half else [failure]

    def _ask(self, call: Callable[[Sequence[Event]], Sequence[Answer]], events: list[Event]) -> list[Answer]:
        answers: list[Answer] = []
        for start in range(0, len(events), self.page):
            self._reading.attend(None)
            answers += call(events[start : start + self.page])
        return answers

    def _in_ledger(self, origin: Origin, events: Sequence[Event]) -> tuple[set[str], set[Hashable]]:
        """The records that are parked, and then the discards."""
        return self._ledger.holding(events), set() if origin.complete else self._ledger.given_up(events)
