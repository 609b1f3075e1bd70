"""Brings the present state of records to one target, beside its live events and never through the topic.

    stage     lock the records as a live write would, read them, and take fresh versions
    deliver   wait until the target has applied or parked every earlier event, and only then write

A row is written from here if the sink has fences, which keep it from overwriting a later change. If its lane
is parked, or the write fails, it goes to the lane's owner through the ledger.

Without fences every row goes that way, and the order in the lane has to do their work. So the records are
locked again while they are handed over. One that was written meanwhile is left to its live event, and any
later event finds the row already in its lane.
"""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from ...outbox.install import type_keys
from ...schemas.errors import MissingVariable, describe
from ...schemas.event import Event
from ...sinks.effect import Effect
from ...sinks.registry import MissingPackage, sink_factory
from ...sinks.shaping import backend_of, has_fences
from ..background import StillRunning
from ..policies import policy_for
from ..rules.steps import Write
from ..rules.waves import Window, Written, write_in_order
from ..writer import Writer
from .handover import HandOver
from .kind import Context
from .passage import Passage, Ticket
from .restating import Chunk, lock_unchanged, restate
from .store import IDLE_IN_STEP_SECONDS
from .tables import Key, Table

#: Live writes queue behind each of ours in the backend, and Redis serves nobody else meanwhile.
WRITE_EVENTS = 200
FIRST_PAUSE, MAX_PAUSE = 0.01, 0.25


@dataclass
class Delivered:
    counts: Counter[str] = field(default_factory=Counter)
    """Rows `written` from here, `handed_over` to the owners, and `superseded` by a live event."""
    busy: list[Key] = field(default_factory=list)
    """Locked by the application, or past the chunk's size in bytes. Send them again."""


