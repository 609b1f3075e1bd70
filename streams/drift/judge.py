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
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

from ...schemas.event import Event, Unreadable
from ...schemas.wire import record_parts
from ...sinks.base import Failure, Unavailable
from .. import ledger
from ..jobs.kind import Context
from ..jobs.restating import Chunk, key_of, lock_unchanged, restate
from ..jobs.tables import Key, Table
from ..ledger import stored
from .copy import Copy
from .passed import Passed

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
    type: str
    record: str
    fields: Sequence[str]


@dataclass
class Verdict:
    drift: list[Drift] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    """Of the records that are `equal`, `in_flight`, `parked`, `expired` or `unsendable`."""


def same(one: object, other: object) -> bool:
    """Unlike `==`, it tells true from 1, and takes NaN for NaN."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(value, other[name]) for name, value in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    if one == other:
        return isinstance(one, bool) == isinstance(other, bool)
    return one != one and other != other


def difference(expected: Record, found: Record) -> tuple[Problem, list[str]]:
    """Of two records that are not the same, with the fields that differ."""
    if expected is None or found is None:
        return "missing" if found is None else "orphaned", []
    return "different", sorted(
        n for n in expected | found if not same(expected.get(n, ...), found.get(n, ...))
    )


def _drift(table: Table, event: Event, expected: Record, found: Record) -> Drift:
    problem, fields = difference(expected, found)
    key = key_of(table, record_parts(event.record)[2], event.tenant)
    return Drift(problem, key, event.type, event.record, fields)


class Judge:
    def __init__(self, context: Context, target: str, copy: Copy) -> None:
        self._context, self._target, self._copy = context, target, copy
        #: A sink must answer each call within the timeout, so a slow one needs small calls.
        self.page = min(READ_EVENTS, context.config.target(target).batch_size)
        self.barrier = Passed(context.config, [target])

    def close(self) -> None:
        self.barrier.close()

    def judge(self, table: Table, keys: Sequence[Key]) -> Verdict:
        """Raises `Unavailable`."""
        verdict, ahead = Verdict(), dict[str, int]()
        for _ in range(ROUNDS):
            keys = [
                key
                for chunk in self._chunks(table, keys, verdict)
                for key in self._compare(chunk, verdict, ahead)
            ]
        verdict.counts["in_flight"] += len(keys)
        return verdict

    def _chunks(self, table: Table, keys: Sequence[Key], verdict: Verdict) -> Iterator[Chunk]:
        waited = 0.0
        while keys and waited < BUSY_SECONDS:
            self._context.attend(None)
            chunk = restate(self._context, table, keys, stamped=not self._copy.fenced)
            keys = chunk.busy
            if chunk.events:
                yield chunk
            else:
                time.sleep(pause := min(FIRST_PAUSE + waited, MAX_PAUSE))
                waited += pause
        verdict.counts["in_flight"] += len(keys)

    def _compare(self, chunk: Chunk, verdict: Verdict, ahead: dict[str, int]) -> list[Key]:
        """Returns the keys that need another round. `ahead` has their fences."""
        suspects = self._suspects(chunk.events, verdict.counts)
        if not suspects:
            return []
        self._wait()
        events = [event for event, _ in suspects]
        parked = self._parked(chunk.table, events)
        found = self._ask(self._copy.reader.read, events)
        fences = self._ask(self._copy.sink.versions, events)
        if not self._copy.fenced:
            with self._context.source.transaction():
                unchanged = {event.version for event in lock_unchanged(self._context, chunk, events)[0]}
        again = []
        for (event, expected), now, fence in zip(suspects, found, fences, strict=True):
            if same(expected, now):
                verdict.counts["equal"] += 1
            elif event.record in parked:
                verdict.counts["parked"] += 1
            elif now is None and self._copy.expires:
                verdict.counts["expired"] += 1
            elif (
                # One that stood there before our version was drawn comes from no event of ours.
                (fence and fence > event.version and fence != ahead.get(event.record))
                if self._copy.fenced
                else event.version not in unchanged
            ):
                ahead[event.record] = fence or 0
                again.append(_drift(chunk.table, event, None, None).key)
            else:
                verdict.drift.append(_drift(chunk.table, event, expected, now))
        return again

    def _suspects(self, events: Sequence[Event], counts: Counter[str]) -> list[tuple[Event, Record]]:
        """Each with what the target should hold. That is worked out once, as a transform may be costly."""
        readable = [event for event in events if not isinstance(event, Unreadable)]
        answers = zip(readable, self._ask(self._expected, readable), strict=True)
        known = [(event, answer) for event, answer in answers if not isinstance(answer, Failure)]
        found = self._ask(self._copy.reader.read, [event for event, _ in known])
        suspects = [pair for pair, now in zip(known, found, strict=True) if not same(pair[1], now)]
        counts.update(unsendable=len(events) - len(known), equal=len(known) - len(suspects))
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

    def _wait(self) -> None:
        self.barrier.again()
        pause = FIRST_PAUSE
        while obstacles := self.barrier.look():
            self._copy.catch_up(self.barrier.offsets)
            self._context.attend(" ".join(filter(None, obstacles[0][:2])))
            time.sleep(pause)
            pause = min(pause * 1.5, MAX_PAUSE)

    def _parked(self, table: Table, events: Sequence[Event]) -> set[str]:
        """The records whose lane is parked, or that have an event in another lane that is."""
        names = {"deployment": self._context.config.name, "target": self._target}
        with closing(ledger.connect(self._context.config)) as connection:

            def among(query: str, wanted: list[str]) -> list[bool]:
                rows = connection.execute(query, names | {"wanted": wanted}, prepare=False) if wanted else ()
                found = {getattr(each, "hex", each) for (each,) in rows}
                return [each in found for each in wanted]

            # Where the copy does not tell a record's tenant, any tenant's event may be its.
            unsure = [event for event in events if table.tenant and not event.tenant]
            hits = [
                *zip(events, among(_LANES, [stored.lane_digest(e.lane) for e in events]), strict=True),
                *zip(events, among(_RECORDS, [stored.record_digest(e.record) for e in events]), strict=True),
                *zip(unsure, among(_SUBJECTS, [record_parts(e.record)[2] for e in unsure]), strict=True),
            ]
        return {event.record for event, hit in hits if hit}
