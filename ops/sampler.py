"""Reads the status in the background for as long as someone keeps asking, so that no reader waits for it."""

import math
import threading
import time
from collections import deque
from typing import NamedTuple

import structlog

from ..runtime.errors import describe
from ..schemas.config import Config
from ..streams.reports.status import Status, read_status

#: It rests once nobody has asked for this long. A status that is older is not served.
INTEREST_SECONDS, STALE_SECONDS = 300.0, 90.0
HISTORY = 300
log = structlog.get_logger()


class Point(NamedTuple):
    at: float
    lag: int | None
    position: int | None


class Sampler:
    def __init__(self, config: Config, interval: float) -> None:
        self._config, self._interval = config, interval
        self._changed = threading.Condition()
        self._asked_at = self._read_at = -math.inf
        self._status: Status | None = None
        self._running = False
        self._history = {name: deque[Point](maxlen=HISTORY) for name in config.target_names}

    def latest(self, patience: float) -> Status | None:
        """Waits at most `patience` seconds, and only if it has nothing recent."""
        with self._changed:
            self._asked_at = time.monotonic()
            if not self._running:
                threading.Thread(target=self._run, name="status", daemon=True).start()
                self._running = True
            recent = self._changed.wait_for(lambda: self.age < STALE_SECONDS, patience)
            return self._status if recent else None

    @property
    def age(self) -> float:
        return time.monotonic() - self._read_at

    def history(self, target: str) -> list[Point]:
        with self._changed:
            return list(self._history[target])

    def close(self) -> None:
        self._asked_at = -math.inf

    def _run(self) -> None:
        while self._wanted():
            began = time.monotonic()
            try:
                status = read_status(self._config)
            except Exception as error:
                log.warning("cannot read the status", reason=describe(error))
            else:
                with self._changed:
                    self._status, self._read_at = status, time.monotonic()
                    for name, target in status.targets.items():
                        self._history[name].append(Point(self._read_at, target.lag, target.position))
                    self._changed.notify_all()
            # A large ledger makes it slow, and is then asked less often.
            time.sleep(max(self._interval, min(3 * (time.monotonic() - began), STALE_SECONDS / 3)))

    def _wanted(self) -> bool:
        with self._changed:
            self._running = time.monotonic() - self._asked_at < INTEREST_SECONDS
            return self._running
