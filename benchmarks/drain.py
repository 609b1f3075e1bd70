"""Times a worker that drains a Kafka backlog, from outside and in the same way for every contender.

The backlog is written in one transaction, which consumers cannot see while it is open. The worker is by then
in its group, connected and warm. The clock starts with the commit, and stops when the group's committed
offsets have passed the last event. So neither start-up nor the producer's own work is timed.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from functools import partial
from types import ModuleType
from typing import Any

from confluent_kafka import Consumer, Message, Producer, TopicPartition

from benchmarks.trial import Result, Site
from benchmarks.worker import STALL_SECONDS, Job, installed, working
from benchmarks.workload import PARTITIONS, Workload
from laneway.runtime import kafka
from laneway.schemas.config import Config
from laneway.schemas.events.event import Event
from laneway.streams.topics.offsets import Offsets


def drain(site: Site, contender: ModuleType, workload: Workload, target: Mapping[str, Any]) -> Result:
    job = Job(site, target, workload.warm_up)
    with (
        installed(job.config),
        working(contender, job) as worker,
        closing(Backlog(job.config, job.config.target_names, worker.wait)) as backlog,
    ):
        backlog.load(workload.warming() * workload.warm_ups(contender))
        backlog.release()
        backlog.load(workload.timed())
        return worker.timed(workload.events, backlog.release)


class Backlog:
    def __init__(
        self, config: Config, targets: Iterable[str], wait: Callable[[Callable[[], int]], None]
    ) -> None:
        """`wait` returns when its argument says that nothing is left."""
        self._name, self._wait = config.events_topic, wait
        self._watchers = [kafka.consumer(config, config.group(each)) for each in targets]  # They never join.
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
        for watcher in self._watchers:  # Each finds its coordinator now, and not on the clock.
            self._left(watcher)

    def release(self) -> None:
        """Returns when each target has committed all of it."""
        self._producer.commit_transaction(STALL_SECONDS)
        for watcher in self._watchers:
            self._wait(partial(self._left, watcher))

    def close(self) -> None:
        for watcher in self._watchers:
            watcher.close()

    def _left(self, watcher: Consumer) -> int:
        found = watcher.committed([TopicPartition(self._name, n) for n in self._ends], STALL_SECONDS)
        return sum(max(self._ends[each.partition] - each.offset, 0) for each in found)
