"""Starts processes that outlive their parent, and later recognises and ends them."""

import os
import pwd
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from ...runtime.errors import LanewayError
from ...runtime.waiting import until
from .signals import deferred

POLL_SECONDS = 0.05
KILL_TIMEOUT_SECONDS = 10
LOG_TAIL_BYTES = 4000

# Our own children, kept so that each is reaped when it ends.
_children: dict[int, subprocess.Popen[bytes]] = {}


@dataclass(frozen=True)
class Command:
    argv: Sequence[str | Path]
    cwd: Path
    env: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    user: pwd.struct_passwd | None = None


@dataclass(frozen=True)
class Process:
    """A pid with its time of birth, so that a stranger who inherits the pid is never taken for it."""

    pid: int
    birth: str

    def alive(self) -> bool:
        if (child := _children.get(self.pid)) and child.poll() is not None:
            _children.pop(self.pid, None)
        return _birth(self.pid) == self.birth

    def send(self, number: int) -> None:
        if self.alive():
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def end(self, number: int = signal.SIGKILL, grace_seconds: float = 0) -> None:
        """Signal the process; after the grace period, kill what is left of it and its descendants."""
        family = self._family()
        if grace_seconds:
            self.send(number)
            for member in family:
                member.send(signal.SIGCONT)  # a frozen server cannot shut down
            until(lambda: not self.alive(), grace_seconds)
        # Postgres gives each backend a session of its own, so a process group would miss them.
        # Freezing the parent keeps it from forking between the listing and the kill.
        self.send(signal.SIGSTOP)
        family += self._family()
        for member in family:
            member.send(signal.SIGKILL)
        if not until(lambda: not any(member.alive() for member in family), KILL_TIMEOUT_SECONDS):
            left = sorted({member.pid for member in family if member.alive()})
            raise LanewayError(f"Processes {left} survived SIGKILL. Look for a stuck disk, then try again.")

    def _family(self) -> list["Process"]:
        with suppress(psutil.NoSuchProcess):
            if self.alive():
                pids = [child.pid for child in psutil.Process(self.pid).children(recursive=True)]
                return [self, *(Process(pid, birth) for pid in pids if (birth := _birth(pid)))]
        return []


def server_user() -> pwd.struct_passwd | None:
    """For a server that refuses to run as root."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None


def spawn(command: Command, log: Path) -> Process:
    """Run in the background, out of reach of the terminal's signals."""
    child = _popen(command, log)
    _children[child.pid] = child
    return Process(child.pid, _birth(child.pid) or "ended at once")


@contextmanager
def running(command: Command, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Run for the length of the block at most."""
    with ExitStack() as cleanup:
        with deferred():
            child = _popen(command, log)
            cleanup.callback(child.wait)
            cleanup.callback(Process(child.pid, _birth(child.pid) or "ended at once").end)
        yield child


def run(command: Command, log: Path, what: str, tick: Callable[[], None] = lambda: None) -> None:
    """Run to the end, calling `tick` meanwhile. An interruption kills it."""
    with running(command, log) as child:
        while child.poll() is None:
            tick()
            time.sleep(POLL_SECONDS)
    if child.returncode:
        raise failure(f"Could not {what}.", log)


def failure(summary: str, log: Path) -> LanewayError:
    return LanewayError("\n  ".join([f"{summary} The end of {log}:", *tail(log)]))


def tail(log: Path) -> list[str]:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - LOG_TAIL_BYTES))
        return file.read().decode(errors="replace").strip().splitlines()[-15:]


def _popen(command: Command, log: Path) -> subprocess.Popen[bytes]:
    user = command.user
    with log.open("ab") as output:
        try:
            return subprocess.Popen(
                command.argv,
                cwd=command.cwd,
                env=command.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                umask=0o022,  # what root downloads must be readable by the user that Postgres runs as
                user=user.pw_uid if user else None,
                group=user.pw_gid if user else None,
                extra_groups=[] if user else None,
            )
        except OSError as error:
            who = f" as user {user.pw_name}" if user else ""
            raise LanewayError(
                f"Could not run {command.argv[0]}{who}: {error.strerror}. "
                "Set LANEWAY_CACHE_DIR to a directory from which that user may run programs."
            ) from error


def _birth(pid: int) -> str | None:
    """When the process began; None if it has ended."""
    try:
        if sys.platform == "linux":
            # Ticks since boot: psutil's create_time moves when the wall clock is set.
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            state, threads, ticks = fields[0], int(fields[17]), int(fields[19])
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            # A zombie's other threads still hold its ports and file locks.
            return None if state in b"ZX" and threads <= 1 else f"{boot}+{ticks}"
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
    except (FileNotFoundError, ProcessLookupError, psutil.Error):
        return None
