"""A user's handler, and what is known of it from one write to the next."""

import inspect
import threading
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any

from ...schemas.events.event import Event
from ..base import APPLIED, STALE, Failure, Outcome, Reject, Retry, Unavailable
from ..user_code import failure_of, is_async
from .calls import Call, Threads

#: Calls that were given up and still run. Each holds a thread or a task, so at this many the target pauses.
MAX_STUCK_CALLS = 64
MAX_SUSPECT_LANES = 100_000


class Handler:
    """It outlives its sinks, which the runtime replaces after an outage while a call may still be running."""

    def __init__(self, function: Callable[[Any], Any], name: str, batch: int, concurrency: int) -> None:
        self.name, self.batch, self.concurrency = name, batch, concurrency
        self.is_async = is_async(function)
        self.writing = threading.Lock()
        self.stuck: dict[Call, list[bytes]] = {}
        """With the lanes that each keeps to itself."""
        self.suspects: dict[bytes, None] = {}
        """Lanes that failed in company. Each is next tried alone, or they would fail together to the end."""
        self._function = function
        self._threads = Threads(f"handler {name}")

    def start(self, events: Sequence[Event], seconds: float, done: "SimpleQueue[Call]") -> Call:
        call = Call(partial(self._function, list(events) if self.batch else events[0]), seconds, done)
        if self.is_async:
            call.start_async()
        else:
            self._threads.start(call)
        return call

    def busy_lanes(self) -> set[bytes]:
        """Raises `Unavailable` if too many calls are stuck."""
        self.stuck = {call: lanes for call, lanes in self.stuck.items() if not call.ended}
        if len(self.stuck) >= MAX_STUCK_CALLS:
            raise Unavailable(
                f"{len(self.stuck)} calls of {self.name} have not returned; give its own requests a timeout, "
                "and restart this worker"
            )
        return {lane for lanes in self.stuck.values() for lane in lanes}

    def suspect(self, events: Sequence[Event]) -> None:
        if len(self.suspects) > MAX_SUSPECT_LANES:  # Most have gone to other workers, or were discarded.
            self.suspects.clear()
        self.suspects.update(dict.fromkeys(event.lane for event in events))

    def answer(self, call: Call, events: Sequence[Event]) -> Failure | list[Outcome]:
        """What a call that ended says of its events: one failure for them all, or an outcome for each."""
        result = call.result
        if call.error is not None:
            return failure_of(call.error, self.name, events)
        if isinstance(result, BaseException):
            return failure_of(result, self.name, events)
        if inspect.isgenerator(result) or inspect.isasyncgen(result) or inspect.iscoroutine(result):
            return [self._misuse(f"a {type(result).__name__} that was never run")] * len(events)
        if not self.batch:
            return [STALE if result is STALE else APPLIED]
        if result is None:
            return [APPLIED] * len(events)
        if not isinstance(result, list | tuple) or len(result) != len(events):
            return [self._misuse("neither None nor a list with an entry for each event")] * len(events)
        return [self._outcome(each, event) for each, event in zip(result, events, strict=True)]

    def timed_out(self, seconds: float) -> Retry:
        return Retry(
            f"{self.name} did not return within {seconds:g} s, which is half of the target's timeout",
            code="timeout",
        )

    def _outcome(self, entry: Any, event: Event) -> Outcome:
        if entry is None or entry is APPLIED or entry is STALE:
            return entry or APPLIED
        if isinstance(entry, BaseException):
            return failure_of(entry, self.name, [event])
        return self._misuse(f"a {type(entry).__name__} for this event, and not None or an exception")

    def _misuse(self, returned: str) -> Reject:
        return Reject(f"{self.name} returned {returned}", code="bad_handler")
