"""A process of Laneway's own, as its host sees it. `control.child` says what travels on the pipes."""

import json
import logging
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO

import structlog

from ..schemas.config import Config
from ..schemas.errors import describe

#: For its first sign of life. On a starved machine the imports alone take long, and a restart repeats them.
START_SECONDS = 150.0
STOP_SECONDS = 5.0
log = structlog.get_logger()


class Child:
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
