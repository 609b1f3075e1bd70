"""Tells drift from a change that is on its way.

    1. Read the records under the locks of live writes, and draw a version for each. Compare: most are equal.
    2. For the rest, wait until the target has applied or parked every earlier event.
    3. Leave out what is parked. In this order, as an event leaves the ledger only once the sink has it.
    4. Read the copy again, and then its fences. A fence that is not past our version shows that no later
       event had arrived, so the copy should have been the state of step 1.

The source alone cannot tell that: a row that is inserted and deleted again leaves no trace in it.
"""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

from ....runtime.backoff import Backoff
from ....schemas.events.event import Event, Unreadable
from ....schemas.events.wire import record_parts
from ....sinks.base import Failure, Unavailable
from ... import ledger
from ...barriers.barrier import JobBarrier
from ...ledger import stored
from ...origins.base import Chunk, Origin, Reading
from ...origins.tables import Key
from .copy import Copy
from .handover import given_up

Problem = Literal["missing", "different", "orphaned"]
PROBLEMS: tuple[Problem, ...] = ("missing", "different", "orphaned")
Record = dict[str, Any] | None
Answer = TypeVar("Answer")
READ_EVENTS = 500
#: A record that is written anew during each of these rounds, or stays locked this long, is in flight.
ROUNDS, BUSY_SECONDS = 3, 2.0
FIRST_PAUSE, MAX_PAUSE = 0.02, 0.25

_TARGET = "SELECT id FROM targets WHERE (deployment, name) = (%(deployment)s, %(target)s)"
_LANES = f"SELECT digest FROM lanes WHERE digest = ANY (%(wanted)s::uuid[]) AND target_id + 0 = ({_TARGET})"
_HELD = f"SELECT DISTINCT {{}} FROM held h JOIN lanes l ON l.id = lane_id WHERE target_id + 0 = ({_TARGET})"
_RECORDS = _HELD.format("h.record") + " AND h.record = ANY (%(wanted)s::uuid[])"
_SUBJECTS = _HELD.format("h.subject") + " AND h.subject = ANY (%(wanted)s)"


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
    def __init__(self, context: Reading, target: str, copy: Copy) -> None:
        self._context, self._target, self._copy = context, target, copy
        #: A sink must answer each call within the timeout, so a slow one needs small calls.
        self.page = min(READ_EVENTS, context.config.target(target).batch_size)
        self.barrier = JobBarrier(context.config, target)

    def close(self) -> None:
        self.barrier.close()

    def compare(self, origin: Origin, chunk: Chunk) -> Verdict:
        """Raises `Unavailable`."""
        verdict, ahead = Verdict(), dict[str, int]()
        for _ in range(ROUNDS):
            chunks = self._chunks(origin, chunk, verdict)
            chunk = Chunk(
                chunk.end, busy=[k for each in chunks for k in self._round(origin, each, verdict, ahead)]
            )
        verdict.counts.update(in_flight=len(chunk.busy), parked=len(verdict.parked))
        verdict.counts.update(equal=len(verdict.equal), unsendable=len(verdict.unsendable))
        return verdict

    def _chunks(self, origin: Origin, chunk: Chunk, verdict: Verdict) -> Iterator[Chunk]:
        waited = 0.0
        yield chunk
        while chunk.busy and waited < BUSY_SECONDS:
            self._context.attend(None)
            chunk = origin.reread(chunk.busy, stamped=not self._copy.fenced)
            if chunk.events:
                yield chunk
            else:
                time.sleep(pause := min(FIRST_PAUSE + waited, MAX_PAUSE))
                waited += pause
        verdict.busy += chunk.busy

    def _round(self, origin: Origin, chunk: Chunk, verdict: Verdict, ahead: dict[str, int]) -> list[Key]:
        """Returns the keys that need another round. `ahead` has their fences."""
        if not (suspects := self._suspects(chunk.events, verdict)):
            return []
        self._wait(origin)
        events = [event for event, _ in suspects]
        parked, discarded = self._in_ledger(origin, events)
        found = self._ask(self._copy.reader.read, events)
        fences = self._ask(self._copy.sink.versions, events)
        if not self._copy.fenced:
            with self._context.source.transaction():
                unchanged = {event.version for event in origin.unchanged(chunk, events)[0]}
        again = []
        for (event, expected), now, fence in zip(suspects, found, fences, strict=True):
            if same(expected, now):
                verdict.equal.append(event)
                continue
            problem, fields = difference(expected, now)
            drift = Drift(problem, origin.key_of(event), event, fields, fence, event.record in parked)
            later = (fence or 0) > event.version if self._copy.fenced else event.version not in unchanged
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
            self._context.attend(None)
            answers += call(events[start : start + self.page])
        return answers

    def _wait(self, origin: Origin) -> None:
        self.barrier.ends[:] = [origin.end()]
        backoff = Backoff(FIRST_PAUSE, MAX_PAUSE, 1.5)
        while obstacles := self.barrier.look():
            self._copy.catch_up(self.barrier.offsets)
            self._context.attend(" ".join(filter(None, obstacles[0][:2])))
            time.sleep(backoff.next())

    def _in_ledger(self, origin: Origin, events: Sequence[Event]) -> tuple[set[str], set[Hashable]]:
        """The records whose lane is parked, or that have an event in another lane that is. And the
        discards."""
        config = self._context.config
        names = {"deployment": self._context.config.name, "target": self._target}
        with closing(ledger.connect(self._context.config)) as connection:

            def among(query: str, wanted: list[str]) -> list[bool]:
                rows = connection.execute(query, names | {"wanted": wanted}, prepare=False) if wanted else ()
                found = {getattr(each, "hex", each) for (each,) in rows}
                return [each in found for each in wanted]

            # Where the copy does not tell a record's tenant, any tenant's event may be its.
            unsure = [event for event in events if config.all_types[event.type].tenant and not event.tenant]
            hits = [
                *zip(events, among(_LANES, [stored.lane_digest(e.lane) for e in events]), strict=True),
                *zip(events, among(_RECORDS, [stored.record_digest(e.record) for e in events]), strict=True),
                *zip(unsure, among(_SUBJECTS, [record_parts(e.record)[2] for e in unsure]), strict=True),
            ]
            discarded = set() if origin.complete else given_up(connection, config, self._target, events)
        return {event.record for event, hit in hits if hit}, discarded
