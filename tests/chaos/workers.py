"""Three `laneway run` processes, each started again whenever it ends, as a supervisor would."""

import json
import os
import signal
import subprocess
import threading
from contextlib import suppress

from tests.support.launcher import LANEWAY

COUNT = 3
#: The one halt that a run provokes: the relay of a process that has the configuration from before a switch.
_SWITCHED = "restart it with the current configuration"
#: No fault of a run loses or moves the slot.
_GAP = "the WAL has a gap"


class Worker:
    def __init__(self, name, directory, environment):
        self.name, self._log = name, directory / f"{name}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*LANEWAY, "run"],
                cwd=directory,
                env={**environment, "CHAOS_WORKER": name},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def alive(self):
        return self.process.poll() is None

    def signal(self, number):
        """To its control agent's process too. False if it has ended."""
        with suppress(ProcessLookupError):
            if self.alive:
                os.killpg(self.process.pid, number)
                return True
        return False

    def kill(self):
        struck = self.signal(signal.SIGKILL)
        self.process.wait()
        return struck

    def troubles(self):
        """Crashes and halts. A process that starts during an outage and exits with a message is neither."""
        if self.process.returncode not in (None, 0, 1, -signal.SIGKILL, -signal.SIGTERM):
            yield f"{self.name} ended with status {self.process.returncode}"
        for line in self._log.read_text().splitlines():
            entry = {}
            with suppress(ValueError):
                entry = json.loads(line) if line.startswith("{") else {}
            if "most recent call" in line or (entry.get("event") == "halted" and _SWITCHED not in line):
                yield f"{self.name}: {line}"

    def gaps(self):
        return [f"{self.name}: {line}" for line in self._log.read_text().splitlines() if _GAP in line]


class Workers:
    def __init__(self, directory, environment):
        self._directory, self._environment = directory, environment
        self._lock = threading.Lock()
        self._closed = False
        self.all = []

    @property
    def alive(self):
        return [worker for worker in self.all if worker.alive]

    def named(self, name):
        return next((worker for worker in self.alive if worker.name == name), None)

    def replenish(self):
        with self._lock:
            while not self._closed and len(self.alive) < COUNT:
                self.all.append(Worker(f"worker-{len(self.all)}", self._directory, self._environment))

    def close(self):
        with self._lock:
            self._closed = True
        for worker in self.all:
            worker.kill()
