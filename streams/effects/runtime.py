"""A lane agent's effect runtime: an event loop on a thread of its own, which outlives every write."""

import asyncio
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from ...schemas.config import Config
from ...schemas.events.event import Event
from ...sinks.base import Outcome, Sink
from ...sinks.effect import Effect
from ...sinks.shaping.sink import Factory, backend_of
from ..rules.steps import Claim
from .caller import Caller
from .checkpoints import EffectLedger, GroupCommit
from .dispatch import Dispatch, Stragglers
from .enrolment import enrol
from .lifecycle import Lifecycle
from .steps import SEND_WITHIN

#: How long calls in flight may hold up a shutdown. One that is cut short is uncertain.
CLOSE_SECONDS = 10.0
#: Outcomes that nobody came for, as their partitions moved. The ledger has what matters of them.
MAX_STRAGGLERS = 4096


class Runtime:
    def __init__(self, config: Config, target: str, factory: Factory[Effect]) -> None:
        """Enrols the target. Nothing needs closing before `start`."""
        self._target, self._factory, self._timeout = target, factory, config.target(target).timeout
        self._effect = effect = factory.build()
        self.enrolment = enrolment = enrol(config, target, effect.links)
        self._ledger = EffectLedger(
            config, target, enrolment.target_id, effect.options, self._timeout + SEND_WITHIN
        )
        self._commits = GroupCommit(self._ledger)
        lifecycle = Lifecycle(effect, enrolment.namespace, self._timeout, enrolment.wanted)
        self.winding_down = threading.Event()
        """While it is set no call begins, so that a rebalance or a shutdown leaves none uncertain."""
        self._caller = Caller(target, lifecycle, self._commits, self.winding_down.is_set)
        self._stragglers: Stragglers = {}
        self._writing = asyncio.Lock()
        self._closing = asyncio.Event()

    def start(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name=f"effects {self._target}", daemon=True)
        self._thread.start()

    def intake(self) -> Sink:
        return self._factory.shaped(Intake(self))

    def write(self, claims: Sequence[Claim], events: Sequence[Event]) -> Sequence[Outcome]:
        return asyncio.run_coroutine_threadsafe(self._write(claims, events), self._loop).result()

    def close(self) -> None:
        self.winding_down.set()
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(CLOSE_SECONDS + 1)

    async def _write(self, claims: Sequence[Claim], events: Sequence[Event]) -> Sequence[Outcome]:
        async with self._writing:
            if len(self._stragglers) > MAX_STRAGGLERS:
                self._stragglers = {key: it for key, it in self._stragglers.items() if not it[0].done()}
            return await Dispatch(self._caller, self._stragglers, claims, events).run(self._timeout)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._until_closed())
        self._ledger.close()

    async def _until_closed(self) -> None:
        committing = asyncio.create_task(self._commits.serve())
        await self._closing.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS), self._writing:
                if self._stragglers:
                    await asyncio.wait([flight for flight, _ in self._stragglers.values()])
                await self._effect.aclose()
        committing.cancel()


class Intake(Sink):
    """Where the lane rules' writes enter the runtime. One that was given up keeps its own, older claims."""

    ordered, coalesce, heal = True, False, False

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.claims: Sequence[Claim] = ()

    def open(self) -> None:
        """Nothing: no request is harmless enough to be sent only as a test."""

    def close(self) -> None:
        """Nothing: a call may outlive the write that began it."""

    def write(self, events: Sequence[Event]) -> Sequence[Outcome]:
        return self._runtime.write(self.claims, events)


def act_under(claims: Sequence[Claim], intake: Sink) -> None:
    """For its next write."""
    cast(Intake, backend_of(intake)).claims = claims
