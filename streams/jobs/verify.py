"""Verify: each row against its copy, and then each stored key against the table. `drift.judge` says how."""

import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Annotated, Any

from pydantic import Field, StrictBool

from ...schemas.commands import Folded, Refusal
from ...schemas.errors import describe
from ...sinks.base import Failure
from ...sinks.reading import StoredKey
from ..drift import sampling
from ..drift.changes import Fingerprint
from ..drift.copy import Copy
from ..drift.findings import keep_examples
from ..drift.fingerprint import common_parts
from ..drift.judge import BUSY_SECONDS, MAX_PAUSE, ROUNDS, Drift, Judge
from ..drift.strays import find_strays, has_rows
from .courier import Courier
from .kind import Context, Kind, Model, Step, Waiting
from .scope import Scope
from .tables import Key, Table, describe_table

#: A listing may give a key twice. This many orphans are remembered, so as to count them once.
MAX_REMEMBERED = 100_000


class Comparison(Model):
    target: Folded
    type: Folded | None = None
    sample: Annotated[int, Field(strict=True, ge=1, le=sampling.MAX_SAMPLE)] | None = None
    repair: StrictBool = False


class Position(Model):
    table: int = 0
    """How many of the tables are done. After them come the stored keys."""
    after: Key | None = None
    percent: float | None = None
    taken: int = 0
    """Keys of this table, or of the listing."""
    listed: dict[str, int] = Field(default_factory=dict)
    """What the listing has counted that it would count again."""


