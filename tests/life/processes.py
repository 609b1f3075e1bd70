"""Laneway's processes: commands, and workers that are started again when they end, as a supervisor would."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from tests.support.launcher import LANEWAY

ROLES = ("relay", "lanes")
PATIENCE_SECONDS = 120
RESTART_SECONDS = 2


class Violation(Exception):
    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


class Process:
    def __init__(self, arguments, out, log, pid, poll):
        self.arguments, self.began = arguments, time.monotonic()
        self._out, self._log, self._pid, self._poll, self._code = out, log, pid, poll, None

    def __str__(self):
        return f"`laneway {' '.join(self.arguments)}` ({self._log.name})"

    @property
    def code(self):
        """None while it runs."""
        if self._code is None:
            self._code = self._poll()
        return self._code

    @property
    def out(self):
        return self._out.read_text()

    @property
    def text(self):
        return self.out + self._log.read_text()

    def end(self, number=signal.SIGKILL):
        """A kill takes its children too."""
        if self.code is None:
            os.kill(self._pid, number)
            if number == signal.SIGKILL:
                with suppress(ProcessLookupError):
                    os.killpg(self._pid, number)
        return self.finish()

    def finish(self):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.code is None:
            if time.monotonic() > deadline:
                raise Violation("stuck", f"{self} does not end:\n{self.text[-2000:]}")
            time.sleep(0.02)
        return self


class Processes:
    def __init__(self, directory, environment):
        self._directory, self._environment = directory, environment
        (directory / "logs").mkdir()
        self._count, self._unexamined = 0, []
        self.workers = {}
        """By role."""
        forker = [sys.executable, "-P", Path(__file__).with_name("forker.py")]
        self._forker = self._popen(forker, {}, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def spawn(self, *arguments, **environment):
        """A worker gets an interpreter of its own."""
        self._count += 1
        name = f"{self._count:05}-{arguments[-1] if arguments[0] == 'run' else arguments[0]}"
        out, log = (self._directory / "logs" / f"{name}.{suffix}" for suffix in ("out", "log"))
        with out.open("w") as stdout, log.open("w") as stderr:
            if arguments[0] == "run":
                streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
                worker = self._popen([*LANEWAY, *arguments], environment, **streams)
                pid, poll = worker.pid, worker.poll
            else:
                pid = self._ask([arguments, environment, str(out), str(log)])
                poll = partial(self._ask, pid)
        self._unexamined.append(Process(arguments, out, log, pid, poll))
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
        self._forker.communicate()

    def _popen(self, command, environment, **streams):
        environment = self._environment | environment
        return subprocess.Popen(
            command, cwd=self._directory, env=environment, start_new_session=True, **streams
        )

    def _ask(self, request):
        print(json.dumps(request), file=self._forker.stdin, flush=True)
        return json.loads(self._forker.stdout.readline())
