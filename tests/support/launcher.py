"""Starts `laneway` processes as forks of one that has done the imports, which cost more than most commands.

Each is a whole process, with its own environment, session, streams and signals. The tests of the manual, the
demo, chaos and life start new interpreters, and so does any test that sets a variable of Python's own.
"""

import atexit
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import uuid
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import wait
from pathlib import Path

LANEWAY = [sys.executable, "-m", "laneway.ops"]
_IMPORTED = [
    f"laneway.{name}"
    for name in (
        *("ops.cli", "ops.worker", "ops.setup", "ops.checks", "streams.reports.status"),
        *("sinks.redis.sink", "sinks.postgres.sink", "sinks.http.sink"),
    )
]
_FIRST = [*LANEWAY], {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
_PATH = [*sys.path]
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, "pytest", *_IMPORTED])
#: An exit code can be read only once, and each start reads those of all earlier processes.
_lock = threading.Lock()


def launch(arguments, environment, stdout, stderr):
    """A `Popen`, or what a test needs of one. It leads a session, and appends to those two files."""
    python = {name: value for name, value in environment.items() if name.startswith("PYTHON")}
    if (LANEWAY, python) == _FIRST:
        return _Fork(arguments, environment, stdout, stderr)
    with stdout.open("a") as out, stderr.open("a") as err:
        streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
        return subprocess.Popen([*LANEWAY, *arguments], env=environment, start_new_session=True, **streams)


def run(arguments, environment):
    """Returns a `CompletedProcess`."""
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        process = launch(list(map(str, arguments)), environment, out, err)
        try:
            return subprocess.CompletedProcess(arguments, process.wait(120), out.read_text(), err.read_text())
        finally:
            kill(process)


def kill(process):
    """With all that it has started."""
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()  # It may not have had its session yet.
        process.wait()


class _Fork:
    def __init__(self, arguments, environment, stdout, stderr):
        stdout.touch()
        stderr.touch()
        orders = arguments, dict(environment), _PATH, [os.devnull, stdout, stderr]
        self._process = _context.Process(target=_become, args=orders, daemon=True)
        with _lock:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _lock:
            return self._process.exitcode

    def wait(self, timeout=None):
        if not wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired("laneway", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _become(arguments, environment, path, streams):
    from laneway.ops.cli import main
    from laneway.outbox.relays import identity

    os.setsid()
    for number, stream in enumerate(streams):
        opened = os.open(stream, os.O_RDWR | os.O_APPEND)
        if opened != number:
            os.dup2(opened, number)
            os.close(opened)
        os.set_inheritable(number, True)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv, sys.path[:] = ["laneway", *arguments], path
    for name in _IMPORTED:  # The server passes over one that has moved, in silence.
        import_module(name)
    assert identity._PROCESS
    identity._PROCESS = uuid.uuid4().hex  # It is drawn at import.
    try:
        main()
    finally:
        atexit._run_exitfuncs()  # A fork leaves without them.
