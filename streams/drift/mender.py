"""Writes drifted records again. One counts as repaired only once it has been read back as equal."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ...schemas.event import Event
from ..jobs.courier import Courier
from ..origins.base import Chunk, Origin
from ..origins.tables import Key
from .copy import Copy
from .judge import BUSY_SECONDS, MAX_PAUSE, ROUNDS, Drift, Judge


@dataclass
class Mended:
    repaired: int = 0
    unrepaired: int = 0
    """They still differ, and nothing is on its way."""
    busy: list[Key] = field(default_factory=list)


class Mender:
    def __init__(self, copy: Copy, judge: Judge, courier: Courier) -> None:
        self._copy, self._judge, self._courier = copy, judge, courier

    def mend(self, origin: Origin, drift: Sequence[Drift], deletes: bool) -> Mended:
        """Without `deletes`, a row that has gone meanwhile is left to whatever took it."""
        mended = Mended()
        for _ in range(ROUNDS):
            if not drift:
                break
            if not origin.complete:
                self.reopen(origin, drift)
            mended.busy += self.send(origin, [each.event for each in drift], deletes)
            events = [each.event for each in drift if not each.parked and each.key not in mended.busy]
            verdict = self._judge.judge(origin, self._fresh(origin, events, self._copy.fenced))
            mended.repaired += len(verdict.equal)
            drift = [
                each for each in verdict.drift if deletes or not (origin.complete and each.event.deleted)
            ]
        mended.unrepaired = len(drift)
        return mended

    def reopen(self, origin: Origin, drift: Sequence[Drift]) -> None:
        """A topic has no new version to give, so the fence must let the old one through."""
        events, page = [each.event for each in drift if each.fence == each.event.version], self._judge.page
        if events:
            self._courier.wait_for(origin.end())  # An operator may have paused the target.
        for start in range(0, len(events), page):
            self._copy.reader.reopen(events[start : start + page])

    def send(self, origin: Origin, events: Sequence[Event], deletes: bool) -> list[Key]:
        """Their records as they are now. Returns those that stayed locked."""
        courier, waited, handed = self._courier, 0.0, 0
        chunk = self._fresh(origin, events, courier.fenced)
        while chunk.events or chunk.busy:
            if origin.complete and not deletes:
                chunk = replace(chunk, events=[event for event in chunk.events if not event.deleted])
            delivered = courier.deliver(origin, courier.stage(chunk))
            handed += delivered.counts["handed_over"]
            if delivered.busy and len(delivered.busy) == len(chunk.events) + len(chunk.busy):
                time.sleep(MAX_PAUSE)
                waited += MAX_PAUSE
            if not delivered.busy or waited >= BUSY_SECONDS:
                if handed:
                    courier.finish()
                return delivered.busy
            chunk = origin.reread(delivered.busy, stamped=not courier.fenced)
        return []

    def _fresh(self, origin: Origin, events: Sequence[Event], fenced: bool) -> Chunk:
        if events and origin.complete:
            return origin.reread([origin.key_of(event) for event in events], stamped=not fenced)
        return Chunk(origin.end(), list(events))
