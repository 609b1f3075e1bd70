"""Times a worker that drains a Kafka backlog, from outside and in the same way for every contender.

The backlog is written in one transaction, which consumers cannot see while it is open. The worker is by then
in its group, connected and warm. The clock starts with the commit, and stops when the group's committed
offsets have passed the last event. So neither start-up nor the producer's own work is timed.
"""

import signal
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil
import psycopg
from confluent_kafka import Consumer, Message, Producer, TopicPartition

from laneway.ops.setup import initialise
from laneway.ops.stack.process import Command, Process, failure, spawn
from laneway.ops.stack.signals import deferred
from laneway.ops.topics import plans
from laneway.schemas import kafka
from laneway.schemas.config import Config
from laneway.schemas.event import Event
from laneway.streams.offsets import Offsets

from .trial import Result, Site
from .workload import PARTITIONS, Workload

TARGET = "target"
POLL_SECONDS = 0.025
STALL_SECONDS = 120
STOP_SECONDS = 30


@dataclass(frozen=True)
class Job:
    site: Site
    document: Mapping[str, Any]
    """The job as a laneway.toml."""
    settings: Mapping[str, Any]
    """The same for a peer: `brokers`, `topic`, `group`, `lump`, and the target's table, also as `target`."""


def drain(site: Site, contender: ModuleType, workload: Workload, target: Mapping[str, Any]) -> Result:
    brokers = site.env["KAFKA_BOOTSTRAP_SERVERS"]
    document = {
        "name": site.name,
        "partitions": PARTITIONS,
        "postgres": {"dsn": site.database},
        "kafka": {"bootstrap.servers": brokers},
        "relay": {"kind": "builtin"},
        "types": {"order": {"key": ["id"]}},
        "targets": {TARGET: dict(target)},
    }
    config = Config(document)
    settings = {"brokers": brokers, "topic": config.events_topic, "group": config.group(TARGET)}
    job = Job(site, document, {**target, **settings, "lump": workload.warm_up, "target": dict(target)})
    log = site.directory / "worker.log"
    with _topics(config), ExitStack() as cleanup:
        command = Command([*site.wrap, *contender.command(job)], Path.cwd())
        with deferred():
            worker = spawn(command, log)
            cleanup.callback(worker.end, signal.SIGINT, STOP_SECONDS)  # A profiler saves its work on SIGINT.
        watcher = cleanup.enter_context(closing(kafka.consumer(config, config.group(TARGET))))
        backlog = _Backlog(config, worker, log, watcher)
        backlog.load(workload.warming())
        backlog.release()
        backlog.load(workload.timed())
        with psycopg.connect(site.database, autocommit=True) as connection:
            connection.execute("CHECKPOINT")  # Or one trial would pay for the writes of another.
        cpu, started = _cpu_seconds(worker), time.perf_counter()
        backlog.release()
        seconds = time.perf_counter() - started
        return Result(workload.events, seconds, _cpu_seconds(worker) - cpu, _peak_bytes(worker))


@contextmanager
def _topics(config: Config) -> Iterator[None]:
    try:
        initialise(config)
        yield
    finally:
        admin = kafka.admin(config)
        for answer in admin.delete_topics([plan.name for plan in plans(config)]).values():
            answer.exception()  # Waits. One that was never created is no failure.


class _Backlog:
    def __init__(self, config: Config, worker: Process, log: Path, watcher: Consumer) -> None:
        """`watcher` has the worker's group id, and never joins."""
        self._worker, self._log, self._name = worker, log, config.events_topic
        self._watcher = watcher
        self._offsets = Offsets(config)
        self._topic = self._offsets.topic()
        self._ends: dict[int, int] = {}
        transactional = {"transactional.id": config.name, "transaction.timeout.ms": 900_000, "linger.ms": 100}
        self._producer: Producer = kafka.producer(config, transactional)
        self._producer.init_transactions(STALL_SECONDS)

    def load(self, events: Iterable[Event]) -> None:
        self._producer.begin_transaction()
        used = set()

        def note(_: object, message: Message) -> None:  # A failure fails the commit.
            used.add(message.partition())

        for event in events:
            while len(self._producer) > 20_000:
                self._producer.poll(0.01)
            self._producer.produce(
                self._name,
                event.payload,
                event.lane,
                headers=event.headers,
                on_delivery=note if len(used) < PARTITIONS else None,
            )
        if self._producer.flush(STALL_SECONDS):
            raise TimeoutError("Kafka did not take the backlog")
        self._ends = {n: end for n, end in self._offsets.ends(self._topic).items() if n in used}

    def release(self) -> None:
        """Returns when the worker has committed all of it."""
        self._producer.commit_transaction(STALL_SECONDS)
        last, moved_at = None, time.monotonic()
        while True:
            places = [TopicPartition(self._name, n) for n in self._ends]
            at = {each.partition: each.offset for each in self._watcher.committed(places, STALL_SECONDS)}
            if all(at.get(n, 0) >= end for n, end in self._ends.items()):
                return
            if at != last:
                last, moved_at = at, time.monotonic()
            if not self._worker.alive():
                raise failure("The worker ended.", self._log)
            if time.monotonic() - moved_at > STALL_SECONDS:
                raise failure(f"The worker committed nothing for {STALL_SECONDS} s.", self._log)
            time.sleep(POLL_SECONDS)


def _family(worker: Process) -> list[psutil.Process]:
    process = psutil.Process(worker.pid)
    return [process, *process.children(recursive=True)]


def _cpu_seconds(worker: Process) -> float:
    return sum(sum(process.cpu_times()[:4]) for process in _family(worker))


def _peak_bytes(worker: Process) -> int:
    """The kernel's own high-water mark, which no sampling could miss. Linux only."""
    peak = 0
    for process in _family(worker):
        with suppress(IndexError):  # A zombie has none.
            peak += int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return peak
