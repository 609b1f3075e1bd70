"""Backfill and verify, which are one job in stages.

    begin     take on the doubts that it may end, and let the target pass every event from before them
    orphans   each stored key against the origins. Where nobody asked for removals, first only to count them
    records   each record: written, or compared and written if it differs
    filtered  the records again, if some are stored that the target's filter no longer lets through
    held      records that are right now, and that a parked event from before the doubt would make wrong
    end       end the doubts, or say what they still wait for

Orphans go first, as one may hold a unique value that a row needs. `delivery` says why the writes are safe.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from ....runtime.errors import describe
from ....schemas.commands import Refusal
from ....sinks.base import Failure
from ...doubts import store as doubts
from ...doubts.fingerprint import common_parts
from ...doubts.settings import Fingerprint, change_in_words
from ...origins import present_end
from ...origins.base import Reading, Waiting, Wanted
from ..kind import Kind, Step
from .copy import Copy
from .orphans import Orphans
from .passes import Passes
from .position import Position, Stage
from .tools import Comparison, Order, Tools


class _Repair(Kind[Any, Position]):
    Cursor = Position

    def __init__(self, context: Reading, intent: Order | Comparison) -> None:
        super().__init__(context, intent)
        self._tools = Tools(context, intent)
        self._orphans, self._passes = Orphans(self._tools), Passes(self._tools)
        self._reached: Position | None = None

    def shape(self) -> dict[str, Any]:
        """No table is in it: a migration opens a doubt of its own."""
        tools = self._tools
        if tools.compares and not tools.unasked:
            return {"what the target stores": common_parts(self.config, tools.target)}
        return {"the list of the target's types": tools.types}

    def plan(self) -> Step[Position]:
        tools = self._tools
        notes, total = [], 0
        if tools.compares:
            copy = Copy(self.config, tools.target)
            if not tools.unasked:
                copy.check()
            fingerprint = None if tools.writes else Fingerprint.of(self.config, tools.target)
            if fingerprint and (changes := fingerprint.changes(self.source)):
                notes.append(change_in_words(sorted({name for each in changes.values() for name in each})))
        for origin in tools.origins:
            with suppress(*[Refusal] * tools.unasked):
                total += origin.estimate(Wanted(tools.scope, tools.sample))
        return Step(Position(stages=("begin",)), total=total * (1 + tools.compares), notes=notes)

    def step(self, cursor: Position, limit: int) -> Step[Position]:
        tools = self._tools
        reached, self._reached = self._reached, None
        coverage = tools.coverage
        if cursor != reached:
            self._orphans.close()
        else:
            tools.committed()
        for origin in tools.origins:
            origin.refresh()
        try:
            step = self._stage(cursor, limit)
        except Failure as failure:
            self.close()
            raise Waiting(f"'{tools.target}' is unavailable: {describe(failure)}") from None
        except Refusal as refusal:  # A migration may have taken a table away for a while.
            broken = [name for name in tools.types if name not in cursor.skipped and coverage.is_broken(name)]
            if not (tools.unasked and broken):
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
        for each in (self._orphans, self._passes, self._tools):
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
        tools = self._tools
        coverage, copy, whole = tools.coverage, tools.readable, tools.scope.whole and not tools.sample
        if (
            whole
            and copy
            and (tools.compares or doubts.read_doubts(coverage.ledger, self.config, [tools.target]))
        ):
            coverage.check_backend(tools.copy.sink)
        if whole and tools.writes:
            # Where the copy cannot be read from here, nothing shows that it has no orphans.
            coverage.take_on(tools.types, None if copy is not None else (doubts.NEW, doubts.SETTINGS))
        elif whole:
            coverage.take_on(tools.types, (doubts.DRIFT,))
        if covering := tools.writes and bool(coverage.doubts()):
            tools.delivery.wait_for(present_end(self.config, tools.types))
        elif tools.unasked and not tools.sample:  # Someone else has ended its doubts.
            return Step(cursor, total=0, done=True)
        listed = bool(copy) and (tools.compares or covering)
        stages: list[Stage] = ["orphans"] if listed and any(each.complete for each in tools.origins) else []
        stages += (
            ["records", "filtered", "held", "end"] if tools.compares and tools.writes else ["records", "end"]
        )
        notes, removing = [], () if tools.guarded or not tools.writes else tuple(tools.types)
        for origin in tools.origins:
            for name in origin.types if listed else ():
                cursor = cursor.moved(tallies=cursor.tallies | {name: coverage.outset(origin)})
            if (why := origin.shortfall()) and not tools.sample:
                names = ", ".join(origin.types)
                notes.append(f"the replay was cut short: {why}, so older records of {names} may be missing")
        return Step(
            cursor.moved(stages=tuple(stages), covering=covering, listed=listed, removing=removing),
            notes=notes,
        )

    def _end(self, cursor: Position) -> Step[Position]:
        tools = self._tools
        coverage, notes = tools.coverage, []
        if (not tools.compares or cursor.rewriting) and (held := tools.delivery.finish()):
            notes.append(f"{held} row(s) wait in parked lanes of '{tools.target}'; see `laneway dlq list`")
        if cursor.listed:
            coverage.check_backend(tools.copy.sink)
        coverage.attend()
        for origin in tools.origins:
            for name in [name for name in origin.types if name not in cursor.skipped]:
                tally = cursor.tally(name)
                if tally.get("drift") and (tools.sample or not tools.writes):
                    coverage.found(name, tally["drift"], tools.writes)
                elif tools.scope.whole and not tools.sample:
                    if (left := tally.get("removable", 0) + tally.get("filtered", 0)) > 0:
                        tally = {**tally, "many": left}
                    coverage.conclude(
                        origin, name, tally, cursor.listed and tools.writes, bool(tools.readable)
                    )
        if coverage.unsettled():
            notes.append(
                f"a process runs '{tools.target}' with other settings; restart it, and run this again"
            )
        return Step(cursor, notes=notes, total=cursor.keys, done=True)


class Backfill(_Repair):
    Intent = Order


class Verification(_Repair):
    Intent = Comparison