class Courier:
    """Its methods wait through `Context.attend`. After an error of a server, close it and make another."""

    def __init__(self, context: Context, target: str, once: bool = False) -> None:
        """With `once`, the owners get each record once however often it is sent, until `forget`."""
        self._context, self.target, config = context, target, context.config
        self._once = context.uid if once else None
        self._writer: Writer | None = None
        self.fenced = self.effect = False
        settings = config.target(target)
        with ExitStack() as opened:
            self._ledger = opened.enter_context(closing(HandOver(config, target)))
            self._passage = opened.enter_context(closing(Passage(config, target)))
            self._lookout = opened.enter_context(ThreadPoolExecutor(1, "lookout"))
            # A process that lacks the sink's secrets or its client can still hand rows to one that has them.
            with suppress(MissingVariable, MissingPackage):
                make_sink = sink_factory(config, target, type_keys(config))
                sink = make_sink()
                backend = backend_of(sink)
                self.effect = isinstance(backend, Effect)
                self.fenced = has_fences(sink) and not self.effect
                if self.fenced and not backend.embedded:
                    self._policy = policy_for(target, settings, sink)
                    self._writer = opened.enter_context(closing(Writer(target, make_sink, settings.timeout)))
            self._opened = opened.pop_all()
        self._most = min(WRITE_EVENTS, settings.batch_size)
        self._window = Window(self._most)
        self._handed: list[Event] = []
        self._finishing_at: datetime | None = None
        self.offsets = self._passage.offsets

    def close(self) -> None:
        self._opened.close()

    def send(self, table: Table, keys: Sequence[Mapping[str, Any]]) -> Delivered:
        """Stage and deliver at most 4,096 records. Each key has the key's fields and the tenant's."""
        return self.deliver(self.stage(table, keys))

    def stage(self, table: Table, keys: Sequence[Mapping[str, Any]]) -> Chunk:
        """Chunks may be staged ahead. Deliver them in that order."""
        chunk = restate(self._context, table, keys, stamped=not self.fenced)
        self._passage.tickets.append(chunk.ticket)
        return chunk

    def deliver(self, chunk: Chunk) -> Delivered:
        if chunk.events:
            self._wait_for(chunk.ticket)
        delivered = Delivered(busy=list(chunk.busy))
        events = self._ledger.placed(chunk.events)
        parked = self._ledger.parked(events) if self._writer else set()
        # The later tickets move on meanwhile.
        looking = self._lookout.submit(self._passage.look) if self._passage.tickets else None
        try:
            self._route(events, parked, delivered, None if self.fenced else chunk)
        finally:
            wait([looking] if looking else [])
        if looking:
            looking.result()
        return delivered

    def replay(self, events: Sequence[Event], ticket: Ticket) -> Delivered:
        """Send events from the topic again, under their own versions, once the target is past `ticket`."""
        self._passage.tickets.append(ticket)
        self._wait_for(ticket)
        # In this order: an event that is discarded in between is then left to the ledger, which knows.
        parked, discarded, delivered = self._ledger.parked(events), self._ledger.given_up(events), Delivered()
        self._route([event for event in events if event.version not in discarded], parked, delivered, None)
        return delivered

    def forget(self) -> None:
        """The steps that delivered so far are committed."""
        if self._once:
            self._ledger.forget(self._once, self._handed)
        self._handed = []

    def finish(self) -> int:
        """Wait until the owners have tried what they were given. Returns how many rows remain parked."""
        since = self._finishing_at = self._finishing_at or self._ledger.now()
        waiting = f"the workers of '{self.target}' have yet to write the rows that they were given"
        self._until(lambda: waiting if self._ledger.untried(since) else None)
        self._finishing_at = None  # A repair hands over more, and finishes again.
        if self._once:
            self._ledger.forget(self._once, None)
        return self._ledger.still_held()

    def _wait_for(self, ticket: Ticket) -> None:
        def obstacle() -> str | None:
            obstacles = [] if ticket.passed else self._passage.look()
            return None if ticket.passed else " ".join(filter(None, obstacles[0][:2]))

        self._until(obstacle)
        self._until(self._ledger.hold)

    def _until(self, obstacle: Callable[[], str | None]) -> None:
        pause = FIRST_PAUSE
        while reason := obstacle():
            self._context.attend(reason)
            time.sleep(pause)
            pause = min(pause * 1.5, MAX_PAUSE)

    def _route(
        self, events: Sequence[Event], parked: set[bytes], delivered: Delivered, unfenced: Chunk | None
    ) -> None:
        if self._writer is None:
            return self._hand_over(events, delivered, unfenced)
        held: list[Event] = []
        for start in range(0, len(events), self._most):
            batch = list(events[start : start + self._most])
            if parked:
                held += [event for event in batch if event.lane in parked]
                batch = [event for event in batch if event.lane not in parked]
            stopped = self._write(self._writer, batch)
            parked.update(event.lane for event in stopped)
            held += stopped
        delivered.counts["written"] += len(events) - len(held)
        return self._hand_over(held, delivered, None)

    def _write(self, writer: Writer, events: list[Event]) -> list[Event]:
        """Returns the events of lanes that failed. Their owners try them again, and count the attempts."""
        stopped: list[Event] = []

        def attempt() -> str | None:
            nonlocal events
            written = self._write_once(writer, events)
            stopped.extend(written.stopped)
            events = written.waiting
            return f"'{self.target}' is unavailable: {describe(written.outage or '')}" if events else None

        self._until(attempt)
        return stopped

    def _write_once(self, writer: Writer, events: list[Event]) -> Written:
        steps = write_in_order(events, self._policy.ordered, self._policy.coalesce, self._window)
        answer = None
        while True:
            try:
                step = steps.send(answer)
            except StopIteration as end:
                written: Written = end.value
                return written
            assert isinstance(step, Write)
            self._context.attend(None)
            writer.submit(step)
            answer = None
            while answer is None:
                with suppress(StillRunning):
                    answer = writer.result(MAX_PAUSE)

    def _hand_over(self, events: Sequence[Event], delivered: Delivered, unfenced: Chunk | None) -> None:
        def attempt() -> str | None:
            nonlocal events
            if isinstance(page := self._ledger.page(events), str):
                return page
            given, busy = page, list[Key]()
            if unfenced is None:
                refusal = self._ledger.put(page, self._once)
            else:
                # If we freeze, the source frees the locks. The ledger must then refuse our rows.
                deadline = self._ledger.now() + timedelta(seconds=IDLE_IN_STEP_SECONDS - 1)
                with self._context.source.transaction():
                    given, busy = lock_unchanged(self._context, unfenced, page)
                    refusal = self._ledger.put(given, self._once, deadline)
            if refusal is None:
                events = events[len(page) :]
                self._handed += given if self._once else ()
                delivered.busy += busy
                delivered.counts.update(handed_over=len(given), superseded=len(page) - len(given) - len(busy))
            return refusal

        while events:
            self._context.attend(None)
            self._until(attempt)
