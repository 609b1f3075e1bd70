"""Backfill and verify, which are one job in stages.

    begin     take on the doubts that it may end, and let the target pass every event from before them
    orphans   each stored key against the origins. Where nobody asked for removals, first only to count them
    records   each record: written, or compared and written if it differs
    filtered  the records again, if some are stored that the target's filter no longer lets through
    held      records that are right now, and that a parked event from before the doubt would make wrong
    end       end the doubts, or say what they still wait for

Orphans go first, as one may hold a unique value that a row needs. `delivery` says why the writes are safe.
"""

from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from ....runtime.errors import describe
from ....schemas.commands import Refusal
from ....sinks.base import Failure
from ...doubts import store as doubts
from ...doubts.fingerprint import Fingerprint, change_in_words, common_parts
from ...doubts.remedies import skips_rows
from ...origins import origins_of, present_end
from ...origins.base import Reading, Waiting
from ..kind import Kind, Step
from .context import Repair
from .copy import Copy
from .cursor import Cursor, Stage
from .intent import BackfillIntent, VerifyIntent
from .orphans import Orphans
from .records import Records


class _Job(Kind[Any, Cursor]):
    def __init__(self, context: Reading, intent: BackfillIntent | VerifyIntent) -> None:
        super().__init__(context, intent)
        self._afresh()

    def _afresh(self) -> None:
        self._repair = Repair(self.context, self.intent)
        self._orphans, self._records = Orphans(self._repair), Records(self._repair)
        self._reached: Cursor | None = None

    def shape(self) -> dict[str, Any]:
        """No table is in it: a migration opens a doubt of its own."""
        repair = self._repair
        if repair.compares and not repair.unasked:
            return {"what the target stores": common_parts(self.config, repair.target)}
        return {"the list of the target's types": repair.types}

    def plan(self) -> Step[Cursor]:
        repair = self._repair
        notes, total = [], 0
        if not repair.unasked and all(skips_rows(self.config, repair.target, it) for it in repair.types):
            raise Refusal(f"'{repair.target}' would skip every row; add \"snapshot\" to its `on`")
        if repair.intent.parts > 1 and not repair.scope.whole:
            raise Refusal("parts: they divide whole tables; leave out the keys, the range and the tenant")
        if repair.compares:
            copy = Copy(self.config, repair.target)
            if not repair.unasked:
                copy.check()
            fingerprint = None if repair.writes else Fingerprint.of(self.config, repair.target)
            if fingerprint and (changes := fingerprint.changes(self.source)):
                notes.append(change_in_words(*changes.values()))
        reading = replace(self.context, scope=repair.scope, sample=repair.sample)  # It needs no sink.
        for origin in origins_of(reading, repair.types):
            with suppress(*[Refusal] * repair.unasked):
                total += origin.estimate()
        return Step(Cursor(stages=("begin",)), total=total * (1 + repair.compares), notes=notes)

    def step(self, cursor: Cursor, limit: int) -> Step[Cursor]:
        repair = self._repair
        reached, self._reached = self._reached, None
        coverage = repair.coverage
        if cursor != reached:
            self._orphans.close()
        else:
            repair.committed()
        for origin in repair.origins:
            origin.refresh()
        try:
            step = self._stage(cursor, limit)
        except (Failure, Refusal) as trouble:  # A migration may have taken a table away for a while.
            own = isinstance(trouble, Refusal) or trouble.code == doubts.UNFOLLOWED
            with suppress(Failure):
                if own and isinstance(trouble, Failure) and repair.unasked:
                    coverage.check_backend(repair.copy.sink)  # It opens the doubt that names the way out.
            broken = [
                name for name in repair.types if name not in cursor.skipped and coverage.is_broken(name)
            ]
            if own and repair.unasked and broken:
                self._orphans.close()
                step = Step(cursor.moved(skipped=(*cursor.skipped, *broken)))
            elif isinstance(trouble, Refusal):
                raise Waiting(str(trouble)) from None
            else:
                self.close()
                raise Waiting(f"'{repair.target}' is unavailable: {describe(trouble)}") from None
        coverage.attend()
        self._reached = step.cursor.moved(keys=cursor.keys + step.keys)
        step = replace(step, cursor=self._reached, counts={name: n for name, n in step.counts.items() if n})
        if step.done:
            self.close()
        return step

    def close(self) -> None:
        with closing(self._repair), closing(self._orphans):
            self._afresh()

    def _stage(self, cursor: Cursor, limit: int) -> Step[Cursor]:
        if (stage := cursor.stages[0]) == "begin":
            self._records = Records(self._repair)
            begun = self._begin(cursor)
            first = begun if begun.done else self._stage(begun.cursor, limit)
            return replace(first, notes=[*begun.notes, *first.notes])
        if stage == "end":
            return self._end(cursor)
        return (self._orphans if stage == "orphans" else self._records).step(cursor, limit)

    def _begin(self, cursor: Cursor) -> Step[Cursor]:
        repair = self._repair
        coverage, copy, whole = repair.coverage, repair.readable, repair.whole
        if whole and copy and (repair.compares or coverage.open()):
            coverage.check_backend(repair.copy.sink)
        if whole and repair.writes:
            # Where the copy cannot be read from here, nothing shows that it has no orphans.
            coverage.take_on(repair.types, None if copy is not None else (doubts.NEW, doubts.SETTINGS))
        elif whole:
            coverage.take_on(repair.types, (doubts.DRIFT,))
        if covering := repair.writes and bool(coverage.doubts()):
            repair.delivery.wait_for(repair.barrier.add(present_end(self.config, repair.types)))
        elif repair.unasked and not repair.sample:  # Someone else has ended its doubts.
            return Step(cursor, total=0, done=True)
        listed = bool(copy) and (repair.compares or covering)
        stages: list[Stage] = ["orphans"] if listed and any(each.complete for each in repair.origins) else []
        stages += (
            ["records", "filtered", "held", "end"]
            if repair.compares and repair.writes
            else ["records", "end"]
        )
        notes, removing = [], () if repair.guarded or not repair.writes else tuple(repair.types)
        for origin in repair.origins:
            for name in origin.types if listed else ():
                cursor = cursor.moved(tallies=cursor.tallies | {name: coverage.outset(origin)})
            if (why := origin.shortfall()) and not repair.sample:
                names = ", ".join(origin.types)
                notes.append(f"the replay was cut short: {why}, so older records of {names} may be missing")
        return Step(
            cursor.moved(stages=tuple(stages), covering=covering, listed=listed, removing=removing),
            notes=notes,
        )

    def _end(self, cursor: Cursor) -> Step[Cursor]:
        repair = self._repair
        coverage, notes = repair.coverage, []
        if (not repair.compares or cursor.rewriting) and (held := repair.delivery.finish()):
            notes.append(f"{held} row(s) wait in parked lanes of '{repair.target}'; see `laneway dlq list`")
        if cursor.listed:
            coverage.check_backend(repair.copy.sink)
        coverage.attend()
        for origin in repair.origins:
            for name in [name for name in origin.types if name not in cursor.skipped]:
                tally = cursor.tally(name)
                if tally.get("drift") and (repair.sample or not repair.writes):
                    coverage.found(name, tally["drift"], repair.writes)
                elif repair.whole:
                    if (left := tally.get("removable", 0) + tally.get("filtered", 0)) > 0:
                        tally = {**tally, "many": left}
                    coverage.conclude(
                        origin, name, tally, cursor.listed and repair.writes, bool(repair.readable)
                    )
        if coverage.unsettled():
            notes.append(
                f"a process runs '{repair.target}' with other settings; restart it, and run this again"
            )
        return Step(cursor, notes=notes, total=cursor.keys, done=True)


class Backfill(_Job):
    Intent, Cursor = BackfillIntent, Cursor


class Verification(_Job):
    Intent, Cursor = VerifyIntent, Cursor
