"""Backfill and verify, which are one job in stages.

    begin     take on the doubts that it may end, and let the target pass every event from before them
    orphans   each stored key against the origins. Where nobody asked for removals, first only to count them
    records   each record: written, or compared and written if it differs
    filtered  the records again, if some are stored that the target's filter no longer lets through
    held      records that are right now, and that a parked event from before the doubt would make wrong
    end       end the doubts, or say what they still wait for

Orphans go first, as one may hold a unique value that a row needs. `courier` says why the writes are safe.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...schemas.commands import Refusal
from ...schemas.errors import describe
from ...sinks.base import Failure
from ..doubts import store as doubts
from ..doubts.fingerprint import common_parts
from ..doubts.settings import Fingerprint, change_in_words
from ..drift.copy import Copy
from ..origins import present_end
from ..origins.base import Reading, Waiting, Wanted
from .kind import Kind, Step
from .kit import Comparison, Kit, Order
from .orphans import Orphans
from .passes import Passes
from .position import Position, Stage


class _Repair(Kind[Any, Position]):
    Cursor = Position

    def __init__(self, context: Reading, intent: Order | Comparison) -> None:
        super().__init__(context, intent)
        self._kit = Kit(context, intent)
        self._orphans, self._passes = Orphans(self._kit), Passes(self._kit)
        self._reached: Position | None = None

    def shape(self) -> dict[str, Any]:
        """No table is in it: a migration opens a doubt of its own."""
        kit = self._kit
        if kit.compares and not kit.unasked:
            return {"what the target stores": common_parts(self.config, kit.target)}
        return {"the list of the target's types": kit.types}

    def plan(self) -> Step[Position]:
        kit = self._kit
        notes, total = [], 0
        if kit.compares:
            copy = Copy(self.config, kit.target)
            if not kit.unasked:
                copy.check()
            fingerprint = None if kit.writes else Fingerprint.of(self.config, kit.target)
            if fingerprint and (changes := fingerprint.changes(self.source)):
                notes.append(change_in_words(sorted({name for each in changes.values() for name in each})))
        for origin in kit.origins:
            with suppress(*[Refusal] * kit.unasked):
                total += origin.estimate(Wanted(kit.scope, kit.sample))
        return Step(Position(stages=("begin",)), total=total * (1 + kit.compares), notes=notes)

    def step(self, cursor: Position, limit: int) -> Step[Position]:
        kit = self._kit
        reached, self._reached = self._reached, None
        coverage = kit.coverage
        if cursor != reached:
            self._orphans.close()
        else:
            kit.committed()
        for origin in kit.origins:
            origin.refresh()
        try:
            step = self._stage(cursor, limit)
        except Failure as failure:
            self.close()
            raise Waiting(f"'{kit.target}' is unavailable: {describe(failure)}") from None
        except Refusal as refusal:  # A migration may have taken a table away for a while.
            broken = [name for name in kit.types if name not in cursor.skipped and coverage.is_broken(name)]
            if not (kit.unasked and broken):
                raise Waiting(str(refusal)) from None
            self._orphans.close()
            step = Step(cursor.moved(skipped=(*cursor.skipped, *broken)))
        coverage.attend()
        self._reached = step.cursor.moved(keys=cursor.keys + step.keys)
        step = replace(step, cursor=self._reached, counts={name: n for name, n in step.counts.items() if n})
        if step.done:
            self.close()
        return step

    def close(self) -> None:
        self._reached = None
        for each in (self._orphans, self._passes, self._kit):
            each.close()

    def _stage(self, cursor: Position, limit: int) -> Step[Position]:
        if (stage := cursor.stages[0]) == "begin":
            self._passes.close()
            begun = self._begin(cursor)
            first = begun if begun.done else self._stage(begun.cursor, limit)
            return replace(first, notes=[*begun.notes, *first.notes])
        if stage == "end":
            return self._end(cursor)
        return (self._orphans if stage == "orphans" else self._passes).step(cursor, limit)

    def _begin(self, cursor: Position) -> Step[Position]:
        kit = self._kit
        coverage, copy, whole = kit.coverage, kit.readable, kit.scope.whole and not kit.sample
        if (
            whole
            and copy
            and (kit.compares or doubts.read_doubts(coverage.ledger, self.config, [kit.target]))
        ):
            coverage.check_backend(kit.copy.sink)
        if whole and kit.writes:
            # Where the copy cannot be read from here, nothing shows that it has no orphans.
            coverage.take_on(kit.types, None if copy is not None else (doubts.NEW, doubts.SETTINGS))
        elif whole:
            coverage.take_on(kit.types, (doubts.DRIFT,))
        if covering := kit.writes and bool(coverage.doubts()):
            kit.courier.wait_for(present_end(self.config, kit.types))
        elif kit.unasked and not kit.sample:  # Someone else has ended its doubts.
            return Step(cursor, total=0, done=True)
        listed = bool(copy) and (kit.compares or covering)
        stages: list[Stage] = ["orphans"] if listed and any(each.complete for each in kit.origins) else []
        stages += (
            ["records", "filtered", "held", "end"] if kit.compares and kit.writes else ["records", "end"]
        )
        notes, removing = [], () if kit.guarded or not kit.writes else tuple(kit.types)
        for origin in kit.origins:
            for name in origin.types if listed else ():
                cursor = cursor.moved(tallies=cursor.tallies | {name: coverage.outset(origin)})
            if (why := origin.shortfall()) and not kit.sample:
                names = ", ".join(origin.types)
                notes.append(f"the replay was cut short: {why}, so older records of {names} may be missing")
        return Step(
            cursor.moved(stages=tuple(stages), covering=covering, listed=listed, removing=removing),
            notes=notes,
        )

    def _end(self, cursor: Position) -> Step[Position]:
        kit = self._kit
        coverage, notes = kit.coverage, []
        if (not kit.compares or cursor.rewriting) and (held := kit.courier.finish()):
            notes.append(f"{held} row(s) wait in parked lanes of '{kit.target}'; see `laneway dlq list`")
        if cursor.listed:
            coverage.check_backend(kit.copy.sink)
        coverage.attend()
        for origin in kit.origins:
            for name in [name for name in origin.types if name not in cursor.skipped]:
                tally = cursor.tally(name)
                if tally.get("drift") and (kit.sample or not kit.writes):
                    coverage.found(name, tally["drift"], kit.writes)
                elif kit.scope.whole and not kit.sample:
                    if (left := tally.get("removable", 0) + tally.get("filtered", 0)) > 0:
                        tally = {**tally, "many": left}
                    coverage.conclude(origin, name, tally, cursor.listed and kit.writes, bool(kit.readable))
        if coverage.unsettled():
            notes.append(f"a process runs '{kit.target}' with other settings; restart it, and run this again")
        return Step(cursor, notes=notes, total=cursor.keys, done=True)


class Backfill(_Repair):
    Intent = Order


class Verification(_Repair):
    Intent = Comparison
