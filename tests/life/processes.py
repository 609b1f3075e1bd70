"""Laneway's processes: commands, and workers that are started again when they end, as a supervisor would."""

import os
import signal
import subprocess
import time
from contextlib import suppress

from tests.support.deployment import LANEWAY

ROLES = ("relay", "lanes")
PATIENCE_SECONDS = 120
RESTART_SECONDS = 2


class Violation(Exception):
    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


class Process:
    def __init__(self, arguments, environment, log):
        self.arguments, self.began = arguments, time.monotonic()
        self._out, self._log = log.with_suffix(".out"), log
        with self._out.open("w") as out, log.open("w") as errors:
            self._process = subprocess.Popen(
                [*LANEWAY, *arguments],
                cwd=log.parent.parent,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
                start_new_session=True,
            )

    def __str__(self):
        return f"`laneway {' '.join(self.arguments)}` ({self._log.name})"

    @property
    def code(self):
        """None while it runs."""
        return self._process.poll()

    @property
    def out(self):
        return self._out.read_text()

    @property
    def text(self):
        return self.out + self._log.read_text()

    def end(self, number=signal.SIGKILL):
        with suppress(ProcessLookupError):
            if self.code is None:
                os.killpg(self._process.pid, number)
        return self.finish()

    def finish(self):
        try:
            self._process.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            raise Violation("stuck", f"{self} does not end:\n{self.text[-2000:]}") from None
        return self


class Processes:
    def __init__(self, directory, environment):
        self._logs, self._environment = directory / "logs", environment
        self._logs.mkdir()
        self._count, self._unexamined = 0, []
        self.workers = {}
        """By role."""

    def spawn(self, *arguments, **environment):
        self._count += 1
        log = (
            self._logs
            / f"{self._count:05}-{'-'.join(arguments[: 3 if arguments[0] == 'run' else 1 : 2])}.log"
        )
        self._unexamined.append(Process(arguments, self._environment | environment, log))
        return self._unexamined[-1]

    def run(self, *arguments):
        return self.spawn(*arguments).finish()

    def supervise(self):
        for role in ROLES:
            worker = self.workers.get(role)
            if not worker or (worker.code is not None and time.monotonic() > worker.began + RESTART_SECONDS):
                self.workers[role] = self.spawn("run", "--role", role)

    def stop(self, *roles, number=signal.SIGTERM):
        """Until the next `supervise`."""
        for role in roles:
            if worker := self.workers.pop(role, None):
                worker.end(number)

    def halted(self):
        return [role for role, worker in self.workers.items() if '"halted"' in worker.text]

    def require_no_crash(self):
        for process in list(self._unexamined):
            if process.code is not None:
                self._unexamined.remove(process)
            if "most recent call" in process.text or process.code in (-signal.SIGSEGV, -signal.SIGABRT):
                raise Violation("crashed", f"{process}:\n{process.text[-3000:]}")

    def close(self):
        for process in self._unexamined:
            process.end()