class Verification(Kind[Comparison, Position]):
    Intent, Cursor = Comparison, Position

    def __init__(self, context: Context, intent: Comparison) -> None:
        super().__init__(context, intent)
        self._scope = Scope.model_validate(intent.model_dump(include={"target", "type"}, exclude_none=True))
        self._tables: list[Table] = []
        self._published: list[str] = []
        self._opened = ExitStack()
        self._listing: Iterator[StoredKey] = iter(())
        self._reached: Position | None = None
        self._orphans: set[int] = set()

    def shape(self) -> dict[str, Any]:
        self._target, types = self._scope.target_in(self.config), self._scope.types_in(self.config)
        self._published = [name for name in types if self.config.types[name].table is None]
        self._tables = [
            describe_table(self.source, self.config, n) for n in types if n not in self._published
        ]
        tables = {f"the table of '{table.type}'": table.shape for table in self._tables}
        return {"what the target stores": common_parts(self.config, self._target)} | tables

    def plan(self) -> Step[Position]:
        copy, names = Copy(self.config, self._target), ", ".join(f"'{name}'" for name in self._published)
        if not self._tables:
            raise Refusal(f"{names}: a type without a table has no source to compare '{self._target}' with")
        copy.check()
        rows = [table.estimate(self.source) for table in self._tables]
        total = 2 * sum(min(count, self.intent.sample or count) for count in rows)
        notes = [f"not compared, for want of a table: {names}"] * bool(names)
        if (known := Fingerprint.of(self.config, self._target)) and (change := known.change(self.source)):
            notes.append(change.message)
        return Step(Position(), total=total, notes=notes)

    def step(self, cursor: Position, limit: int) -> Step[Position]:
        try:
            if cursor.table < len(self._tables):
                step = self._rows(self._tables[cursor.table], cursor, limit)
            else:
                step = self._stored(cursor, limit)
        except Failure as failure:
            self.close()
            raise Waiting(f"'{self._target}' is unavailable: {describe(failure)}") from None
        if step.done:
            self.close()
        return replace(step, counts={name: n for name, n in step.counts.items() if n})

    def close(self) -> None:
        self._opened.close()
        self._reached = None
        for name in ("_copy", "_judge", "_courier"):
            vars(self).pop(name, None)

    @cached_property
    def _copy(self) -> Copy:
        copy = Copy(self.config, self._target)
        copy.open()
        return self._opened.enter_context(closing(copy))

    @cached_property
    def _judge(self) -> Judge:
        return self._opened.enter_context(closing(Judge(self.context, self._target, self._copy)))

    @cached_property
    def _courier(self) -> Courier:
        def attend(reason: str | None) -> None:
            if reason:
                self._copy.catch_up(self._judge.barrier.offsets)
            self.context.attend(reason)

        return self._opened.enter_context(
            closing(Courier(replace(self.context, attend=attend), self._target))
        )

    def _rows(self, table: Table, cursor: Position, limit: int) -> Step[Position]:
        percent, size = cursor.percent, self.intent.sample
        if size:
            percent = percent or sampling.percent_for(size, table.estimate(self.source))
            limit = min(limit, size - cursor.taken)
            keys = sampling.source_keys(self.source, table, self.context.uid, percent, cursor.taken, limit)
        else:
            keys = table.scan(self.source, cursor.after, limit)
        verdict, taken = self._judge.judge(table, keys), cursor.taken + len(keys)
        counts = verdict.counts + self._settle(table, verdict.drift)
        if len(keys) < limit or taken == size:
            return Step(Position(table=cursor.table + 1), len(keys), counts)
        return Step(
            Position(table=cursor.table, after=keys[-1], percent=percent, taken=taken), len(keys), counts
        )

    def _stored(self, cursor: Position, limit: int) -> Step[Position]:
        """A listing cannot be resumed. It begins again, and what it had counted is taken back."""
        reached, self._reached = self._reached, None
        if cursor != reached:
            self._listing, self._orphans = self._list(), set()
            self._reached = Position(table=cursor.table)
            return Step(self._reached, -cursor.taken, {name: -n for name, n in cursor.listed.items()})
        page = list(islice(self._listing, limit))
        strays = find_strays(self.source, self.config, self._target, self._tables, page)
        counts = Counter(foreign=strays.foreign)
        for table, keys in zip(self._tables, strays.keys, strict=True):
            verdict = self._judge.judge(table, keys)
            del verdict.counts["equal"]  # It was deleted since the listing.
            counts += verdict.counts + self._settle(table, self._new_orphans(table, verdict.drift))
        again = Counter(cursor.listed) + counts - Counter(orphaned=counts["repaired"])
        del again["repaired"]
        self._reached = Position(table=cursor.table, taken=cursor.taken + len(page), listed=dict(again))
        return Step(self._reached, len(page), counts, done=len(page) < limit)

    def _list(self) -> Iterator[StoredKey]:
        def listed() -> Generator[StoredKey, None, None]:
            for page in self._copy.reader.keys(self._judge.page):
                self.context.attend(None)
                yield from page

        def end() -> None:
            with suppress(Failure):
                keys.close()

        keys = listed()
        if self.intent.sample:
            with closing(keys):
                return iter(sampling.stored_keys(keys, self.intent.sample))
        self._opened.callback(end)
        return keys

    def _new_orphans(self, table: Table, drift: list[Drift]) -> list[Drift]:
        """Without those that have a row by now, under a tenant that the copy did not tell."""
        rows, found = has_rows(self.source, table, [each.key for each in drift]), []
        for each, has_row in zip(drift, rows, strict=True):
            if not has_row and (mark := hash(each.record)) not in self._orphans:
                found.append(each)
                if len(self._orphans) < MAX_REMEMBERED:
                    self._orphans.add(mark)
        return found

    def _settle(self, table: Table, drift: list[Drift]) -> Counter[str]:
        """A record counts as repaired only once it has been read back as equal."""
        keep_examples(self.context, drift)
        counts = Counter[str](each.problem for each in drift)
        for _ in range(ROUNDS if self.intent.repair else 0):
            if keys := [each.key for each in drift]:
                self._send(table, keys)
                verdict = self._judge.judge(table, keys)
                counts["repaired"] += verdict.counts["equal"]
                drift = verdict.drift
        return counts

    def _send(self, table: Table, keys: Sequence[Key]) -> None:
        waited, handed = 0.0, 0
        while keys and waited < BUSY_SECONDS:
            delivered = self._courier.send(table, keys)
            if len(delivered.busy) == len(keys):
                time.sleep(MAX_PAUSE)
                waited += MAX_PAUSE
            keys, handed = delivered.busy, handed + delivered.counts["handed_over"]
        if handed:
            self._courier.finish()
        self._courier.forget()
