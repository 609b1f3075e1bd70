"""One service in one stack: its ports, its data and its process."""

import time
from pathlib import Path

from filelock import FileLock

from ...runtime.errors import LanewayError
from . import ports, record
from .process import failure, spawn
from .record import Record
from .registry import SERVICES
from .service import Site
from .signals import deferred

#: A slow machine is waited for while the server's log grows, up to the second limit.
SILENCE_SECONDS, START_TIMEOUT_SECONDS = 180, 900
STOP_GRACE_SECONDS = 20
ABORT_GRACE_SECONDS = 6
READY_POLL_SECONDS = 0.1


class Server:
    """Callers hold `lock()` around anything that starts or stops it."""

    def __init__(self, stack: Path, name: str) -> None:
        self.name = name
        self.service = SERVICES[name]
        self.directory = stack / name

    def lock(self) -> FileLock:
        return FileLock(self.directory.with_suffix(".lock"))

    def record(self) -> Record | None:
        return record.load(self.directory)

    def running(self) -> bool:
        known = self.record()
        return known is not None and known.running()

    def env(self) -> dict[str, str]:
        known = self.record()
        return self.service.env(self._site(known)) if known and known.process else {}

    def site(self) -> Site:
        return self._site(self._known())

    def reserve(self) -> None:
        """Settle its ports, which its peers need before any of them is launched."""
        known = self.record() or self._create()
        for role, port in known.ports.items():
            if not ports.free(port):
                # Clients still hold the address of a server that was only stopped, or has crashed.
                if known.process:
                    raise LanewayError(
                        f"Port {port}, which {self.name} had, is in use. Free it, or take the stack "
                        "down and up again to move to another port."
                    )
                known.ports[role] = ports.pick()
                record.save(self.directory, known)

    def launch(self) -> None:
        known, site = self._known(), self.site()
        command = self.service.prepare(site)
        with deferred():  # a process that is not on record could never be stopped
            known.process = spawn(command, site.log)
            try:
                record.save(self.directory, known)
            except OSError:
                known.process.end()
                raise

    def wait_until_ready(self) -> None:
        known, site = self._known(), self.site()
        began = time.time()
        while not (known.running() and self.service.ready(site)):
            if not known.running():
                raise failure(f"{self.name} ended while it was starting.", site.log)
            silent, waited = time.time() - max(began, site.log.stat().st_mtime), time.time() - began
            if silent > SILENCE_SECONDS or waited > START_TIMEOUT_SECONDS:
                raise failure(f"{self.name} was not ready after {waited:.0f} s.", site.log)
            time.sleep(READY_POLL_SECONDS)

    def stop(self, *, kill: bool = False) -> None:
        if (known := self.record()) and known.process:
            known.process.end(self.service.stop_signal, 0 if kill else STOP_GRACE_SECONDS)

    def abort(self) -> None:
        if (known := self.record()) and known.process:
            known.process.end(self.service.abort_signal, ABORT_GRACE_SECONDS)

    def retire(self) -> None:
        """No longer count the stopped server as part of the stack. Its data stays."""
        if known := self.record():
            known.process = None
            record.save(self.directory, known)

    def _known(self) -> Record:
        known = self.record()
        assert known is not None
        return known

    def _create(self) -> Record:
        # `down --erase` deletes this directory, so it must hold nothing but ours.
        if self.directory.exists() and any(self.directory.iterdir()):
            raise LanewayError(f"{self.directory} is not empty and not part of a stack. Use another --dir.")
        self.directory.mkdir(mode=0o700, exist_ok=True)
        known = record.fresh(self.service.ports)
        with deferred():
            record.save(self.directory, known)
        return known

    def _site(self, known: Record) -> Site:
        stack = self.directory.parent
        needed = [Server(stack, name).env() for name in self.service.needs]
        peer_env = {variable: value for env in needed for variable, value in env.items()}
        peers = {
            name: Site(stack / name, found.ports, found.secret, {})
            for name in self.service.peers
            if (found := record.load(stack / name))
        }
        return Site(self.directory, known.ports, known.secret, peer_env, peers)
