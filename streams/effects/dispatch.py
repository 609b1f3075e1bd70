"""One write to an effect: many lanes in flight, and each lane's calls one after another.

A write is a slice of time, so that reports, requeues and rebalances never wait for a slow API. What it does
not reach comes back as `Later`. A call that outlasts it goes on, while its lane waits in the ledger, and the
write that next meets its event takes its outcome.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence

from ...schemas.events.event import Event
from ...sinks.base import NOT_ATTEMPTED, Failure, Outcome, Unavailable
from ..rules.steps import Claim, Later, Wait
from .caller import Caller

#: For how long a write begins calls, and how much longer it waits for them. Both are at most timeout / 4.
STARTING_SECONDS, LINGER_SECONDS = 2.5, 1.0
LOOK_AGAIN_SECONDS = 0.25
_TICK = 0.1
Flight = asyncio.Task[Outcome | None]
Stragglers = dict[tuple[str, int], tuple[Flight, int]]
"""Calls that outlasted their write, by record and version, each with the epoch under which it began."""


class Dispatch:
    def __init__(
        self, caller: Caller, stragglers: Stragglers, claims: Sequence[Claim], events: Sequence[Event]
    ) -> None:
        self._caller, self._stragglers, self._events = caller, stragglers, events
        self._claims: Mapping[int, Claim] = {claim.partition: claim for claim in claims}
        self._outcomes: list[Outcome] = [NOT_ATTEMPTED] * len(events)
        self._next: dict[int, int] = {}  # The event that follows another in its lane.
        self._ready: deque[int] = deque()
        self._flights: dict[Flight, int] = {}
        self._landed: list[Flight] = []
        self._outage: Unavailable | None = None
        self._alarm_at = 0.0
        last: dict[bytes, int] = {}
        for index, event in enumerate(events):
            if event.lane in last:
                self._next[last[event.lane]] = index
            else:
                self._ready.append(index)
            last[event.lane] = index

    async def run(self, timeout: float) -> list[Outcome]:
        caller = self._caller
        closes_at = time.monotonic() + min(STARTING_SECONDS, timeout / 4)
        while (self._ready or self._flights) and time.monotonic() < closes_at:
            self._outage = self._outage or caller.pace.outage(time.monotonic())
            if self._outage or caller.stopping():
                break
            while self._ready and caller.has_room and time.monotonic() >= caller.ready_at:
                self._start(self._ready.popleft())
            paced = self._ready and caller.has_room
            await self._collect(min(closes_at, caller.ready_at) if paced else closes_at)
        had_room = caller.has_room and time.monotonic() >= caller.ready_at
        ends_at = time.monotonic() + min(LINGER_SECONDS, timeout / 4)
        while self._flights and time.monotonic() < ends_at:
            await self._collect(ends_at)
        self._leave_the_rest(step_aside=had_room and not self._outage and not caller.stopping())
        return self._outcomes

    def _start(self, index: int) -> None:
        event = self._events[index]
        claim = self._claims[event.partition]
        flight, epoch = self._stragglers.get((event.record, event.version), (None, None))
        if flight is not None:
            if not flight.done():
                self._outcomes[index] = _under_way()
                return
            del self._stragglers[event.record, event.version]
        # Under another epoch its outcome may be old news: a second owner or an operator may have acted since.
        if flight is None or epoch != claim.epoch:
            flight = self._caller.start(event, claim)
        self._flights[flight] = index
        flight.add_done_callback(self._land)

    def _land(self, flight: Flight) -> None:
        self._landed.append(flight)
        self._caller.changed.set()

    async def _collect(self, until: float) -> None:
        if not self._landed and (self._ready or self._flights):
            changed = self._caller.changed
            changed.clear()
            now = time.monotonic()
            # One timer serves many waits: waking early does no harm.
            if not now + 0.001 < self._alarm_at <= until:
                self._alarm_at = min(until, now + _TICK)
                asyncio.get_running_loop().call_later(self._alarm_at - now, changed.set)
            await changed.wait()
        landed, self._landed = self._landed, []
        for flight in landed:
            index, outcome = self._flights.pop(flight), flight.result()
            if outcome is None or isinstance(outcome, Later):
                self._ready.appendleft(index)
                continue
            self._outcomes[index] = outcome
            if isinstance(outcome, Unavailable):
                self._outage = outcome
            elif not isinstance(outcome, Failure) and index in self._next:
                self._ready.append(self._next[index])

    def _leave_the_rest(self, step_aside: bool) -> None:
        """A long lane moves to the ledger if it alone is left, or the batches behind it would wait for it."""
        for flight, index in self._flights.items():
            event = self._events[index]
            self._stragglers[event.record, event.version] = flight, self._claims[event.partition].epoch
            self._outcomes[index] = _under_way()
        untried = [e.lane for e, it in zip(self._events, self._outcomes, strict=True) if it is NOT_ATTEMPTED]
        left, lengths = Counter(untried), Counter(event.lane for event in self._events)
        for index in self._ready:
            lane = self._events[index].lane
            if step_aside and 2 * left[lane] > lengths[lane] > left[lane]:
                self._outcomes[index] = Wait("its lane is long, and takes turns with others", code="busy")
            else:
                self._outcomes[index] = self._outage or Later()


def _under_way() -> Wait:
    return Wait("its call is still under way", code="busy", seconds=LOOK_AGAIN_SECONDS)
