"""One write to a handler: many lanes in flight, and each lane's events one after another.

The write must answer within the target's timeout, or the runtime would take it for an outage and repeat all
of it. So calls begin only in the first quarter of that time, and each may take a half; the last quarter is
a transform's. What has not begun is NOT_ATTEMPTED, and comes again at once in the next write.

The clock is watched from the writing thread, since a handler can block its own thread or the event loop.
"""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from ...schemas.events.event import Event
from ..base import NOT_ATTEMPTED, Failure, Outcome, Retry, Unavailable, Uncertain
from .calls import Call
from .handler import MAX_STUCK_CALLS, Handler

STARTING_SHARE, CALL_SHARE = 0.25, 0.5
#: Seconds for an async call to clean up after it is cancelled.
CANCEL_SECONDS = 0.5


class _Flight(NamedTuple):
    indexes: list[int]
    deadline: float


class Dispatch:
    def __init__(self, handler: Handler, events: Sequence[Event], timeout: float) -> None:
        self._handler, self._events = handler, events
        self._seconds = timeout * CALL_SHARE
        self._closes_at = time.monotonic() + timeout * STARTING_SHARE
        self._outcomes: list[Outcome] = [NOT_ATTEMPTED] * len(events)
        self._next: dict[int, int] = {}  # The event that follows another in its lane.
        self._ready: deque[int] = deque()
        self._halves: deque[tuple[list[int], Failure]] = deque()  # Of batches that failed, and why they did.
        self._flights: dict[Call, _Flight] = {}  # The first has the nearest deadline.
        self._done: SimpleQueue[Call] = SimpleQueue()
        self._outage = False

    def run(self) -> list[Outcome]:
        self._queue_lanes()
        try:
            self._supervise()
        finally:  # Should a thread fail to start, the calls in flight still keep their lanes.
            for call in list(self._flights):
                self._give_up(call)
        for indexes, failure in () if self._outage else self._halves:
            # The time ran out before the culprit was found. To begin again could go on for ever.
            self._blame(indexes, Retry(str(failure), code=failure.code))
        return self._outcomes

    def _supervise(self) -> None:
        self._start_calls()  # Whatever the time: every write makes progress.
        while self._flights:
            oldest, flight = next(iter(self._flights.items()))
            try:
                call = self._done.get(timeout=max(0, flight.deadline - time.monotonic()))
            except Empty:
                self._give_up(oldest)
            else:
                self._finish(call)
            if time.monotonic() < self._closes_at and not self._outage:
                self._start_calls()

    def _queue_lanes(self) -> None:
        busy, last = self._handler.busy_lanes(), dict[bytes, int]()
        for index, event in enumerate(self._events):
            if event.lane in last:
                self._next[last[event.lane]] = index
            elif event.lane in busy:
                name = self._handler.name
                self._outcomes[index] = Retry(
                    f"a call of {name} that timed out in this lane is still running", code="timeout"
                )
            else:
                self._ready.append(index)
            last[event.lane] = index

    def _start_calls(self) -> None:
        handler = self._handler
        if len(handler.stuck) >= MAX_STUCK_CALLS:
            return
        grace = CANCEL_SECONDS if handler.is_async else 0
        while (self._halves or self._ready) and len(self._flights) < handler.concurrency:
            indexes = self._halves.popleft()[0] if self._halves else self._gather()
            call = handler.start(self._at(indexes), self._seconds, self._done)
            self._flights[call] = _Flight(indexes, time.monotonic() + self._seconds + grace)

    def _gather(self) -> list[int]:
        """The events of the next call. They are of different lanes, so no failure can break an order."""
        suspects, indexes = self._handler.suspects, [self._ready.popleft()]
        if suspects:
            with suppress(KeyError):
                del suspects[self._events[indexes[0]].lane]
                return indexes
        while self._ready and len(indexes) < self._handler.batch:
            if self._events[self._ready[0]].lane in suspects:
                break
            indexes.append(self._ready.popleft())
        return indexes

    def _finish(self, call: Call) -> None:
        if (flight := self._flights.pop(call, None)) is None:  # It was given up.
            return
        indexes = flight.indexes
        if call.cancelled and not isinstance(call.error, Failure):
            self._blame(indexes, self._handler.timed_out(self._seconds))
            return
        answer = self._handler.answer(call, self._at(indexes))
        if isinstance(answer, Failure):
            if (half := len(indexes) // 2) and not isinstance(answer, Unavailable | Uncertain):
                self._halves += [(indexes[:half], answer), (indexes[half:], answer)]
                return
            answer = [answer] * len(indexes)
        for index, outcome in zip(indexes, answer, strict=True):
            self._outcomes[index] = outcome
            if isinstance(outcome, Unavailable):
                self._outage = True
            elif not isinstance(outcome, Failure) and index in self._next:
                self._ready.append(self._next[index])

    def _give_up(self, call: Call) -> None:
        handler, indexes = self._handler, self._flights.pop(call).indexes
        if call.withdraw():
            handler.stuck[call] = []  # It holds its events until it is run and found withdrawn.
            self._outage = True
            cause = "an async handler blocks the event loop" if handler.is_async else "the process is starved"
            for index in indexes:
                self._outcomes[index] = Unavailable(f"a call of {handler.name} could not begin: {cause}")
        else:
            handler.stuck[call] = [event.lane for event in self._at(indexes)]
            self._blame(indexes, handler.timed_out(self._seconds))

    def _blame(self, indexes: list[int], failure: Retry) -> None:
        if self._handler.batch:
            self._handler.suspect(self._at(indexes))
        for index in indexes:
            self._outcomes[index] = failure

    def _at(self, indexes: list[int]) -> list[Event]:
        return [self._events[index] for index in indexes]
