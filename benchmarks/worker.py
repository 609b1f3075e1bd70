"""A contender's process, watched from outside."""

import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil
import psycopg

from benchmarks.trial import Result, Site
from benchmarks.workload import PARTITIONS
from laneway.ops.setup import initialise
from laneway.ops.stack.process import Command, failure, spawn
from laneway.ops.stack.signals import deferred
from laneway.ops.topics import plans
from laneway.runtime import kafka
from laneway.schemas.config import Config

TARGET = "target"
POLL_SECONDS = 0.025
STALL_SECONDS = 120
STOP_SECONDS = 30


class Job:
    def __init__(self, site: Site, target: Mapping[str, Any] | None, lump: int, table: str = "") -> None:
        """Without a target, the job is to relay the outbox, or else the changes of `table` from the WAL."""
        self.site, self.role, self.table = site, "lanes" if target else "relay", table
        brokers = site.env["KAFKA_BOOTSTRAP_SERVERS"]
        #: The job as a laneway.toml.
        self.document = {
            "name": site.name,
            "partitions": PARTITIONS,
            "postgres": {"dsn": site.database},
            "kafka": {"bootstrap.servers": brokers},
            "relay": {"kind": "wal" if table else "builtin"},
            "types": {"order": {"table": table} if table else {"key": ["id"]}},
            "targets": {TARGET: {"types": ["order"], **target}} if target else {},
        }
        self.config = config = Config(self.document)
        #: The same for a peer.
        self.settings = {
            **(target or {}),
            "target": dict(target or {}),
            "brokers": brokers,
            "topic": config.events_topic,
            "group": config.group(TARGET),
            "lump": lump,
        }


@dataclass(frozen=True)
class Worker:
    pid: int
    alive: Callable[[], bool]
    job: Job
    log: Path

    def wait(self, left: Callable[[], int]) -> None:
        """Until nothing is left."""
        last, moved_at = None, time.monotonic()
        while now := left():
            if now != last:
                last, moved_at = now, time.monotonic()
            if not self.alive():
                raise failure("The worker ended.", self.log)
            if time.monotonic() - moved_at > STALL_SECONDS:
                raise failure(f"The worker finished nothing for {STALL_SECONDS} s.", self.log)
            time.sleep(POLL_SECONDS)

    def timed(self, events: int, release: Callable[[], None]) -> Result:
        with psycopg.connect(self.job.site.database, autocommit=True) as connection:
            connection.execute("CHECKPOINT")  # Or one trial would pay for the writes of another.
        cpu, started = cpu_seconds(self.pid), time.perf_counter()
        release()
        seconds = time.perf_counter() - started
        return Result(events, seconds, cpu_seconds(self.pid) - cpu, peak_bytes(self.pid))


@contextmanager
def installed(config: Config) -> Iterator[None]:
    try:
        initialise(config)
        yield
    finally:
        admin = kafka.admin(config)
        for answer in admin.delete_topics([plan.name for plan in plans(config)]).values():
            answer.exception()  # Waits. One that was never created is no failure.


@contextmanager
def working(contender: ModuleType, job: Job) -> Iterator[Worker]:
    log = job.site.directory / "worker.log"
    command = Command([*job.site.wrap, *contender.command(job)], Path.cwd())
    with ExitStack() as cleanup:
        with deferred():
            process = spawn(command, log)
            # A profiler saves its work on SIGINT.
            cleanup.callback(process.end, signal.SIGINT, STOP_SECONDS if job.site.wrap else 0)
        yield Worker(process.pid, process.alive, job, log)


def _family(pid: int) -> list[psutil.Process]:
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def cpu_seconds(pid: int) -> float:
    return sum(sum(process.cpu_times()[:4]) for process in _family(pid))


def peak_bytes(pid: int) -> int:
    """The kernel's own high-water mark, which no sampling could miss. Linux only."""
    return sum(map(_high_water, _family(pid)))


def largest_peak_bytes(pid: int) -> int:
    """That of the largest process, for work that may be spread over any number of them."""
    return max(map(_high_water, _family(pid)))


def _high_water(process: psutil.Process) -> int:
    with suppress(IndexError, FileNotFoundError, ProcessLookupError):  # A zombie has none.
        return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return 0
