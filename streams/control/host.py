"""The control role: keeps the agent's process running, runs jobs, and prunes the ledger."""

import json
import logging
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from typing import IO

import structlog

from ...schemas.config import Config
from ...schemas.errors import describe
from ...schemas.pulse import beat
from ..jobs.host import run_jobs
from ..ledger.pruning import run_pruning
from .security import read_access

#: Without a sign of life for this long, beyond the session timeout that a rebalance may take, it hangs.
SILENCE_SECONDS = 24.0
#: More for its first. On a starved machine the imports alone take that long, and a restart only repeats them.
START_SECONDS = 150.0
STOP_SECONDS = 5.0
FIRST_DELAY, MAX_DELAY = 0.25, 8.0
log = structlog.get_logger()


def run_control(config: Config, stop: threading.Event) -> None:
    """Blocks until `stop`. Raises a ConfigError for a `[kafka]` setting that the agent cannot honour."""
    patience = SILENCE_SECONDS + read_access(config).session_timeout
    threading.Thread(target=run_pruning, args=(config, stop), name="pruning", daemon=True).start()
    spawn = partial(_Child, config, "laneway.streams.jobs.child")
    jobs = threading.Thread(target=run_jobs, args=(config, spawn, stop), name="jobs", daemon=True)
    jobs.start()
    delay = FIRST_DELAY
    while not stop.is_set():
        child = _Child(config, f"{__package__}.child")
        try:
            while child.running and child.silence < patience and not stop.wait(0.5):
                beat(None if child.worked_for and child.silence < STOP_SECONDS else "it is not connected")
            reason = f"it gave no sign of life for {patience:g} s" if child.running else "its process ended"
        finally:
            child.end()
        if not stop.is_set():
            delay = FIRST_DELAY if child.worked_for > MAX_DELAY else min(delay * 2, MAX_DELAY)
            log.warning("restarting the control agent", reason=reason, delay=delay)
            stop.wait(delay)
    jobs.join(STOP_SECONDS)


class _Child:
    """See `child` for what travels on the pipes."""

    def __init__(self, config: Config, module: str, *arguments: str) -> None:
        self._started_at = self._seen_at = time.monotonic()
        self._process = subprocess.Popen(
            # -P: a file in the working directory must not stand in for a module.
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert self._process.stdin
        self._input = self._process.stdin
        self._reader = threading.Thread(target=self._read, args=(self._process.stdout,), daemon=True)
        self._reader.start()
        with suppress(BrokenPipeError):
            pickle.dump(config, self._input)
            self._input.flush()

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    @property
    def failed(self) -> bool:
        return (self._process.poll() or 0) > 0

    @property
    def silence(self) -> float:
        return time.monotonic() - self._seen_at - (0 if self.worked_for else START_SECONDS)

    @property
    def worked_for(self) -> float:
        return self._seen_at - self._started_at

    def end(self) -> None:
        with suppress(BrokenPipeError):
            self._input.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_SECONDS)
        self._process.kill()
        self._process.wait()
        self._reader.join(STOP_SECONDS)

    def _read(self, output: IO[bytes]) -> None:
        with output:
            for line in output:
                if not line.strip():
                    self._seen_at = time.monotonic()
                    continue
                try:
                    entry = json.loads(line)
                    level = logging.getLevelNamesMapping()[entry.pop("level").upper()]
                except (ValueError, KeyError, AttributeError, TypeError):  # Straight from the interpreter.
                    level, entry = logging.WARNING, {"event": describe(line.decode(errors="replace"))}
                log.log(level, **entry)
