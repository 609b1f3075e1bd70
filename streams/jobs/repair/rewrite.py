"""Writes drifted records again. One counts as repaired only once it has been read back as equal."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ....schemas.events.event import Event
from ...doubts.store import ledger_time
from ...origins.base import Chunk, Origin
from ...origins.tables import Key
from .compare import BUSY_SECONDS, ROUNDS, Drift
from .context import Repair


@dataclass
class Rewritten:
    repaired: int = 0
    unrepaired: int = 0
    """They still differ, and nothing is on its way."""
    busy: list[Key] = field(default_factory=list)


def rewrite(repair: Repair, origin: Origin, drift: Sequence[Drift], deletes: bool) -> Rewritten:
    """Without `deletes`, a row that has gone meanwhile is left to whatever took it."""
    rewritten = Rewritten()
    for _ in range(ROUNDS):
        if not drift:
            break
        if not origin.complete:
            reopen(repair, origin, drift)
        rewritten.busy += send(repair, origin, [each.event for each in drift], deletes)
        events = [each.event for each in drift if not each.parked and each.key not in rewritten.busy]
        verdict = repair.comparer.compare(origin, _fresh(origin, events))
        rewritten.repaired += len(verdict.equal)
        drift = [each for each in verdict.drift if deletes or not (origin.complete and each.event.deleted)]
    rewritten.unrepaired = len(drift)
    return rewritten


def reopen(repair: Repair, origin: Origin, drift: Sequence[Drift]) -> None:
    """A topic has no new version to give, so the fence must let the old one through."""
    events, page = [each.event for each in drift if each.fence == each.event.version], repair.comparer.page
    if events:
        since = ledger_time(repair.ledger)
        repair.delivery.wait_for(repair.barrier.add(origin.end()))  # An operator may have paused the target.
        repair.coverage.release_marks(repair.copy.sink, {event.record for event in events}, since)
    for start in range(0, len(events), page):
        repair.copy.reader.reopen(events[start : start + page])


def send(repair: Repair, origin: Origin, events: Sequence[Event], deletes: bool) -> list[Key]:
    """Their records as they are now. Returns those that stayed locked."""
    counts = Counter[str]()

    def treat(chunk: Chunk) -> list[Key]:
        if origin.complete and not deletes:
            chunk = replace(chunk, events=[event for event in chunk.events if not event.deleted])
        repair.barrier.add(chunk.end)
        delivered = repair.delivery.deliver(origin, chunk)
        counts.update(delivered.counts)
        return delivered.busy

    busy = origin.work_through(_fresh(origin, events), treat, BUSY_SECONDS) if events else []
    if counts["handed_over"]:
        repair.delivery.finish()
    return busy


def _fresh(origin: Origin, events: Sequence[Event]) -> Chunk:
    if events and origin.complete:
        return origin.reread([origin.key_of(event) for event in events])
    return Chunk(origin.end(), list(events))
