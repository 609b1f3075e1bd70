"""`laneway rebuild`: a new destination is filled beside the live one, compared, and put in its place.

The successor is an ordinary target of its own for a while, so lanes, doubts and repairs fill it and keep it
current. For the switch the live target is paused, and the successor reads on to the topic's end. It then has
whatever a reader can have seen. Each step is safe to repeat, which is how a rebuild goes on after a kill.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime

from ...outbox.relays.identity import require_source
from ...runtime import postgres
from ...runtime.errors import LanewayError
from ...runtime.waiting import until
from ...schemas.config import Config
from ...sinks.rebuilding import SUCCESSOR_TIME
from ...streams import ledger as ledgers
from ...streams.doubts.marks import void_marks
from ...streams.doubts.store import REBUILT, open_doubt
from ...streams.jobs import Job
from ...streams.ledger.commands import order
from ...streams.ledger.rebuilds import Begun, begin_rebuild, end_rebuild, read_rebuilds
from ...streams.ledger.reports import hold_of, still_writing
from .destinations import Destinations
from .successor import Successor

ACTOR = "a rebuild"
#: The longest pause of the live target, and the time that running queries get before their table is dropped.
PAUSE_SECONDS, GRACE_SECONDS = 120.0, 2.0
_LOCK = 0x6C616E62


class Rebuild:
    def __init__(self, config: Config, target: str, types: Sequence[str]) -> None:
        """Without `types`, it is of those that an earlier run began with, or else of all."""
        self._config, self._target = config, target
        with ExitStack() as opened:
            source = opened.enter_context(postgres.connect(config.source_dsn, "rebuild"))
            require_source(config, source)
            turn = "SELECT pg_try_advisory_lock(%s, hashtext(%s))", [_LOCK, config.group(target)]
            if not until(lambda: source.execute(*turn).fetchall()[0][0], 2):
                raise LanewayError(f"another process is rebuilding '{target}'; wait for it, or stop it")
            self._ledger = opened.enter_context(closing(ledgers.connect(config)))
            self.begun = read_rebuilds(self._ledger, config).get(target)
            if self.begun and set(types) not in (set(), set(self.begun.formers)):
                problem = f"a rebuild of {', '.join(self.begun.formers)} has not ended"
                raise LanewayError(f"{problem}; go on with it without --type, or drop it with --cancel")
            self.live = Destinations(config, target, list(self.begun.formers) if self.begun else types)
            self._opened = opened.pop_all()

    def close(self) -> None:
        self._opened.close()

    def losses(self) -> list[str]:
        """What the live destinations hold that the new ones will not."""
        return self.live.losses(self._ledger)

    def run(
        self, like: str | None, rate: int, say: Callable[[str], None], watch: Callable[[Job], None]
    ) -> None:
        self._resume()
        fresh = self.begun is None
        if self.begun is None:
            self.begun = Begun(datetime.now(UTC).strftime(SUCCESSOR_TIME), self.live.identities())
            begin_rebuild(self._ledger, self._config, self._target, self.begun)
        name, formers = self.begun
        if left := [type for type, now in self.live.identities().items() if now == formers[type]]:
            successor = Successor(self._config, self._target, name, left, rate)
            try:
                successor.create()
                self.live.prepare(left, name, like)
            except LanewayError:
                if fresh:
                    self.end()
                raise
            with successor.running():
                say("Filling the new destination.")
                successor.settle(say, watch)
                say("Comparing it with the source.")
                successor.compare()
                successor.settle(say, watch)
                with self._paused():
                    successor.catch_up(PAUSE_SECONDS)
                    successor.stop()
                    void_marks(self._ledger, self._config, self._target)
                    self.live.switch(left, name)
        self.end()

    def end(self) -> None:
        """Drop whichever destinations readers do not get."""
        if self.begun is None:
            return
        config, target, (name, formers) = self._config, self._target, self.begun
        self._resume()
        if switched := [type for type, now in self.live.identities().items() if now != formers[type]]:
            # A job or a parked event of the live target may have written around the switch.
            open_doubt(
                self._ledger, config, target, REBUILT, "it was rebuilt, and is compared once more", switched
            )
            time.sleep(GRACE_SECONDS)
        self.live.discard(name, formers)
        Successor(config, target, name, list(formers), 0).forget()
        end_rebuild(self._ledger, config, target)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        config, target, ledger = self._config, self._target, self._ledger
        try:
            if hold_of(ledger, config, target) is None:
                order(config, ledger, "pause", target, ACTOR)
            if not until(lambda: not still_writing(ledger, config, target), PAUSE_SECONDS, 0.1):
                raise LanewayError(
                    f"the workers of '{target}' do not pause; see `laneway status`, and run this again"
                )
            yield
        finally:
            self._resume()

    def _resume(self) -> None:
        """An operator's pause stays."""
        if (hold_of(self._ledger, self._config, self._target) or "").startswith(f"paused by {ACTOR} "):
            order(self._config, self._ledger, "resume", self._target, ACTOR)
