"""Sends a batch to Kafka so that no event is ever readable before an earlier one of its lane.

An idempotent producer forbids duplicates, not gaps: v10 can expire in its queue while v11 gets through.
There are two remedies, and each batch gets the cheaper one.

- Waves: one event per lane in flight, and the next only once that is acknowledged. A batch of distinct lanes
  takes a single round trip, but a hot lane takes one for each event.
- A transaction: all or nothing, for the price of about three round trips.

Either way an event goes out only when its predecessors are in Kafka or go with it. That holds whatever
another relay, frozen or of the other kind, sends meanwhile: the worst it can add is a duplicate.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import structlog
from confluent_kafka import KafkaError, KafkaException, Message, Producer, murmur2

from ..schemas import kafka
from ..schemas.config import Config
from ..schemas.errors import LanewayError
from .records import MAX_RECORD_BYTES

MAX_WAVES = 3
DELIVERY_SECONDS = 10
START_SECONDS = 3
Headers = list[tuple[str, str | bytes | None]]
#: Key, value and headers.
Record = tuple[bytes, bytes, Headers]

log = structlog.get_logger()


class Sender:
    """After any error, close it and make another.

    Senders of one `name` fence each other's transactions. Without a name it sends in waves only.
    """

    def __init__(
        self,
        config: Config,
        while_waiting: Callable[[], None],
        name: str | None = "relay",
        seconds: float | None = None,
    ) -> None:
        self._name, self._seconds = name, seconds or DELIVERY_SECONDS
        self._topic, self._while_waiting = config.events_topic, while_waiting
        self._partitions = config.partitions
        self._ends: dict[int, int] = {}
        self._failure: KafkaError | None = None
        self._unacknowledged = 0
        self._in_transaction = False
        settings = {
            "message.timeout.ms": int(self._seconds * 1000),
            "message.max.bytes": MAX_RECORD_BYTES,
            "batch.size": 1_000_000,
            "linger.ms": 50,  # Every send ends in a flush, which does not linger.
        }
        self._plain = kafka.producer(config, settings)
        # The fixed id also aborts what a killed relay left open, which would hold up every reader.
        atomic = {
            "transactional.id": f"{config.name}.{name}",
            "transaction.timeout.ms": int(self._seconds * 1500),
        }
        self._atomic = kafka.producer(config, settings | atomic) if name else self._plain
        # Left alone, a new producer can take a second to look up its topic.
        for producer in (self._plain, self._atomic):
            producer.list_topics(self._topic, kafka.REQUEST_TIMEOUT_SECONDS)
        self._transactional = False
        if name and (problem := self._start_transactions(START_SECONDS)):
            log.warning("Kafka transactions are not ready; until then a busy lane is slower", error=problem)

    def send(self, records: Sequence[Record]) -> dict[int, int]:
        """Returns once Kafka has them all, with the offset after the last one in each partition."""
        self._ends = {}
        waves = _waves(records)
        if len(waves) <= MAX_WAVES or not self._name or self._start_transactions(0.05):
            for wave in waves:
                self._while_waiting()
                self._deliver(self._plain, wave)
        else:
            self._atomic.begin_transaction()
            self._in_transaction = True
            self._deliver(self._atomic, records)
            self._atomic.commit_transaction(self._seconds)
            self._in_transaction = False
        return self._ends

    def serve(self) -> None:
        """The clients' log lines queue up until they are served."""
        self._plain.poll(0)
        try:
            self._atomic.poll(0)
        except KafkaException:
            if self._transactional:  # Otherwise it is the refusal that was logged, and waves will do.
                raise

    def close(self) -> None:
        for producer in (self._plain, self._atomic):
            with suppress(KafkaException):
                producer.purge()
                producer.poll(0)
        if self._in_transaction:
            with suppress(KafkaException):
                self._atomic.abort_transaction(1)

    def _start_transactions(self, timeout: float) -> str | None:
        """Why they cannot be used yet. A call that timed out is carried on by the next."""
        if not self._transactional:
            try:
                self._atomic.init_transactions(timeout)
            except KafkaException as error:
                return kafka.reason(error)
            self._transactional = True
        return None

    def _deliver(self, producer: Producer, records: Sequence[Record]) -> None:
        topic, produce, report = self._topic, producer.produce, self._report
        self._unacknowledged = len(records)
        for key, value, headers in records:
            # Not left to the producer, which would start using added partitions before we could halt.
            partition = murmur2(key, self._partitions)
            try:
                produce(topic, value, key, partition, on_delivery=report, headers=headers)
            except BufferError:  # [kafka] may set a queue smaller than a batch.
                self._flush(producer)
                produce(topic, value, key, partition, on_delivery=report, headers=headers)
        self._flush(producer)
        if self._unacknowledged:
            raise LanewayError(f"Kafka did not acknowledge {self._unacknowledged} events")

    def _flush(self, producer: Producer) -> None:
        deadline = time.monotonic() + 2 * self._seconds
        while producer.flush(0.5) and not self._failure and time.monotonic() < deadline:
            self._while_waiting()
        if self._failure:
            raise KafkaException(self._failure)

    def _report(self, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            self._failure = self._failure or error
            return
        self._unacknowledged -= 1
        partition, offset = message.partition(), message.offset()
        # A retry that the broker recognises as a duplicate may be acknowledged without an offset.
        if partition is not None and offset is not None and offset >= 0:
            self._ends[partition] = offset + 1


def _waves(records: Sequence[Record]) -> list[list[Record]]:
    """Wave n holds the nth event of each lane."""
    waves: list[list[Record]] = []
    depths: dict[bytes, int] = {}
    for record in records:
        depth = depths[record[0]] = depths.get(record[0], -1) + 1
        if depth == len(waves):
            waves.append([])
        waves[depth].append(record)
    return waves
