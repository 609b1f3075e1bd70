"""Gives the stream's changes their versions, and collects them into batches. It does no I/O.

A transaction raises the version to its commit time in microseconds, and each change then takes the next
ones. So versions are on the scale of those that the sequence gives, and a restore cannot take them back.
A row's change takes two for each type of its table, whatever events come of it: the first is for the delete
of a key that it had before.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from ..records import BATCH_BYTES, BATCH_ROWS, COLUMNS, VERSION
from ..records import Row as Event
from . import pgoutput
from .layouts import Layout, read_layout
from .pgoutput import BEGIN, COMMIT, DELETE, INSERT, RELATION, START, UPDATE, Relation, Row, read_change


class Position(NamedTuple):
    """The checkpoint, as `011_stream.sql` describes it."""

    lsn: int | None
    done: int
    version: int
    time: int = 0


class Signal(NamedTuple):
    id: int
    floor: int
    count: int  # type: ignore[assignment]
    type: str | None
    layout: bytes | str | None
    closes: bool


class Answer(NamedTuple):
    id: int
    version: int
    last: int | None


#: The version before it, the time of its commit, its transaction, the old row, the new, and its traceparent.
#: An update whose old row is unknown has an empty one.
Change = tuple[int, int, int, Row | None, Row | None, bytes | None]


@dataclass(eq=False)
class Route:
    """A table and its types, for as long as neither changes."""

    relation: Relation
    layouts: list[Layout]
    width: range
    own: str | None
    """Its name, if it is one of Laneway's."""


@dataclass
class Batch:
    changes: dict[Route, list[Change]] = field(default_factory=dict)
    events: list[tuple[int | None, Event]] = field(default_factory=list)
    """Outbox rows. One from before the WAL relay gets no new version, as it may have been sent already."""
    answers: list[Answer] = field(default_factory=list)
    xids: set[int] = field(default_factory=set)
    count: int = 0
    """Of all of these."""


class Stamper:
    def __init__(
        self, schema: str, position: Position, layouts: Mapping[str, Layout], receipt: int, streamed: int
    ) -> None:
        """`receipt` and `streamed` are the first outbox row that is stamped, and that the stream has."""
        self._schema, self._layouts, self._receipt, self._streamed = schema, dict(layouts), receipt, streamed
        self._lsn, self._skip, self.version, self._time = position
        self._routes: dict[bytes, Route] = {}
        self._seen = self._xid = self._committed_at = 0
        self._last: int | None = None
        self._trace: bytes | None = None
        #: Whether it has met the signal after which another relay goes on.
        self.closed = False

    @property
    def position(self) -> Position:
        """After all that it has put into batches."""
        return Position(self._lsn, max(self._seen, self._skip), self.version, self._time)

    def read(self, messages: Iterable[bytes], batch: Batch) -> bool:
        """Returns whether the batch is full."""
        size = 0
        for message in messages:
            letter = message[START]
            if letter in (UPDATE, INSERT, DELETE):
                self._seen += 1
                route = self._routes[message[START + 1 : START + 5]]
                # Also among the changes that were sent before, since it holds for those that follow.
                if route.own == "signals" and letter == INSERT and self._take_trace(route, message):
                    continue
                if self._seen <= self._skip:
                    continue
                if route.layouts:
                    if (changes := batch.changes.get(route)) is None:
                        changes = batch.changes[route] = []
                    old, new = read_change(message, route.width)
                    if letter == UPDATE and old is None:  # Its table lacked the full identity.
                        old = []
                    changes.append((self.version, self._committed_at, self._xid, old, new, self._trace))
                    self._last = self.version = self.version + 2 * len(route.layouts)
                    batch.count += 1
                elif letter == INSERT and route.own in ("outbox", "signals"):
                    self._take_own(route, read_change(message, route.width)[1] or [], batch)
                else:
                    continue
                batch.xids.add(self._xid)
                size += len(message)
                if batch.count >= BATCH_ROWS or size >= BATCH_BYTES or self.closed:
                    return True
            elif letter == BEGIN:
                self._committed_at, self._xid = pgoutput.read_begin(message)
                self.begin(self._committed_at)
            elif letter == COMMIT:
                self._lsn, self._time = pgoutput.read_commit(message), self._committed_at
                self._seen = self._skip = 0
            elif letter == RELATION:
                self._routes[message[START + 1 : START + 5]] = self._route(pgoutput.read_relation(message))
        return False

    def begin(self, time: int) -> None:
        self.version, self._last, self._trace = max(self.version, time), None, None

    def take_event(self, row: Event, batch: Batch, time: int = 0) -> None:
        """One that was read from the outbox itself comes with the time at which it was written."""
        stamp = None
        if int(row[VERSION]) >= self._receipt:
            stamp = self._last = self.version = max(self.version, time) + 1
        batch.events.append((stamp, row))
        batch.count += 1

    def take_signal(self, signal: Signal, batch: Batch) -> None:
        self.version = max(self.version, signal.floor)
        batch.answers.append(Answer(signal.id, self.version + 1, self._last))
        batch.count += 1
        self.version += signal.count
        self.closed = signal.closes
        if signal.type is not None:
            self._layouts.pop(signal.type, None)
            if signal.layout is not None:
                self._layouts[signal.type] = read_layout(signal.layout)
            for oid, route in self._routes.items():
                if (now := self._route(route.relation)).layouts != route.layouts:
                    self._routes[oid] = now

    def _route(self, relation: Relation) -> Route:
        layouts = [it for _, it in sorted(self._layouts.items()) if it.kind.relation == relation.oid]
        own = relation.name if relation.schema == self._schema else None
        return Route(relation, layouts, range(len(relation.attributes)), own)

    def _take_trace(self, route: Route, message: bytes) -> bool:
        """Whether it is the row that `trace` writes."""
        row = read_change(message, route.width)[1] or []
        trace = dict(zip(map(_name, route.relation.attributes), row, strict=True)).get("traceparent")
        if trace is not None:
            self._trace = trace
        return trace is not None

    def _take_own(self, route: Route, row: Row, batch: Batch) -> None:
        values: dict[str, Any] = dict(zip(map(_name, route.relation.attributes), row, strict=True))
        if route.own == "outbox":
            if int(values["version"]) >= self._streamed:
                self.take_event(_event(_ADDED | values), batch)
        elif (id := int(values["id"])) >= self._streamed:
            type, closes = values["type"] and values["type"].decode(), values["closes"] == b"t"
            signal = Signal(id, int(values["floor"]), int(values["count"]), type, values["layout"], closes)
            self.take_signal(signal, batch)


#: Rows that an earlier release wrote lack these.
_ADDED = dict.fromkeys(("change", "changed", "old_values"))
_name, _event = itemgetter(0), itemgetter(*COLUMNS)
