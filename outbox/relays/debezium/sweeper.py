"""The relay role under Debezium: read the topic, and delete the outbox rows that are found there."""

import re
import time
from collections import deque
from contextlib import closing
from datetime import timedelta
from typing import NamedTuple, NoReturn

from confluent_kafka import IsolationLevel, Message, TopicPartition
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from ....runtime import kafka
from ....runtime.reader import NO_END, Reader
from ...queries import statement
from ..lease import Lease
from .supervisor import CHECK_SECONDS, Supervisor, Witness

BATCH_RECORDS = 5000
#: A commit reaches the WAL, and so Kafka, a moment before other sessions see its rows: longer with a
#: synchronous standby. A record without a row may be that, or a duplicate, so it is tried again for a while.
RETRY_SECONDS = (0.02, 0.2, 1.0, 5.0)
MAX_RETRIED_RECORDS = 20_000
#: How far the clocks of Postgres and Connect may differ, when the topic is searched for a row by time.
CLOCK_SKEW = timedelta(minutes=10)
_UUID = re.compile(rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Seen(NamedTuple):
    version: int
    id: str
    partition: int
    next_offset: int


def sweep(lease: Lease) -> NoReturn:
    reader = Reader(lease.config, lease.config.group("_sweeper"), lease.config.events_topic, follow=True)
    with closing(reader), closing(Supervisor(lease)) as supervisor:
        sweeper = Sweeper(lease, reader)
        while True:
            supervisor.tend()
            if witness := supervisor.overdue():
                sweeper.search(witness, supervisor)
            until = time.monotonic() + CHECK_SECONDS
            while time.monotonic() < until:
                sweeper.step()


class Sweeper:
    def __init__(self, lease: Lease, reader: Reader) -> None:
        self._lease, self._reader = lease, reader
        self._retries: list[deque[tuple[float, Seen]]] = [
            deque(maxlen=MAX_RETRIED_RECORDS) for _ in RETRY_SECONDS
        ]
        self._partitions = range(lease.config.partitions)
        self._follow_from(lease.relayed())

    def step(self) -> None:
        self._lease.keep()
        messages = self._reader.page(BATCH_RECORDS, RETRY_SECONDS[0] if self._retries[0] else 0.2)
        if seen := [each for each in map(_seen, messages) if each]:
            self._lease.confirm_topic()
            self._remove(seen, 0)
        for attempt, queue in enumerate(self._retries, 1):
            due = []
            while queue and queue[0][0] <= time.monotonic():
                due.append(queue.popleft()[1])
            if due:
                self._remove(due, attempt)

    def search(self, witness: Witness, supervisor: Supervisor) -> None:
        """Look for an overdue row's record: first ahead, then behind, as its retries may have run out."""
        # The true ends. The consumer's own stop at a transaction that a killed relay has left open.
        latest, level = OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED  # type: ignore[no-untyped-call]
        topic = self._lease.config.events_topic
        ends = kafka.list_offsets(self._lease.admin, topic, self._partitions, latest, isolation_level=level)
        self._read_to(ends)
        if supervisor.waiting(witness):
            since = int((witness.time - CLOCK_SKEW).timestamp() * 1000)
            times = [TopicPartition(topic, n, since) for n in self._partitions]
            starts = self._reader.consumer.offsets_for_times(times, kafka.REQUEST_TIMEOUT_SECONDS)
            # Where no record is that recent, Kafka answers "the end", which may move before we fetch.
            self._follow_from({s.partition: s.offset if s.offset >= 0 else ends[s.partition] for s in starts})
            self._read_to(ends)
        if supervisor.waiting(witness):
            self._lease.confirm_topic()
            raise supervisor.give_up(witness)

    def _read_to(self, ends: dict[int, int]) -> None:
        while any(self._reader.reached[n] < end for n, end in ends.items()):
            self.step()

    def _follow_from(self, starts: dict[int, int]) -> None:
        for partition in self._partitions:
            self._reader.end(partition)
        self._reader.begin({n: range(starts.get(n, 0), NO_END) for n in self._partitions})

    def _remove(self, seen: list[Seen], attempt: int) -> None:
        # Array literals: adapting a list costs more than all the rest.
        arrays = ("{" + ",".join(map(str, column)) + "}" for column in zip(*seen, strict=True))
        values = dict(zip(("versions", "ids", "partitions", "ends"), arrays, strict=True))
        rows = self._lease.connection.execute(
            statement(self._lease.config, "sweep"), {"topic": self._lease.topic_id, **values}, prepare=False
        )
        if (missed := {version for (version,) in rows}) and attempt < len(RETRY_SECONDS):
            due = time.monotonic() + RETRY_SECONDS[attempt]
            self._retries[attempt].extend((due, each) for each in seen if each.version in missed)


def _seen(message: Message) -> Seen | None:
    headers = dict(kafka.headers_of(message))
    version, id = headers.get("ce_sequence"), headers.get("ce_id")
    if not (isinstance(version, bytes) and version.isdigit() and len(version) < 19):
        return None
    if not (isinstance(id, bytes) and _UUID.fullmatch(id)):
        return None
    return Seen(int(version), id.decode(), message.partition() or 0, (message.offset() or 0) + 1)
