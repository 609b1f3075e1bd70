"""Backfill: every record in a scope, as it is now, to one target. `courier` says why that is safe."""

import json
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from ..drift.changes import Fingerprint
from .courier import Courier, Delivered
from .kind import MAX_STEP_KEYS, Context, Kind, Model, Step, Waiting
from .replay import Replay, Stretch
from .restating import CHUNK_BYTES, Chunk
from .scope import EventFilter, Scope
from .tables import Key, Table, describe_table, refusing

#: Chunks that are staged and not yet written. The later ones pass the barrier meanwhile. Staging and writing
#: take turns: side by side they are faster, but on a small machine they leave no core to live events.
CHUNKS_AHEAD = 3
#: Busy keys are carried in the cursor. Past this many, the scan stops for them.
MAX_BUSY_KEYS, MAX_BUSY_BYTES = 1000, 500_000


class Position(Model):
    table: int = 0
    """How many of the tables are done."""
    after: Key | None = None
    listed: int = 0
    """How many of the intent's keys were taken."""
    scanned: bool = False
    busy: tuple[Key, ...] = ()
    stretch: Stretch | None = None
    replayed: bool = False
    keys: int = 0


class _Staged(NamedTuple):
    start: Position
    end: Position
    keys: int
    chunk: Chunk


def _place(position: Position) -> tuple[Any, ...]:
    return position.table, position.after, position.listed


