"""The stage that takes each stored key to the origins. Where it is guarded, a first pass only counts."""

import time
from collections import Counter

from ...doubts import store as doubts
from ...origins.base import Origin, Wanted
from ..kind import Step
from .compare import MAX_PAUSE, Verdict
from .listing import Listing
from .position import Position
from .removals import read_decisions
from .tools import Tools

#: What a listing adds up, and so must forget when it begins again.
_LISTED = ("removable", "kept", "departed", "unproven", "many", "unrepaired", "drift")
#: After these a copy lacks records, and has none that it should not.
_LACKING = {doubts.NEW, doubts.BACKEND, "earlier_rows"}


class Orphans:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._listing: Listing | None = None

    def step(self, cursor: Position, limit: int) -> Step[Position]:
        tools = self._tools
        if self._listing is None:
            self._listing = Listing(
                tools.context, tools.target, tools.copy.reader, tools.comparer.page, tools.sample
            )
            lost = _LISTED if cursor.removing else (*_LISTED, "stored")
            tallies = {
                name: {k: n for k, n in it.items() if k not in lost} for name, it in cursor.tallies.items()
            }
            fresh = cursor.moved(taken=0, again={}, tallies=tallies)
            return Step(fresh, -cursor.taken, {name: -n for name, n in cursor.again.items()})
        origins = [each for each in tools.origins if each.complete and each.types[0] not in cursor.skipped]
        strays = self._listing.next(origins, limit)
        counts = Counter(foreign=strays.foreign)
        for origin, keys in zip(origins, strays.keys, strict=True):
            name = origin.types[0]
            cursor = cursor.plus(name, {} if cursor.removing else {"stored": strays.stored[name]})
            while keys:
                verdict = tools.comparer.compare(origin, origin.reread(keys, stamped=not tools.copy.fenced))
                del verdict.counts["equal"]  # It was deleted since the listing.
                cursor, found = self._remove(origin, cursor, verdict)
                counts += verdict.counts + found
                counts["in_flight"] += 0 if cursor.covering else len(verdict.busy)
                if keys := verdict.busy if cursor.covering else []:
                    tools.context.attend(f"{len(keys)} row(s) of '{name}' are locked by open transactions")
        again = Counter(cursor.again) + counts - Counter(orphaned=counts["repaired"])
        del again["repaired"]
        if not tools.compares:
            counts, again = Counter(removed=counts["repaired"]), Counter()
        cursor = cursor.moved(taken=cursor.taken + strays.size, again=dict(again))
        return Step(cursor if strays.size == limit else self._after_listing(cursor), strays.size, counts)

    def close(self) -> None:
        if self._listing:
            self._listing.close()
            self._listing = None

    def _remove(self, origin: Origin, cursor: Position, verdict: Verdict) -> tuple[Position, Counter[str]]:
        tools = self._tools
        assert self._listing
        name, tally = origin.types[0], cursor.tally(origin.types[0])
        orphans = self._listing.new(origin, verdict.drift + (verdict.parked if cursor.covering else []))
        fates = tools.sort(origin, name, orphans)
        found = [each for fate in ("removable", "departed", "unproven") for each in fates.get(fate, ())]
        counts, added = tools.count(found, fates), Counter({fate: len(each) for fate, each in fates.items()})
        added["drift"], removable = len(found), fates.get("removable", [])
        total = tally.get("removed", 0) + len(removable)
        if name in cursor.removing and (not tools.guarded or tools.is_safe(total, tally.get("stored", 0))):
            added["removed"] = added.pop("removable", 0)
            while removable:
                rewritten = tools.rewriter.rewrite(origin, removable, deletes=True)
                counts["repaired"] += rewritten.repaired
                added["unrepaired"] += rewritten.unrepaired
                if removable := [
                    each for each in removable if each.key in rewritten.busy and cursor.covering
                ]:
                    tools.context.attend(
                        f"{len(removable)} row(s) of '{name}' are locked by open transactions"
                    )
                    time.sleep(MAX_PAUSE)
        return cursor.plus(name, added), counts

    def _after_listing(self, cursor: Position) -> Position:
        tools = self._tools
        self.close()
        if tools.guarded and cursor.covering and not cursor.removing:
            counted = {
                name: (it.get("removable", 0), it.get("stored", 0)) for name, it in cursor.tallies.items()
            }
            if safe := tuple(name for name, it in counted.items() if it[0] and tools.is_safe(*it)):
                return cursor.moved(removing=safe)
        rewriting = []
        for origin in tools.origins if tools.compares and tools.unasked and not tools.copy.expires else ():
            name, ledger = origin.types[0], tools.coverage.ledger
            causes = {doubt.cause for doubt in tools.coverage.doubts(name)}
            if origin.complete and name not in cursor.skipped and causes and causes <= _LACKING:
                nearly_empty = 4 * cursor.tally(name).get("stored", 0) <= origin.estimate(Wanted(tools.scope))
                if (
                    nearly_empty
                    and not read_decisions(ledger, tools.config.name, tools.target, name).kept_below
                ):
                    rewriting.append(name)
        return cursor.next_stage().moved(rewriting=tuple(rewriting))
