"""Writes drifted records again. One counts as repaired only once it has been read back as equal."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ....schemas.events.event import Event
from ...doubts.store import ledger_time
from ...origins.base import Chunk, Origin
from ...origins.tables import Key
from .compare import BUSY_SECONDS, MAX_PAUSE, ROUNDS, Comparer, Drift
from .copy import Copy
from .coverage import Coverage
from .delivery import Delivery


@dataclass
class Rewritten:
    repaired: int = 0
    unrepaired: int = 0
    """They still differ, and nothing is on its way."""
    busy: list[Key] = field(default_factory=list)


class Rewriter:
    def __init__(self, copy: Copy, comparer: Comparer, delivery: Delivery, coverage: Coverage) -> None:
        self._copy, self._comparer, self._delivery, self._coverage = copy, comparer, delivery, coverage

    def rewrite(self, origin: Origin, drift: Sequence[Drift], deletes: bool) -> Rewritten:
        """Without `deletes`, a row that has gone meanwhile is left to whatever took it."""
        rewritten = Rewritten()
        for _ in range(ROUNDS):
            if not drift:
                break
            if not origin.complete:
                self.reopen(origin, drift)
            rewritten.busy += self.send(origin, [each.event for each in drift], deletes)
            events = [each.event for each in drift if not each.parked and each.key not in rewritten.busy]
            verdict = self._comparer.compare(origin, self._fresh(origin, events, self._copy.fenced))
            rewritten.repaired += len(verdict.equal)
            drift = [
                each for each in verdict.drift if deletes or not (origin.complete and each.event.deleted)
            ]
        rewritten.unrepaired = len(drift)
        return rewritten

    def reopen(self, origin: Origin, drift: Sequence[Drift]) -> None:
        """A topic has no new version to give, so the fence must let the old one through."""
        events, page = [each.event for each in drift if each.fence == each.event.version], self._comparer.page
        if events:
            since = ledger_time(self._coverage.ledger)
            self._delivery.wait_for(origin.end())  # An operator may have paused the target.
            self._coverage.release_marks(self._copy.sink, {event.record for event in events}, since)
        for start in range(0, len(events), page):
            self._copy.reader.reopen(events[start : start + page])

    def send(self, origin: Origin, events: Sequence[Event], deletes: bool) -> list[Key]:
        """Their records as they are now. Returns those that stayed locked."""
        delivery, waited, handed = self._delivery, 0.0, 0
        chunk = self._fresh(origin, events, delivery.fenced)
        while chunk.events or chunk.busy:
            if origin.complete and not deletes:
                chunk = replace(chunk, events=[event for event in chunk.events if not event.deleted])
            delivered = delivery.deliver(origin, delivery.stage(chunk))
            handed += delivered.counts["handed_over"]
            if delivered.busy and len(delivered.busy) == len(chunk.events) + len(chunk.busy):
                time.sleep(MAX_PAUSE)
                waited += MAX_PAUSE
            if not delivered.busy or waited >= BUSY_SECONDS:
                if handed:
                    delivery.finish()
                return delivered.busy
            chunk = origin.reread(delivered.busy, stamped=not delivery.fenced)
        return []

    def _fresh(self, origin: Origin, events: Sequence[Event], fenced: bool) -> Chunk:
        if events and origin.complete:
            return origin.reread([origin.key_of(event) for event in events], stamped=not fenced)
        return Chunk(origin.end(), list(events))