class Backfill(Kind[Scope, Position]):
    Intent, Cursor = Scope, Position

    def __init__(self, context: Context, intent: Scope) -> None:
        super().__init__(context, intent)
        self._tables: list[Table] = []
        self._published: list[str] = []
        self._ahead: deque[_Staged] = deque()
        self._fitting = MAX_STEP_KEYS
        self._reached: Position | None = None

    def shape(self) -> dict[str, Any]:
        types = self.intent.types_in(self.config)
        self._published = [name for name in types if self.config.types[name].table is None]
        self._tables = [
            describe_table(self.source, self.config, n) for n in types if n not in self._published
        ]
        tables = {f"the table of '{table.type}'": table.shape for table in self._tables}
        return {"the list of the target's types": types} | tables

    def plan(self) -> Step[Position]:
        total = 0
        for table in self._tables:
            with refusing(f"the records of '{table.type}' cannot be selected"):
                if self.intent.keys:
                    rows, values = table.rows(self.intent.keys_in(table.key, table.tenant))
                    self.source.execute(f"SELECT count(k.*) FROM {rows}", values)
                    total += len(self.intent.keys)
                else:
                    total += table.estimate(self.source, self.intent.conditions(table))
        if self._published:
            self._filter()
        return Step(Position(), total=total)

    def step(self, cursor: Position, limit: int) -> Step[Position]:
        if self._fingerprint:
            self._fingerprint.attend(self.context, first=cursor == Position())
        if cursor == self._reached:
            self._courier.forget()
        self._reached = None
        if cursor.table < len(self._tables):
            step = self._from_table(self._tables[cursor.table], cursor, limit)
        elif self._published and not cursor.replayed:
            part = self._replay.step(cursor.stretch, limit)
            moved = cursor.model_copy(update={"stretch": part.cursor, "replayed": part.done})
            total = None if part.total is None else cursor.keys + part.total
            step = Step(moved, part.keys, part.counts, part.notes, total)
        else:
            held = self._courier.finish()
            note = f"{held} row(s) wait in parked lanes of '{self._courier.target}'; see `laneway dlq list`"
            notes = self._fingerprint.finish(self.context) if self._fingerprint else []
            return Step(cursor, notes=[note] * bool(held) + notes, total=cursor.keys, done=True)
        self._reached = step.cursor.model_copy(update={"keys": cursor.keys + step.keys})
        return replace(step, cursor=self._reached, counts={k: n for k, n in step.counts.items() if n})

    def close(self) -> None:
        for name in ("_courier", "_replayer"):
            if name in vars(self):
                getattr(self, name).close()

    @cached_property
    def _fingerprint(self) -> Fingerprint | None:
        """A backfill of everything ends a change of its target."""
        whole = self.intent.model_fields_set == {"target"}
        return Fingerprint.of(self.config, self.intent.target_in(self.config)) if whole else None

    @cached_property
    def _courier(self) -> Courier:
        return Courier(self.context, self.intent.target_in(self.config), once=True)

    @cached_property
    def _replayer(self) -> Courier:
        """Not `once`: a record has many events."""
        return Courier(self.context, self.intent.target_in(self.config))

    @cached_property
    def _replay(self) -> Replay:
        return Replay(self.context, self._replayer, self._published, self._filter())

    def _filter(self) -> EventFilter:
        return EventFilter(self.intent, self.config.types[self._published[0]].key or ())

    def _from_table(self, table: Table, cursor: Position, limit: int) -> Step[Position]:
        if cursor.busy and (
            cursor.scanned or len(cursor.busy) >= MAX_BUSY_KEYS or _too_large(cursor.busy, 2)
        ):
            self._ahead.clear()
            keys = cursor.busy[: min(limit, self._fitting)]
            delivered = self._deliver(self._courier.stage(table, keys))
            if len(delivered.busy) == len(keys):
                raise Waiting(f"{len(cursor.busy)} row(s) of '{table.type}' are locked by open transactions")
            return self._moved(cursor, len(keys), cursor.busy[len(keys) :], delivered)
        if cursor.scanned:
            return Step(Position(table=cursor.table + 1))

        if self._ahead and (_place(self._ahead[0].start) != _place(cursor) or self._ahead[0].keys > limit):
            self._ahead.clear()
        if not self._ahead:
            self._ahead.append(self._stage(table, cursor, limit))
        if self._courier.fenced:  # Without fences, a row that waits is only more often outdated.
            while len(self._ahead) < CHUNKS_AHEAD and not self._ahead[-1].end.scanned:
                self._ahead.append(self._stage(table, self._ahead[-1].end, limit))
        staged = self._ahead[0]
        delivered = self._deliver(staged.chunk)
        self._ahead.popleft()
        if _too_large([*cursor.busy, *delivered.busy]):
            self._fitting = max(staged.keys // 4, 1)
            raise Waiting(f"many rows of '{table.type}' are locked by open transactions")
        return self._moved(staged.end, staged.keys, cursor.busy, delivered)

    def _stage(self, table: Table, start: Position, limit: int) -> _Staged:
        limit = min(limit, self._fitting)
        if self.intent.keys:
            keys = self.intent.keys_in(table.key, table.tenant)[start.listed : start.listed + limit]
            moved: dict[str, Any] = {"listed": start.listed + len(keys)}
        else:
            keys = table.scan(self.source, start.after, limit, self.intent.conditions(table))
            moved = {"after": keys[-1] if keys else start.after}
        chunk = self._courier.stage(table, keys)
        if chunk.size:  # Half of what fits, as rows differ.
            self._fitting = max(CHUNK_BYTES // 2 * len(chunk.events) // chunk.size, 1)
        return _Staged(
            start, start.model_copy(update=moved | {"scanned": len(keys) < limit}), len(keys), chunk
        )

    def _deliver(self, chunk: Chunk) -> Delivered:
        """A row that has gone since the scan is left to its live delete, which alone knows its lane."""
        if self.intent.keys or chunk.table.joined:
            return self._courier.deliver(chunk)
        present = [event for event in chunk.events if not event.deleted]
        delivered = self._courier.deliver(replace(chunk, events=present))
        delivered.counts["superseded"] += len(chunk.events) - len(present)
        return delivered

    def _moved(self, to: Position, keys: int, busy: Sequence[Key], delivered: Delivered) -> Step[Position]:
        cursor = to.model_copy(update={"busy": (*busy, *delivered.busy)})
        return Step(cursor, keys - len(delivered.busy), delivered.counts)


def _too_large(keys: Sequence[Key], times: int = 1) -> bool:
    return len(json.dumps(keys)) * times > MAX_BUSY_BYTES
