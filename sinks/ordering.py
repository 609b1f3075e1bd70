"""For sinks that take several events of one lane, and so must stop a lane at its first failure."""

from collections.abc import Callable, Mapping, Sequence

from ..schemas.events.event import Event
from .base import NOT_ATTEMPTED, Failure, Outcome


def write_around(
    events: Sequence[Event],
    refused: Mapping[int, Failure],
    write: Callable[[Sequence[Event]], Sequence[Outcome]],
) -> list[Outcome]:
    """Write a batch without the events at the `refused` positions and those behind them in their lanes."""
    blocked: set[bytes] = set()
    rest: dict[int, Event] = {}
    for index, event in enumerate(events):
        if index in refused:
            blocked.add(event.lane)
        elif event.lane not in blocked:
            rest[index] = event
    found = {**refused, **dict(zip(rest, write(list(rest.values())) if rest else [], strict=True))}

    # The write may have failed ahead of a refused event, and only a lane's first failure counts.
    stopped: set[bytes] = set()
    outcomes: list[Outcome] = []
    for index, event in enumerate(events):
        outcome = NOT_ATTEMPTED if event.lane in stopped else found[index]
        if isinstance(outcome, Failure):
            stopped.add(event.lane)
        outcomes.append(outcome)
    return outcomes
