"""A process of Laneway's own, as its host sees it. `child_main` says what travels on the pipes."""

import json
import logging
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO, Any

import psutil
import structlog

from .errors import describe

#: For its first sign of life, which comes after its imports and its first connections.
START_SECONDS = 150.0
#: A longer gap between two looks is a time in which we did not run either.
LOOK_SECONDS = 1.0
#: Even a child that always waits for a core or a disk is charged this share of the time.
LEAST_SHARE = 0.05
STOP_SECONDS = 5.0
log = structlog.get_logger()


def spawn(orders: object, module: str, *arguments: str, **output: Any) -> subprocess.Popen[bytes]:
    # -P: a file in the working directory must not stand in for a module.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments], stdin=subprocess.PIPE, **output
    )
    assert process.stdin
    with suppress(BrokenPipeError):
        pickle.dump(orders, process.stdin)
        process.stdin.flush()
    return process


def dismiss(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin
    with suppress(BrokenPipeError):
        process.stdin.close()


class Child:
    """One whose log and signs of life come through its output."""

    def __init__(self, orders: object, module: str, *arguments: str) -> None:
        self._started_at = self._seen_at = time.monotonic()
        self._process = spawn(orders, module, *arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self._silence, self._looked_at, self._cpu = -START_SECONDS, self._started_at, 0.0
        self._reader = threading.Thread(target=self._read, args=(self._process.stdout,), daemon=True)
        self._reader.start()

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    @property
    def failed(self) -> bool:
        return (self._process.poll() or 0) > 0

    def silence(self) -> float:
        """The time since its last sign of life in which it could have given one. Call this often.

        A child that hangs either sleeps or spins, and both count. Waiting for a core or a disk does not.
        """
        now, before = time.monotonic(), self._looked_at
        self._looked_at, passed = now, min(now - before, LOOK_SECONDS)
        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            used, self._cpu = self._cpu, sum(process.cpu_times()[:2])
            if self._seen_at <= before and _wants_to_run(process):
                passed = min(passed, max(self._cpu - used, passed * LEAST_SHARE))
        self._silence = 0.0 if self._seen_at > before else self._silence + passed
        return self._silence

    @property
    def worked_for(self) -> float:
        return self._seen_at - self._started_at

    def end(self) -> None:
        dismiss(self._process)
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


def _wants_to_run(process: psutil.Process) -> bool:
    """Only Linux tells of each thread. Elsewhere a process that sleeps can seem to run."""
    threads = process.threads() if psutil.LINUX else ()
    busy = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
    return any(psutil.Process(thread.id).status() in busy for thread in threads)
