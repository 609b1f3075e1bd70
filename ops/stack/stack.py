"""A set of local servers that live in one directory."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from ...runtime.errors import LanewayError
from .kafka import NODES
from .registry import DEFAULT, SERVICES, known, with_needs
from .server import Server
from .signals import deferred, unwinding


class Stack:
    """All state is in the directory, so any number of processes can share a stack.

    The servers outlive the process that started them, until `down`.
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory).expanduser().absolute()

    @classmethod
    @contextmanager
    def temporary(cls) -> Iterator[Self]:
        """An empty stack that is erased when the block ends, also by Ctrl-C, SIGTERM or SIGHUP."""
        with unwinding():
            stack = cls(tempfile.mkdtemp(prefix="laneway-"))
            try:
                yield stack
            finally:
                with deferred():
                    stack.down(erase=True)
                    shutil.rmtree(stack.directory, ignore_errors=True)

    def up(self, services: Iterable[str] = DEFAULT) -> None:
        """Start those of `services` that are not running, and wait until all take requests.

        A failure or an interruption stops the ones that this call started.
        """
        self._launch(self.members([services] if isinstance(services, str) else services))

    def members(self, services: Iterable[str]) -> list[str]:
        """What `up` runs for these. Kafka is one node or three, for as long as its data lasts."""
        names = with_needs(services)
        first, *others = NODES
        present = {name for name in NODES if Server(self.directory, name).record()}
        asked = set(others) & set(names)
        if asked and present == {first}:
            raise LanewayError(
                f"The stack in {self.directory} has a Kafka of one node, which cannot become a cluster. "
                "Use another --dir, or first run `laneway dev down --erase`."
            )
        return with_needs([*names, *NODES]) if asked or (first in names and len(present) > 1) else names

    def _launch(self, names: list[str]) -> None:
        servers = [Server(self.directory, name) for name in names]
        with unwinding(), ExitStack() as locks:
            self._create()
            for server in servers:
                if not server.running():
                    server.service.install()
            launched = []
            try:
                for server in servers:
                    locks.enter_context(server.lock())
                stopped = [server for server in servers if not server.running()]
                for server in stopped:
                    server.reserve()
                # Those that need no other boot side by side.
                for server in sorted(stopped, key=lambda each: bool(each.service.needs)):
                    for name in set(server.service.needs) & set(names):
                        Server(self.directory, name).wait_until_ready()
                    launched.append((server, bool(server.env())))
                    server.launch()
                for server in servers:
                    server.wait_until_ready()
            except BaseException:
                with deferred(), ExitStack() as undo:
                    for server, was_member in launched:
                        if not was_member:
                            undo.callback(server.retire)
                        undo.callback(server.abort)
                raise

    def env(self) -> dict[str, str]:
        """The addresses of the stack's servers, including any that `stop` has stopped."""
        return {name: value for server in self._servers() for name, value in server.env().items()}

    def down(self, *, erase: bool = False) -> list[str]:
        """Stop every server, and name those that were running. Their data stays, unless `erase` is set."""
        stopped: list[str] = []
        # An exit stack runs in reverse order, and goes on after one server's error.
        with deferred(), ExitStack() as steps:
            for server in self._servers():
                steps.callback(self._remove, server, erase, stopped)
        if erase:
            with suppress(OSError):  # whatever else is in there is not ours
                self.directory.rmdir()
        return stopped

    def stop(self, name: str, kill: bool = False) -> None:
        """Shut one server down, or with `kill` crash it."""
        server = self._member(name)
        with server.lock():
            server.stop(kill=kill)

    def start(self, name: str) -> None:
        """Bring a stopped server back, on the same port and with the same data."""
        self._launch([self._member(name).name])

    def pid(self, name: str) -> int:
        record = self._member(name).record()
        if not (record and record.process and record.running()):
            raise LanewayError(f"{name} is not running in {self.directory}.")
        return record.process.pid

    def status(self) -> dict[str, bool]:
        """Each service of the stack, and whether its process is running."""
        return {server.name: server.running() for server in self._servers() if server.env()}

    def _servers(self) -> list[Server]:
        return [Server(self.directory, name) for name in SERVICES]

    def _member(self, name: str) -> Server:
        server = Server(self.directory, known(name))
        if not server.env():
            raise LanewayError(f"The stack in {self.directory} has no {server.name}. Bring it up first.")
        return server

    def _create(self) -> None:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.directory).close()
        except OSError as error:
            raise LanewayError(
                f"Cannot keep a stack in {self.directory}: {error.strerror}. Use another --dir."
            ) from error

    @staticmethod
    def _remove(server: Server, erase: bool, stopped: list[str]) -> None:
        if server.record() is None:
            return
        with server.lock() as lock:
            if server.running():
                stopped.append(server.name)
            if erase:
                server.abort()  # data that is about to go needs no clean shutdown
                server.service.erase(server.directory)
                shutil.rmtree(server.directory)
                Path(lock.lock_file).unlink(missing_ok=True)
            else:
                server.stop()
                server.retire()
