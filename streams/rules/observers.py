"""Where metrics and tracing learn what the lane agents of this process do. Without them it costs nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from ...schemas.events.event import Event
from ...sinks.base import Failure, Outcome, Reject, Retry, Status, Unavailable, Uncertain
from .steps import Later


class Wrote(NamedTuple):
    target: str
    events: Sequence[Event]
    answer: Sequence[Outcome] | Failure
    began_ns: int
    """Since 1970."""
    seconds: float

    @property
    def outcomes(self) -> Sequence[Outcome]:
        """Empty for a batch that failed whole through some event's fault: its halves will tell which."""
        if not isinstance(self.answer, Failure):
            return self.answer
        certain = len(self.events) == 1 or isinstance(self.answer, Unavailable)
        return [self.answer] * len(self.events) if certain else []


def word_for(outcome: Outcome) -> str | None:
    """None if the event was left for later."""
    match outcome:
        case Status.APPLIED | Status.STALE:
            return str(outcome.value)
        case Uncertain():
            return "uncertain"
        case Reject():
            return "rejected"
        case Retry():
            return "retried"
        case Unavailable() if not isinstance(outcome, Later):
            return "unavailable"
    return None


class Observer:
    """Any thread may call it."""

    def wrote(self, write: Wrote) -> None: ...

    def parked(self, target: str, events: int) -> None: ...

    def close(self) -> None: ...


OBSERVERS: list[Observer] = []
