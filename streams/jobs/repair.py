"""Backfill and verify, which are one job in stages.

    begin     take on the doubts that it may end, and let the target pass every event from before them
    orphans   each stored key against the origins. Where nobody asked for removals, first only to count them
    records   each record: written, or compared and written if it differs
    filtered  the records again, if some are stored that the target's filter no longer lets through
    held      records that are right now, and that a parked event from before the doubt would make wrong
    end       end the doubts, or say what they still wait for

Orphans go first, as one may hold a unique value that a row needs. `courier` says why the writes are safe.
"""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar

from pydantic import Field, StrictBool

from ...schemas.commands import Folded, Refusal
from ...schemas.errors import ConfigError, describe
from ...schemas.wire import make_event, read_subject, record_parts
from ...sinks.base import Failure
from ..doubts import store as doubts
from ..doubts.coverage import Coverage
from ..doubts.fingerprint import common_parts
from ..doubts.remedies import compares
from ..doubts.settings import Fingerprint, change_in_words
from ..drift.copy import Copy, StoresNothing
from ..drift.findings import keep_examples
from ..drift.judge import MAX_PAUSE, Drift, Judge, Verdict
from ..drift.listing import Listing
from ..drift.mender import Mender
from ..drift.removals import is_large, read_decisions, sort_orphans
from ..origins import origins_of, present_end, sampling
from ..origins.base import Chunk, Model, Origin, Reading, Waiting, Wanted
from ..origins.scope import Scope
from .courier import Courier
from .kind import Kind, Step
from .position import Position, Stage
from .scan import Scan

#: What a listing adds up, and so must forget when it begins again.
_LISTED = ("removable", "kept", "departed", "unproven", "many", "unrepaired", "drift")
#: After these a copy lacks records, and has none that it should not.
_LACKING = {doubts.NEW, doubts.BACKEND, "earlier_rows"}


class Order(Scope):
    unasked: StrictBool = False


class Comparison(Model):
    target: Folded
    type: Folded | None = None
    types: tuple[Folded, ...] | None = None
    sample: Annotated[int, Field(strict=True, ge=1, le=sampling.MAX_SAMPLE)] | None = None
    repair: StrictBool = False
    remove_kept: StrictBool = False
    unasked: StrictBool = False
    """No operator has started it, so it removes only what is safe to remove."""


