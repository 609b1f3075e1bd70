"""Writes a batch so that no event passes an unfinished one of its lane.

The batch goes out in waves. A wave holds each record once, and each lane once unless the sink is `ordered`.
A lane stops at its first failure while the others go on. Most batches are one wave. An effect is `serial`: it
makes one call at a time in each lane, so its wave may hold a record often, and no lane waits for another.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...schemas.events.event import Event, Unreadable
from ...sinks.base import APPLIED, NOT_ATTEMPTED, STALE, Failure, Outcome, Reject, Retry, Unavailable
from .steps import Later, ReadFences, Step, Write


@dataclass
class Written:
    stopped: list[Event] = field(default_factory=list)
    """The unfinished events of lanes that failed, in lane order."""
    failures: dict[bytes, Failure] = field(default_factory=dict)
    """By lane: why the first of those events failed."""
    waiting: list[Event] = field(default_factory=list)
    """What an outage left unwritten in the other lanes."""
    outage: Unavailable | None = None


@dataclass
class Window:
    """The most events in one write. It shrinks in an outage, and grows back as full writes succeed.

    Otherwise a backend that is only too slow for a whole batch would time out on the same one for ever.
    """

    size: int
    _successes: int = 0

    def note(self, events: int, answered: bool) -> None:
        if not answered:
            self.size, self._successes = max(1, events // 4), 0
        elif events == self.size:
            self._successes += 1
            if self._successes % 8 == 0:  # Not at once: finding the limit again costs a whole timeout.
                self.size *= 2


def write_in_order(
    events: list[Event], ordered: bool, coalesce: bool, window: Window, serial: bool = False
) -> Generator[Step, Any, Written]:
    written = Written()
    runs = _Runs()
    pending = runs.coalesce(events) if coalesce else events
    while pending and not written.outage:
        failures: dict[bytes, Failure] = {}
        wave, later = _next_wave(pending, ordered, serial, failures)
        unfinished, written.outage = yield from _write_wave(wave, failures, window)
        pending = []
        for event in unfinished + later:
            if event.lane in written.failures:
                written.stopped += runs.expand(event)
            elif (failure := failures.pop(event.lane, None)) is None:
                pending.append(event)
            elif halves := runs.split(event):
                # It stood for earlier versions, which may be fine. The lane stops at the first that is not.
                pending += halves
            else:
                written.failures[event.lane] = failure
                written.stopped.append(event)
    written.waiting = [each for event in pending for each in runs.expand(event)]
    return written


def spare_superseded(written: Written) -> Generator[Step, Any, None]:
    """Takes back the failures of events whose records are in the sink at a later version.

    An event can fail before it meets its fence. Were it parked when it comes again, the next version of its
    record would go ahead of the lane to heal what needs no healing.
    """
    firsts = {event.lane: event for event in reversed(written.stopped)}
    if not (heads := [event for event in firsts.values() if event.record]):
        return
    fences = yield ReadFences(heads)
    if isinstance(fences, Unavailable):
        written.outage, ended, freed = fences, set[int](), {event.lane for event in heads}
    elif isinstance(fences, Failure):
        return
    else:
        passed = [event for event, fence in zip(heads, fences, strict=True) if (fence or 0) > event.version]
        ended, freed = set(map(id, passed)), {event.lane for event in passed}
    written.waiting += [event for event in written.stopped if event.lane in freed and id(event) not in ended]
    written.stopped = [event for event in written.stopped if event.lane not in freed]
    for lane in freed:
        del written.failures[lane]


class _Runs:
    """Adjacent versions of one record in one lane. Writing the last of a run finishes all of it."""

    def __init__(self) -> None:
        self._before: dict[int, list[Event]] = {}  # by the id() of the last

    def coalesce(self, events: list[Event]) -> list[Event]:
        if len({event.record for event in events}) == len(events):
            return events
        kept: list[Event] = []
        latest: dict[bytes, int] = {}
        for event in events:
            index = latest.get(event.lane)
            if (
                index is not None
                and (last := kept[index]).record == event.record
                and last.version < event.version
                and type(last) is type(event) is Event
            ):
                before = self._before[id(event)] = self._before.pop(id(last), [])
                before.append(last)
                kept[index] = event
            else:
                latest[event.lane] = len(kept)
                kept.append(event)
        return kept

    def expand(self, event: Event) -> list[Event]:
        return [*self._before.pop(id(event), ()), event]

    def split(self, event: Event) -> list[Event]:
        """Make two runs of one, and return their last events; or nothing, if `event` stands alone."""
        run = self.expand(event)
        halves = [run[: len(run) // 2], run[len(run) // 2 :]] if len(run) > 1 else []
        self._before.update({id(half[-1]): half[:-1] for half in halves})
        return [half[-1] for half in halves]


def _next_wave(
    pending: list[Event], ordered: bool, serial: bool, failures: dict[bytes, Failure]
) -> tuple[list[Event], list[Event]]:
    """What can be written together, and the rest. An unreadable event fails when it is first in its lane."""
    if len({event.record for event in pending if type(event) is Event}) == len(pending) and (
        ordered or len({event.lane for event in pending}) == len(pending)
    ):
        return pending, []
    wave, later = [], []
    records: set[str] = set()
    entered: set[bytes] = set()
    closed = set() if ordered else entered
    for event in pending:
        lane = event.lane
        if lane in closed or (event.record in records and not serial) or type(event) is Unreadable:
            if type(event) is Unreadable and lane not in entered:
                failures[lane] = (Retry if event.transient else Reject)(event.reason, code=event.code)
            closed.add(lane)
            later.append(event)
        else:
            records.add(event.record)
            wave.append(event)
        entered.add(lane)
    return wave, later


def _write_wave(
    wave: list[Event], failures: dict[bytes, Failure], window: Window
) -> Generator[Step, Any, tuple[list[Event], Unavailable | None]]:
    """Returns the unfinished events, in lane order. `failures` gains the lanes whose first one failed."""
    unfinished: list[Event] = []
    blocked: set[bytes] = set()
    outage = None
    parts = [wave]
    while parts:
        part = parts.pop()
        if blocked:
            unfinished += [event for event in part if event.lane in blocked]
            part = [event for event in part if event.lane not in blocked]
        if outage or not part:
            unfinished += part
            continue
        if len(part) > window.size:
            parts.append(part[window.size :])
            part = part[: window.size]
        answer = yield Write(part)
        window.note(len(part), answered=not isinstance(answer, Unavailable))
        if isinstance(answer, Failure) and not isinstance(answer, Unavailable) and len(part) > 1:
            parts += [part[len(part) // 2 :], part[: len(part) // 2]]
            continue
        outcomes = [answer] * len(part) if isinstance(answer, Failure) else answer
        if len(outcomes) == len(part) == outcomes.count(APPLIED) + outcomes.count(STALE):
            continue
        for event, outcome in zip(part, _checked(outcomes, len(part)), strict=True):
            if event.lane not in blocked:
                if outcome is APPLIED or outcome is STALE:
                    continue
                if isinstance(outcome, Unavailable):
                    outage = (outage or outcome) if isinstance(outcome, Later) else outcome
                elif isinstance(outcome, Failure):
                    failures[event.lane] = outcome
                blocked.add(event.lane)
            unfinished.append(event)
    return unfinished, outage


def _checked(outcomes: Sequence[Any], count: int) -> list[Outcome]:
    """A missing outcome never means success. A sink that attempts nothing would make us spin."""
    if len(outcomes) != count:
        return [
            Retry(f"the sink gave {len(outcomes)} outcomes for {count} events", code="no_outcome")
        ] * count
    missing = Retry("the sink gave no outcome for this event", code="no_outcome")
    checked = [outcome if isinstance(outcome, Outcome) else missing for outcome in outcomes]
    return [missing] * count if checked.count(NOT_ATTEMPTED) == count else checked
