"""Takes the steps of the life cycle on an event loop, within the target's concurrency and pace."""

import asyncio
import itertools
import math
import secrets
import time
from collections.abc import Callable
from typing import Any

import structlog

from ...schemas.events.event import Event
from ...sinks.base import Failure, Outcome, Uncertain
from ..rules.steps import Claim, Later
from .checkpoints import GroupCommit
from .lifecycle import Lifecycle
from .pace import Pace
from .steps import SEND_WITHIN, Begin, Find, Finish, Send

#: How far ahead of the rate limit a checkpoint is opened.
LEAD_SECONDS = 0.05
log = structlog.get_logger()


class Caller:
    def __init__(
        self, target: str, lifecycle: Lifecycle, ledger: GroupCommit, stopping: Callable[[], bool]
    ) -> None:
        options = lifecycle.effect.options
        self._target, self._lifecycle, self._ledger = target, lifecycle, ledger
        self.pace, self.stopping = Pace(options.rate_limit), stopping
        self._slots = asyncio.Semaphore(options.concurrency)
        # Checkpoints are committed ahead, so that no slot idles. A crash makes those uncertain too.
        self._most_open = 2 * options.concurrency - 1
        self._most_preparing = math.ceil((options.rate_limit or 1e9) * LEAD_SECONDS)
        self._most = self._most_open + options.concurrency  # The rest wait for their results to be stored.
        self._preparing = self._calling = self._running = 0
        self._tokens = itertools.count(secrets.randbits(127))  # One draw, as each is a system call.
        self.changed = asyncio.Event()
        """Set when `has_room` may have become true, and when a call has ended."""

    @property
    def has_room(self) -> bool:
        return (
            self._preparing < self._most_preparing
            and self._preparing + self._calling < self._most_open
            and self._running < (1 if self.pace.probing else self._most)
        )

    @property
    def ready_at(self) -> float:
        return self.pace.next_at - LEAD_SECONDS

    def start(self, event: Event, claim: Claim) -> asyncio.Task[Outcome | None]:
        """Advance the event by one call."""
        self._preparing += 1
        self._running += 1
        return asyncio.create_task(self._advance(event, claim))

    async def _advance(self, event: Event, claim: Claim) -> Outcome | None:
        steps = self._lifecycle.advance(event, claim, f"{next(self._tokens):032x}")
        answer: Any = None
        deadline, prepared = _Deadline(), False
        try:
            while True:
                step = steps.send(answer)
                if isinstance(step, Begin | Finish):
                    # A lease begins in the ledger, so the wait for a connection takes nothing from it.
                    answer = await self._ledger.ask(step, deadline.begin if isinstance(step, Begin) else None)
                    if isinstance(step, Finish) and step.operation and answer.verdict == "outdated":
                        details = {"version": event.version, "remote_id": step.remote_id}
                        log.warning(
                            "a success may have come too late to count", target=self._target, **details
                        )
                elif await self._take_turn(deadline):
                    prepared = True
                    self._preparing -= 1
                    if self._preparing + 1 == self._most_preparing:
                        self.changed.set()
                    answer = await self._call(step)
                else:
                    answer = Later()
        except StopIteration as end:
            outcome: Outcome | None = end.value
            return outcome
        finally:
            self._preparing -= not prepared
            self._running -= 1
            self.changed.set()

    async def _take_turn(self, deadline: "_Deadline") -> bool:
        """Take a slot and a place in the pace, unless the lease would then not outlast the request."""
        try:
            async with asyncio.timeout(deadline.left):
                await self._slots.acquire()
        except TimeoutError:
            return False
        while 0 < (wait := self.pace.next_at - time.monotonic()) < deadline.left and not self.stopping():
            await asyncio.sleep(wait)
        if wait > 0 or deadline.left <= 0 or self.stopping():
            self._slots.release()
            return False
        self.pace.take(time.monotonic())
        return True

    async def _call(self, step: Send | Find) -> object:
        effect, timeout = self._lifecycle.effect, self._lifecycle.timeout
        answer: object
        self._calling += 1
        try:
            async with asyncio.timeout(timeout):
                answer = await (effect.send(*step) if isinstance(step, Send) else effect.find(*step))
        except Failure as failure:
            answer = failure
        except TimeoutError:
            answer = Uncertain(f"no reply within the target's timeout of {timeout:g} s")
        except Exception as error:
            answer = Uncertain(f"the call raised {type(error).__name__}")
        finally:
            self._calling -= 1
            self._slots.release()
            self.changed.set()
        self.pace.note(step.intent.event.record, answer, time.monotonic())
        return answer


class _Deadline:
    """By both clocks: the monotonic one stands still in a suspended machine, and the other can jump back."""

    def __init__(self) -> None:
        self.begin()

    def begin(self) -> None:
        self._monotonic, self._wall = time.monotonic(), time.time()

    @property
    def left(self) -> float:
        return SEND_WITHIN - max(time.monotonic() - self._monotonic, time.time() - self._wall)