class _Repair(Kind[Any, Position]):
    Cursor = Position
    #: Whether it writes only what differs.
    compares: ClassVar[bool]

    def __init__(self, context: Reading, intent: Order | Comparison) -> None:
        super().__init__(context, intent)
        fields = intent.model_dump(include=set(Scope.model_fields), exclude_none=True)
        self._scope = intent if isinstance(intent, Order) else Scope.model_validate(fields)
        self._options = intent if isinstance(intent, Comparison) else Comparison(target="any", repair=True)
        self._sample, self._writes, self._unasked = self._options.sample, self._options.repair, intent.unasked
        self._guarded = self._unasked or not self.compares
        self._opened = ExitStack()
        self._scan: tuple[object, Scan] | None = None
        self._listing: Listing | None = None
        self._reached: Position | None = None

    def shape(self) -> dict[str, Any]:
        """No table is in it: a migration opens a doubt of its own."""
        self._target, self._types = self._scope.target_in(self.config), self._scope.types_in(self.config)
        if self.compares and not self._unasked:
            return {"what the target stores": common_parts(self.config, self._target)}
        return {"the list of the target's types": self._types}

    def plan(self) -> Step[Position]:
        notes, total = [], 0
        if self.compares:
            copy = Copy(self.config, self._target)
            if not self._unasked:
                copy.check()
            fingerprint = None if self._writes else Fingerprint.of(self.config, self._target)
            if fingerprint and (changes := fingerprint.changes(self.source)):
                notes.append(change_in_words(sorted({name for each in changes.values() for name in each})))
        for origin in self._origins:
            with suppress(*[Refusal] * self._unasked):
                total += origin.estimate(Wanted(self._scope, self._sample))
        return Step(Position(stages=("begin",)), total=total * (1 + self.compares), notes=notes)

    def step(self, cursor: Position, limit: int) -> Step[Position]:
        reached, self._reached = self._reached, None
        coverage = self._coverage
        if cursor != reached:
            self._close_listing()
        elif "_courier" in vars(self):
            self._courier.forget()
        for origin in self._origins:
            origin.refresh()
        try:
            step = self._stage(cursor, limit)
        except Failure as failure:
            self.close()
            raise Waiting(f"'{self._target}' is unavailable: {describe(failure)}") from None
        except Refusal as refusal:  # A migration may have taken a table away for a while.
            broken = [name for name in self._types if name not in cursor.skipped and coverage.is_broken(name)]
            if not (self._unasked and broken):
                raise Waiting(str(refusal)) from None
            self._close_listing()
            step = Step(cursor.moved(skipped=(*cursor.skipped, *broken)))
        coverage.attend()
        self._reached = step.cursor.moved(keys=cursor.keys + step.keys)
        step = replace(step, cursor=self._reached, counts={name: n for name, n in step.counts.items() if n})
        if step.done:
            self.close()
        return step

    def close(self) -> None:
        self._close_listing()
        self._opened.close()
        self._reached = self._scan = None
        for name in ("_origins", "_coverage", "_copy", "_judge", "_courier"):
            vars(self).pop(name, None)

    def _stage(self, cursor: Position, limit: int) -> Step[Position]:
        if (stage := cursor.stages[0]) == "begin":
            self._scan, begun = None, self._begin(cursor)
            first = begun if begun.done else self._stage(begun.cursor, limit)
            return replace(first, notes=[*begun.notes, *first.notes])
        if stage == "orphans":
            return self._orphans(cursor, limit)
        if stage == "end":
            return self._end(cursor)
        while cursor.table < len(self._origins) and not self._has_work(cursor, self._origins[cursor.table]):
            cursor = cursor.next_origin()
        if cursor.table >= len(self._origins):
            return Step(cursor.next_stage())
        origin = self._origins[cursor.table]
        if stage == "held":
            return self._held(origin, cursor, limit)
        if self._scan is None or self._scan[0] != (stage, cursor.table):
            self._scan = (stage, cursor.table), self._scan_of(origin, cursor)
        return self._scan[1].step(cursor, limit)

    def _begin(self, cursor: Position) -> Step[Position]:
        coverage, copy, whole = self._coverage, self._readable, self._scope.whole and not self._sample
        if (
            whole
            and copy
            and (self.compares or doubts.read_doubts(coverage.ledger, self.config, [self._target]))
        ):
            coverage.check_backend(self._copy.sink)
        if whole and self._writes:
            # Where the copy cannot be read from here, nothing shows that it has no orphans.
            coverage.take_on(self._types, None if copy is not None else (doubts.NEW, doubts.SETTINGS))
        elif whole:
            coverage.take_on(self._types, (doubts.DRIFT,))
        if covering := self._writes and bool(coverage.doubts()):
            self._courier.wait_for(present_end(self.config, self._types))
        elif self._unasked and not self._sample:  # Someone else has ended its doubts.
            return Step(cursor, total=0, done=True)
        listed = bool(copy) and (self.compares or covering)
        stages: list[Stage] = ["orphans"] if listed and any(each.complete for each in self._origins) else []
        stages += (
            ["records", "filtered", "held", "end"] if self.compares and self._writes else ["records", "end"]
        )
        notes, removing = [], () if self._guarded or not self._writes else tuple(self._types)
        for origin in self._origins:
            for name in origin.types if listed else ():
                cursor = cursor.moved(tallies=cursor.tallies | {name: coverage.outset(origin)})
            if (why := origin.shortfall()) and not self._sample:
                names = ", ".join(origin.types)
                notes.append(f"the replay was cut short: {why}, so older records of {names} may be missing")
        return Step(
            cursor.moved(stages=tuple(stages), covering=covering, listed=listed, removing=removing),
            notes=notes,
        )

    def _end(self, cursor: Position) -> Step[Position]:
        coverage, notes = self._coverage, []
        if (not self.compares or cursor.rewriting) and (held := self._courier.finish()):
            notes.append(f"{held} row(s) wait in parked lanes of '{self._target}'; see `laneway dlq list`")
        if cursor.listed:
            coverage.check_backend(self._copy.sink)
        coverage.attend()
        for origin in self._origins:
            for name in [name for name in origin.types if name not in cursor.skipped]:
                tally = cursor.tally(name)
                if tally.get("drift") and (self._sample or not self._writes):
                    coverage.found(name, tally["drift"], self._writes)
                elif self._scope.whole and not self._sample:
                    if (left := tally.get("removable", 0) + tally.get("filtered", 0)) > 0:
                        tally = {**tally, "many": left}
                    coverage.conclude(
                        origin, name, tally, cursor.listed and self._writes, bool(self._readable)
                    )
        if coverage.unsettled():
            notes.append(
                f"a process runs '{self._target}' with other settings; restart it, and run this again"
            )
        return Step(cursor, notes=notes, total=cursor.keys, done=True)

    def _has_work(self, cursor: Position, origin: Origin) -> bool:
        stage, name = cursor.stages[0], origin.types[0]
        if stage == "records":
            return name not in cursor.skipped and (self._writes or origin.complete or self._copy.fenced)
        if name in cursor.skipped or self._sample or not cursor.covering:
            return False
        if stage == "held":
            return origin.complete and name not in cursor.rewriting
        return any(self._may_filter(cursor, name) for name in origin.types)

    def _may_filter(self, cursor: Position, type: str) -> bool:
        tally = cursor.tally(type)
        count = tally.get("filtered", 0) + tally.get("swept", 0)
        stored = tally.get("stored") or tally.get("compared", 0) + count
        return count > 0 and self._is_safe(
            count + tally.get("removed", 0) + tally.get("removable", 0), stored
        )

    def _is_safe(self, count: int, stored: int) -> bool:
        return self.config.target(self._target).on_removal == "remove" or not is_large(count, stored)

    def _scan_of(self, origin: Origin, cursor: Position) -> Scan:
        if (
            self.compares
            and origin.types[0] not in cursor.rewriting
            and (origin.complete or self._copy.fenced)
        ):
            return Scan(
                origin, Wanted(self._scope, self._sample, self._copy.fenced), partial(self._compare, origin)
            )
        courier = self._courier
        wanted = Wanted(self._scope, None, courier.fenced, repeats=not (courier.fenced or courier.effect))
        return Scan(origin, wanted, partial(self._rewrite, origin), courier.stage)

    def _rewrite(self, origin: Origin, cursor: Position, chunk: Chunk) -> Step[Position]:
        events = chunk.events
        if origin.complete and not (self._scope.keys or origin.marked):
            # A row that has gone since the scan is left to its live delete, which alone knows its lane.
            events = [event for event in events if not event.deleted]
        elif not origin.complete and events and self._readable and self._copy.fenced:
            verdict = self._judge.judge(origin, chunk)
            self._mender.reopen(verdict.drift + verdict.parked)
        delivered = self._courier.deliver(origin, replace(chunk, events=events))
        delivered.counts["superseded"] += len(chunk.events) - len(events)
        cursor = cursor.plus(origin.types[0], {"unrepaired": delivered.counts["ahead"]})
        return Step(cursor.moved(busy=tuple(delivered.busy)), counts=delivered.counts)

    def _compare(self, origin: Origin, cursor: Position, chunk: Chunk) -> Step[Position]:
        if cursor.covering and (marks := self._coverage.marks):
            marks.adopt(
                self._copy.sink, [event.record for event in chunk.events[:: len(chunk.events) // 2 + 1]]
            )
        verdict, sweeping = self._judge.judge(origin, chunk), cursor.stages[0] == "filtered"
        drift = verdict.drift + (verdict.parked if cursor.covering else [])
        counts, busy = Counter[str]() if sweeping else verdict.counts, verdict.busy
        for name in origin.types:
            its = [each for each in drift if each.event.type == name]
            fates = self._sort(origin, name, [each for each in its if each.problem == "orphaned"])
            removable = fates.pop("removable", [])
            if sweeping:
                mended = self._mender.mend(
                    origin, removable if self._may_filter(cursor, name) else [], deletes=True
                )
                counts["repaired"] += mended.repaired
                swept = len(removable) - len(mended.busy) if self._may_filter(cursor, name) else 0
                cursor = cursor.plus(
                    name, {"filtered": -swept, "swept": swept, "unrepaired": mended.unrepaired}
                )
                busy += mended.busy
                continue
            wrong = [each for each in its if each.problem != "orphaned"]
            found = wrong + removable + fates.get("departed", []) + fates.get("unproven", [])
            counts += self._count(found, fates)
            tally = Counter({fate: len(each) for fate, each in fates.items()})
            tally.update(drift=len(found), compared=sum(event.type == name for event in chunk.events))
            if self._writes:
                tally["filtered"] = len(removable) * self._guarded
                sent = wrong if self._guarded else wrong + removable
                mended = self._mender.mend(origin, sent, deletes=not self._guarded)
                counts["repaired"] += mended.repaired
                tally["unrepaired"] = mended.unrepaired
                if cursor.covering:  # They are counted when they are compared again.
                    counts.subtract(
                        each.problem for each in sent if each.key in mended.busy and not each.parked
                    )
                    busy += mended.busy
            cursor = cursor.plus(name, tally)
        if not cursor.covering:
            counts["in_flight"] += len(busy)
            return Step(cursor, counts=counts)
        if (
            verdict.unsendable and not sweeping
        ):  # They become dead letters, so that they are not lost in silence.
            busy += self._mender.send(origin, verdict.unsendable, deletes=False)
        return Step(cursor.moved(busy=tuple(busy)), counts=counts)

    def _sort(self, origin: Origin, type: str, orphans: list[Drift]) -> dict[str, list[Drift]]:
        if self._options.remove_kept:
            return {"removable": orphans}
        ledger, fenced = self._coverage.ledger, self._copy.fenced
        fates = sort_orphans(
            origin, type, ledger, self._target, orphans, guarded=self._guarded, fenced=fenced
        )
        return {str(fate): each for fate, each in fates.items()}

    def _count(self, drift: Sequence[Drift], fates: dict[str, list[Drift]]) -> Counter[str]:
        keep_examples(self.context, drift := [each for each in drift if not each.parked])
        counts = Counter[str](each.problem for each in drift)
        counts.update({fate: len(fates.get(fate, ())) for fate in ("kept", "foreign")})
        return counts

    def _orphans(self, cursor: Position, limit: int) -> Step[Position]:
        if self._listing is None:
            self._listing = Listing(
                self.context, self._target, self._copy.reader, self._judge.page, self._sample
            )
            lost = _LISTED if cursor.removing else (*_LISTED, "stored")
            tallies = {
                name: {k: n for k, n in it.items() if k not in lost} for name, it in cursor.tallies.items()
            }
            fresh = cursor.moved(taken=0, again={}, tallies=tallies)
            return Step(fresh, -cursor.taken, {name: -n for name, n in cursor.again.items()})
        origins = [each for each in self._origins if each.complete and each.types[0] not in cursor.skipped]
        strays = self._listing.next(origins, limit)
        counts = Counter(foreign=strays.foreign)
        for origin, keys in zip(origins, strays.keys, strict=True):
            name = origin.types[0]
            cursor = cursor.plus(name, {} if cursor.removing else {"stored": strays.stored[name]})
            while keys:
                verdict = self._judge.judge(origin, origin.reread(keys, stamped=not self._copy.fenced))
                del verdict.counts["equal"]  # It was deleted since the listing.
                cursor, found = self._remove(origin, cursor, verdict)
                counts += verdict.counts + found
                counts["in_flight"] += 0 if cursor.covering else len(verdict.busy)
                if keys := verdict.busy if cursor.covering else []:
                    self.context.attend(f"{len(keys)} row(s) of '{name}' are locked by open transactions")
        again = Counter(cursor.again) + counts - Counter(orphaned=counts["repaired"])
        del again["repaired"]
        if not self.compares:
            counts, again = Counter(removed=counts["repaired"]), Counter()
        cursor = cursor.moved(taken=cursor.taken + strays.size, again=dict(again))
        return Step(cursor if strays.size == limit else self._after_listing(cursor), strays.size, counts)

    def _remove(self, origin: Origin, cursor: Position, verdict: Verdict) -> tuple[Position, Counter[str]]:
        assert self._listing
        name, tally = origin.types[0], cursor.tally(origin.types[0])
        orphans = self._listing.new(origin, verdict.drift + (verdict.parked if cursor.covering else []))
        fates = self._sort(origin, name, orphans)
        found = [each for fate in ("removable", "departed", "unproven") for each in fates.get(fate, ())]
        counts, added = self._count(found, fates), Counter({fate: len(each) for fate, each in fates.items()})
        added["drift"], removable = len(found), fates.get("removable", [])
        total = tally.get("removed", 0) + len(removable)
        if name in cursor.removing and (not self._guarded or self._is_safe(total, tally.get("stored", 0))):
            added["removed"] = added.pop("removable", 0)
            while removable:
                mended = self._mender.mend(origin, removable, deletes=True)
                counts["repaired"] += mended.repaired
                added["unrepaired"] += mended.unrepaired
                if removable := [each for each in removable if each.key in mended.busy and cursor.covering]:
                    self.context.attend(
                        f"{len(removable)} row(s) of '{name}' are locked by open transactions"
                    )
                    time.sleep(MAX_PAUSE)
        return cursor.plus(name, added), counts

    def _after_listing(self, cursor: Position) -> Position:
        self._close_listing()
        if self._guarded and cursor.covering and not cursor.removing:
            counted = {
                name: (it.get("removable", 0), it.get("stored", 0)) for name, it in cursor.tallies.items()
            }
            if safe := tuple(name for name, it in counted.items() if it[0] and self._is_safe(*it)):
                return cursor.moved(removing=safe)
        rewriting = []
        for origin in self._origins if self.compares and self._unasked and not self._copy.expires else ():
            name, ledger = origin.types[0], self._coverage.ledger
            causes = {doubt.cause for doubt in self._coverage.doubts(name)}
            if origin.complete and name not in cursor.skipped and causes and causes <= _LACKING:
                nearly_empty = 4 * cursor.tally(name).get("stored", 0) <= origin.estimate(Wanted(self._scope))
                if (
                    nearly_empty
                    and not read_decisions(ledger, self.config.name, self._target, name).kept_below
                ):
                    rewriting.append(name)
        return cursor.next_stage().moved(rewriting=tuple(rewriting))

    def _held(self, origin: Origin, cursor: Position, limit: int) -> Step[Position]:
        name = origin.types[0]
        if not (held := self._courier.ledger.held_records(name, cursor.held_after, limit)):
            return Step(cursor.next_origin())
        parts = [record_parts(record) for _, record in held]
        stubs = [
            make_event(name, read_subject(key.encode())[0], 1, tenant=tenant) for _, tenant, key in parts
        ]
        keys = [origin.key_of(event) for event in stubs]
        verdict = self._judge.judge(origin, origin.reread(keys, stamped=not self._copy.fenced))
        if verdict.busy or self._mender.send(origin, verdict.equal, deletes=True):
            raise Waiting(f"rows of '{name}' are locked by open transactions")
        return Step(cursor.moved(held_after=held[-1][0]))

    def _close_listing(self) -> None:
        if self._listing:
            self._listing.close()
            self._listing = None

    @cached_property
    def _origins(self) -> list[Origin]:
        found = origins_of(replace(self.context, target=self._target), self._types)
        return [self._opened.enter_context(closing(origin)) for origin in found]

    @cached_property
    def _coverage(self) -> Coverage:
        return self._opened.enter_context(closing(Coverage(self.context, self._target, self._writes)))

    @cached_property
    def _readable(self) -> bool | None:
        """Whether the target has a copy that can be read. None if it may have, but not from this process."""
        if not compares(self.config, self._target):
            return False
        try:
            embedded = Copy(self.config, self._target).embedded
        except StoresNothing:
            return False
        except (Refusal, ConfigError):
            return None
        return True if self.compares or self._unasked or not embedded else None

    @cached_property
    def _copy(self) -> Copy:
        copy = Copy(self.config, self._target, beside_worker=self._unasked)
        copy.open()
        return self._opened.enter_context(closing(copy))

    @cached_property
    def _judge(self) -> Judge:
        return self._opened.enter_context(closing(Judge(self.context, self._target, self._copy)))

    @cached_property
    def _courier(self) -> Courier:
        def attend(reason: str | None) -> None:
            if reason and self.compares:
                self._copy.catch_up(self._judge.barrier.offsets)
            self.context.attend(reason)

        courier = Courier(
            replace(self.context, attend=attend), self._target, self._coverage.marks, not self.compares
        )
        return self._opened.enter_context(closing(courier))

    @property
    def _mender(self) -> Mender:
        return Mender(self._copy, self._judge, self._courier)


class Backfill(_Repair):
    Intent, compares = Order, False


class Verification(_Repair):
    Intent, compares = Comparison, True
