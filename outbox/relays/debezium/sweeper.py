"""The relay role under Debezium: read the topic, and delete the outbox rows that are found there."""

import re
import time
from collections import deque
from contextlib import closing
from datetime import timedelta
from typing import NamedTuple, NoReturn

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from ....runtime import kafka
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
    # Partitions are assigned and nothing is committed. No target's group can have this name.
    settings = {"auto.offset.reset": "earliest", "enable.partition.eof": True}
    consumer = kafka.consumer(lease.config, lease.config.group("_sweeper"), settings)
    with closing(consumer), closing(Supervisor(lease)) as supervisor:
        sweeper = Sweeper(lease, consumer)
        while True:
            supervisor.tend()
            if witness := supervisor.overdue():
                sweeper.search(witness, supervisor)
            until = time.monotonic() + CHECK_SECONDS
            while time.monotonic() < until:
                sweeper.step()


class Sweeper:
    def __init__(self, lease: Lease, consumer: Consumer) -> None:
        self._lease, self._consumer = lease, consumer
        self._retries: list[deque[tuple[float, Seen]]] = [
            deque(maxlen=MAX_RETRIED_RECORDS) for _ in RETRY_SECONDS
        ]
        starts = lease.relayed()
        self._partitions = range(lease.config.partitions)
        self._reached = dict.fromkeys(self._partitions, 0) | starts
        consumer.assign([self._at(n, starts.get(n, OFFSET_BEGINNING)) for n in self._partitions])

    def step(self) -> None:
        self._lease.keep()
        first = self._consumer.poll(RETRY_SECONDS[0] if self._retries[0] else 0.2)
        messages = [] if first is None else [first, *self._consumer.consume(BATCH_RECORDS - 1, 0)]
        if seen := [each for each in map(self._read, messages) if each]:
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
        timeout = kafka.REQUEST_TIMEOUT_SECONDS
        # The true ends. The consumer's own stop at a transaction that a killed relay has left open.
        latest, level = OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED  # type: ignore[no-untyped-call]
        topic = self._lease.config.events_topic
        ends = kafka.list_offsets(self._lease.admin, topic, self._partitions, latest, isolation_level=level)
        self._read_to(ends)
        if supervisor.waiting(witness):
            since = int((witness.time - CLOCK_SKEW).timestamp() * 1000)
            starts = self._consumer.offsets_for_times([self._at(n, since) for n in self._partitions], timeout)
            # Where no record is that recent, Kafka answers "the end", which may move before we fetch.
            self._reached = {s.partition: s.offset if s.offset >= 0 else ends[s.partition] for s in starts}
            self._consumer.unassign()
            self._consumer.assign([self._at(n, offset) for n, offset in self._reached.items()])
            self._read_to(ends)
        if supervisor.waiting(witness):
            self._lease.confirm_topic()
            raise supervisor.give_up(witness)

    def _read_to(self, ends: dict[int, int]) -> None:
        while any(self._reached[n] < end for n, end in ends.items()):
            self.step()

    def _read(self, message: Message) -> Seen | None:
        partition, offset = message.partition() or 0, message.offset() or 0
        if error := message.error():
            if error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            self._reached[partition] = offset  # Past any transaction markers.
            return None
        self._reached[partition] = offset + 1
        headers = dict(kafka.headers_of(message))
        version, id = headers.get("ce_sequence"), headers.get("ce_id")
        if not (isinstance(version, bytes) and version.isdigit() and len(version) < 19):
            return None
        if not (isinstance(id, bytes) and _UUID.fullmatch(id)):
            return None
        return Seen(int(version), id.decode(), partition, offset + 1)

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

    def _at(self, partition: int, offset: int) -> TopicPartition:
        return TopicPartition(self._lease.config.events_topic, partition, offset)
