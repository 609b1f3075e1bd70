"""Which of a worker's jobs may run, so that their connections to Postgres keep it under ten."""

import threading
import time
from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

from ...runtime.errors import ConfigError
from ...schemas.config import Config
from ...sinks.registry import effect_options, is_effect

#: What is left of nine beside the relay's, the two for chores and the two for lanes.
CONNECTIONS = 4
#: A job on a thread has its own to the source. One in a process has another to the ledger.
THREAD, PROCESS = 1, 2
#: A place in the queue lapses unless it is asked for again.
PLACE_SECONDS = 30.0


class _Place(NamedTuple):
    waits: bool
    asked_at: float


def connections_for_jobs(config: Config) -> int:
    """Joined documents and write-back take one each."""
    writes_back = False
    for target in config.target_names:
        with suppress(ConfigError):
            writes_back |= is_effect(config, target) and bool(effect_options(config, target).write_back)
    return CONNECTIONS - writes_back - any(each.query for each in config.types.values())


class Slots:
    """Jobs enter in the order in which they asked. Those last seen waiting for their target come last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside: dict[Hashable, int] = {}
        self._queue: dict[Hashable, _Place] = {}

    def enter(self, job: Hashable, needs: int, size: int, waits: bool) -> bool:
        with self._lock:
            self._queue[job] = _Place(waits, time.monotonic())
            places = self._places()
            if min(places, key=lambda each: places[each].waits) != job:
                return False
            if sum(self._inside.values()) + needs > size:
                return False
            del self._queue[job]
            self._inside[job] = needs
            return True

    def leave(self, job: Hashable) -> None:
        """The room, or the queue."""
        with self._lock:
            self._inside.pop(job, None)
            self._queue.pop(job, None)

    def queued(self) -> list[bool]:
        """For each job in the queue, whether it was last seen waiting."""
        with self._lock:
            return [place.waits for place in self._places().values()]

    def _places(self) -> dict[Hashable, _Place]:
        since = time.monotonic() - PLACE_SECONDS
        return {job: place for job, place in self._queue.items() if place.asked_at > since}
