"""The stages that go through the origins' records: `records`, `filtered` and `held`."""

from collections import Counter
from dataclasses import replace
from functools import partial

from ....schemas.events.wire import make_event, read_subject, record_parts
from ...origins.base import Chunk, Origin, Waiting, Wanted
from ..kind import Step
from .position import Position
from .scan import Scan
from .tools import Tools


class Passes:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._scan: tuple[object, Scan] | None = None

    def step(self, cursor: Position, limit: int) -> Step[Position]:
        stage, origins = cursor.stages[0], self._tools.origins
        while cursor.table < len(origins) and not self._has_work(cursor, origins[cursor.table]):
            cursor = cursor.next_origin()
        if cursor.table >= len(origins):
            return Step(cursor.next_stage())
        origin = origins[cursor.table]
        if stage == "held":
            return self._held(origin, cursor, limit)
        if self._scan is None or self._scan[0] != (stage, cursor.table):
            self._scan = (stage, cursor.table), self._scan_of(origin, cursor)
        return self._scan[1].step(cursor, limit)

    def close(self) -> None:
        """Forget what it has read ahead."""
        self._scan = None

    def _has_work(self, cursor: Position, origin: Origin) -> bool:
        tools = self._tools
        stage, name = cursor.stages[0], origin.types[0]
        if stage == "records":
            return name not in cursor.skipped and (tools.writes or origin.complete or tools.copy.fenced)
        if name in cursor.skipped or tools.sample or not cursor.covering:
            return False
        if stage == "held":
            return origin.complete and name not in cursor.rewriting
        return any(self._may_filter(cursor, name) for name in origin.types)

    def _may_filter(self, cursor: Position, type: str) -> bool:
        tally = cursor.tally(type)
        count = tally.get("filtered", 0) + tally.get("swept", 0)
        stored = tally.get("stored") or tally.get("compared", 0) + count
        return count > 0 and self._tools.is_safe(
            count + tally.get("removed", 0) + tally.get("removable", 0), stored
        )

    def _scan_of(self, origin: Origin, cursor: Position) -> Scan:
        tools = self._tools
        if (
            tools.compares
            and origin.types[0] not in cursor.rewriting
            and (origin.complete or tools.copy.fenced)
        ):
            return Scan(
                origin, Wanted(tools.scope, tools.sample, tools.copy.fenced), partial(self._compare, origin)
            )
        delivery = tools.delivery
        wanted = Wanted(tools.scope, None, delivery.fenced, repeats=not (delivery.fenced or delivery.effect))
        return Scan(origin, wanted, partial(self._rewrite, origin), delivery.stage)

    def _rewrite(self, origin: Origin, cursor: Position, chunk: Chunk) -> Step[Position]:
        tools = self._tools
        events = chunk.events
        if origin.complete and not (tools.scope.keys or origin.marked):
            # A row that has gone since the scan is left to its live delete, which alone knows its lane.
            events = [event for event in events if not event.deleted]
        elif not origin.complete and events and tools.readable and tools.copy.fenced:
            verdict = tools.comparer.compare(origin, chunk)
            tools.rewriter.reopen(origin, verdict.drift + verdict.parked)
        delivered = tools.delivery.deliver(origin, replace(chunk, events=events))
        delivered.counts["superseded"] += len(chunk.events) - len(events)
        cursor = cursor.plus(origin.types[0], {"unrepaired": delivered.counts["ahead"]})
        return Step(cursor.moved(busy=tuple(delivered.busy)), counts=delivered.counts)

    def _compare(self, origin: Origin, cursor: Position, chunk: Chunk) -> Step[Position]:
        tools = self._tools
        if cursor.covering and (marks := tools.coverage.marks):
            marks.adopt(
                tools.copy.sink, [event.record for event in chunk.events[:: len(chunk.events) // 2 + 1]]
            )
        verdict, sweeping = tools.comparer.compare(origin, chunk), cursor.stages[0] == "filtered"
        drift = verdict.drift + (verdict.parked if cursor.covering else [])
        counts, busy = Counter[str]() if sweeping else verdict.counts, verdict.busy
        for name in origin.types:
            its = [each for each in drift if each.event.type == name]
            fates = tools.sort(origin, name, [each for each in its if each.problem == "orphaned"])
            removable = fates.pop("removable", [])
            if sweeping:
                rewritten = tools.rewriter.rewrite(
                    origin, removable if self._may_filter(cursor, name) else [], deletes=True
                )
                counts["repaired"] += rewritten.repaired
                swept = len(removable) - len(rewritten.busy) if self._may_filter(cursor, name) else 0
                cursor = cursor.plus(
                    name, {"filtered": -swept, "swept": swept, "unrepaired": rewritten.unrepaired}
                )
                busy += rewritten.busy
                continue
            wrong = [each for each in its if each.problem != "orphaned"]
            found = wrong + removable + fates.get("departed", []) + fates.get("unproven", [])
            counts += tools.count(found, fates)
            tally = Counter({fate: len(each) for fate, each in fates.items()})
            tally.update(drift=len(found), compared=sum(event.type == name for event in chunk.events))
            if tools.writes:
                tally["filtered"] = len(removable) * tools.guarded
                sent = wrong if tools.guarded else wrong + removable
                rewritten = tools.rewriter.rewrite(origin, sent, deletes=not tools.guarded)
                counts["repaired"] += rewritten.repaired
                tally["unrepaired"] = rewritten.unrepaired
                if cursor.covering:  # They are counted when they are compared again.
                    counts.subtract(
                        each.problem for each in sent if each.key in rewritten.busy and not each.parked
                    )
                    busy += rewritten.busy
            cursor = cursor.plus(name, tally)
        if not cursor.covering:
            counts["in_flight"] += len(busy)
            return Step(cursor, counts=counts)
        if (
            verdict.unsendable and not sweeping
        ):  # They become dead letters, so that they are not lost in silence.
            busy += tools.rewriter.send(origin, verdict.unsendable, deletes=False)
        return Step(cursor.moved(busy=tuple(busy)), counts=counts)

    def _held(self, origin: Origin, cursor: Position, limit: int) -> Step[Position]:
        tools = self._tools
        name = origin.types[0]
        if not (held := tools.delivery.ledger.held_records(name, cursor.held_after, limit)):
            return Step(cursor.next_origin())
        parts = [record_parts(record) for _, record in held]
        stubs = [
            make_event(name, read_subject(key.encode())[0], 1, tenant=tenant) for _, tenant, key in parts
        ]
        keys = [origin.key_of(event) for event in stubs]
        verdict = tools.comparer.compare(origin, origin.reread(keys, stamped=not tools.copy.fenced))
        if verdict.busy or tools.rewriter.send(origin, verdict.equal, deletes=True):
            raise Waiting(f"rows of '{name}' are locked by open transactions")
        return Step(cursor.moved(held_after=held[-1][0]))
