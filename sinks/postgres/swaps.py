"""Writes rows that wait for each other's unique values.

A value that moves to another row is free once that row's event has arrived, so most such events only wait.
But where two rows swap, neither can go first, and their events may be with different workers. So each event
that waits is left in a table, and whoever comes next tries them all in one transaction: the rows first give
up their values, and then get their new ones. Unless every row that gave one up is written, that is undone
and tried again without the others. So no reader sees a placeholder, and a value that is taken for good
changes nothing.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256

import msgspec

from ...schemas.events.event import Event
from ...schemas.events.wire import read_subject, record_id, record_parts, subject_of
from ..absent import Derived
from ..base import APPLIED, NOT_ATTEMPTED, STALE, Blocked, Outcome, Reject, Retry
from .batch import keys_and_heads
from .errors import AMBIGUOUS, LOCKED, TAKEN
from .placeholders import exclusive_indexes, vacate
from .session import OneByOne, Session
from .table import quoted
from .writing import sift

#: An event that was last tried before this is no longer waiting.
_FORGOTTEN = "now() - interval '1 minute'"
MAX_EVENTS, MAX_BYTES = 5000, 16 * 2**20
#: The parts of the target's timeout that one attempt may take, and of all time that attempts may.
TIMEOUT_SHARE = TIME_SHARE = 0.2


class _Waiting(msgspec.Struct, array_like=True):
    """An event as the table keeps it. Its key is in its record."""

    type: str
    tenant: str | None
    record: str
    version: int
    payload: bytes
    offered: frozenset[str] | None
    transformed: bool

    @classmethod
    def of(cls, event: Event) -> "_Waiting":
        derived = (event.offered, event.transformed) if isinstance(event, Derived) else (None, False)
        return cls(event.type, event.tenant, event.record, event.version, event.payload, *derived)

    def event(self) -> Event:
        key = read_subject(record_parts(self.record)[2].encode())[0]
        lane = b"\0" + self.record.encode()
        parts = self.type, key, self.version, False, self.payload, self.tenant, self.record, lane
        if self.offered is None:
            return Event(*parts, [], 0, 0)
        return Derived(*parts, [], 0, 0, None, self.offered, self.transformed)


class Swaps:
    def __init__(self, session: Session) -> None:
        self._session, self._waiting = session, quoted(session.schema, "waiting")
        self._rest_until = 0.0

    def forget(self, events: Sequence[Event], outcomes: Sequence[Outcome]) -> None:
        """Call it in the transaction that wrote these, so that no payload outlives its record."""
        done = [event for event, it in zip(events, outcomes, strict=True) if it is APPLIED or it is STALE]
        with self._session.patiently():
            self._session.cursor.execute(
                f"DELETE FROM {self._waiting} AS w WHERE relation = $1::oid AND (seen_at < {_FORGOTTEN}"
                " OR target = $2 AND record = ANY ($3::text[])"
                " AND version <= ($4::bigint[])[array_position($3::text[], record)])",
                [*self._place(), list(map(_digest, done)), [event.version for event in done]],
            )

    def resolve(
        self, events: Sequence[Event], outcomes: Sequence[Outcome], row_wait: float
    ) -> Sequence[Outcome]:
        """The outcomes of a batch, after an attempt at the lanes that met a value which is taken."""
        lanes = {
            e.lane
            for e, it in zip(events, outcomes, strict=True)
            if isinstance(it, Blocked) and it.code in TAKEN
        }
        places = [
            index
            for index, (event, it) in enumerate(zip(events, outcomes, strict=True))
            if event.lane in lanes and (it is NOT_ATTEMPTED or isinstance(it, Blocked))
        ]
        own, result = [events[index] for index in places], list(outcomes)
        transact, suspect = self._session.transact, (*AMBIGUOUS, LOCKED)
        hopeful, written = False, set[int]()
        with suppress(OneByOne, Reject, Retry):  # They go on waiting.
            hopeful = bool(own) and transact(self._note, own, suspect, row_wait)
        if hopeful and (began := time.monotonic()) >= self._rest_until:
            # A deferred constraint needs no placeholder, but it does not say which event broke it.
            for defer in (False, True):
                with suppress(OneByOne, Reject, Retry):
                    written = written or transact(partial(self._write, defer=defer), own, suspect, row_wait)
            self._rest_until = began + (time.monotonic() - began) / TIME_SHARE
        for number in written.intersection(range(len(places))):
            result[places[number]] = APPLIED
        return result

    def _note(self, events: Sequence[Event]) -> bool:
        """Leave each lane's first event for others, if it has a row. Returns whether an attempt can help."""
        session = self._session
        rows = session.cursor.execute(session.statements.exists, keys_and_heads(events)).fetchall()
        heads = {event.lane: event for event in reversed(events)}
        holders = [event for event, (there,) in zip(events, rows, strict=True) if there]
        first = {_digest(e): e for e in holders if heads[e.lane] is e and not e.deleted}
        session.cursor.execute(
            f"INSERT INTO {self._waiting} AS w SELECT $1::oid, $2, *"
            " FROM unnest($3::text[], $4::bigint[], $5::bytea[]) ORDER BY 3"
            " ON CONFLICT (relation, target, record) DO UPDATE"
            " SET (version, event, seen_at) = (excluded.version, excluded.event, now())"
            f" WHERE w.version <= excluded.version OR w.seen_at < {_FORGOTTEN}",
            [
                *self._place(),
                list(first),
                [event.version for event in first.values()],
                [msgspec.msgpack.encode(_Waiting.of(event)) for event in first.values()],
            ],
        )
        return bool(holders)

    def _write(self, own: Sequence[Event], defer: bool) -> set[int]:
        """Returns the positions of those that were written."""
        session = self._session
        deadline = time.monotonic() + session.context.timeout * TIMEOUT_SHARE
        indexes = exclusive_indexes(session)
        deferred = [index.deferrable for index in indexes if defer and index.deferrable]
        if defer and not deferred:
            return set()
        indexes = [index for index in indexes if index.deferrable not in deferred]
        going = dict(enumerate([*own, *self._others(own)]))
        with session.savepoint() as undo:
            while len(going) > 1 and time.monotonic() < deadline:
                events = list(going.values())
                vacate(session, indexes, events)
                outcomes = sift(session, events, deferred)
                if outcomes.count(APPLIED) == len(events):
                    self.forget(events, outcomes)
                    return set(going)
                undo()
                going = {n: e for (n, e), it in zip(going.items(), outcomes, strict=True) if it is APPLIED}
        return set()

    def _others(self, own: Sequence[Event]) -> list[Event]:
        rows = self._session.cursor.execute(
            "SELECT event FROM"
            " (SELECT event, sum(length(event)) OVER (ORDER BY seen_at DESC, record) AS bytes"
            f" FROM {self._waiting} WHERE relation = $1::oid AND target = $2 AND record <> ALL ($3::text[])"
            f" AND seen_at >= {_FORGOTTEN}) AS w WHERE bytes <= {MAX_BYTES} LIMIT {MAX_EVENTS}",
            [*self._place(), list(map(_digest, own))],
        )
        return [msgspec.msgpack.decode(stored, type=_Waiting).event() for (stored,) in rows]

    def _place(self) -> tuple[int, str]:
        return self._session.table.oid, self._session.context.target


def _digest(event: Event) -> str:
    """Of its record, however a number in its key is spelt."""
    return sha256(record_id(event.type, event.tenant, subject_of(event.key)).encode()).hexdigest()
