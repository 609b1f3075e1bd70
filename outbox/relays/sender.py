"""Sends a batch to Kafka so that no event is ever readable before an earlier one of its lane.

An idempotent producer forbids duplicates, not gaps: v10 can expire in its queue while v11 gets through.
There are two remedies, and each batch gets the cheaper one.

- Waves: one event per lane in flight, and the next only once that is acknowledged. A batch of distinct lanes
  takes a single round trip, but a hot lane takes one for each event.
- A transaction: all or nothing, for the price of about three round trips.

Either way an event goes out only when its predecessors are in Kafka or go with it. That holds whatever
another relay, frozen or of the other kind, sends meanwhile: the worst it can add is a duplicate.

A wave may take as long as its size needs. A transaction has a fixed time, so a batch goes in pieces that the
link has been seen to carry well within it.
"""

import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate

import structlog
from confluent_kafka import KafkaError, KafkaException, Message, Producer, murmur2

from ...runtime import deadlines, kafka
from ...runtime.errors import LanewayError
from ...schemas.config import Config
from .records import MAX_RECORD_BYTES, Record

MAX_WAVES = 3
#: The most that librdkafka puts into one request, unless a single record is larger.
REQUEST_BYTES = 1_000_000
#: A broker refuses a transaction timeout above 15 minutes, unless it is told otherwise.
MAX_TRANSACTION_SECONDS = 900
START_SECONDS = 3
#: About what a record's headers add to it.
HEADER_BYTES = 250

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
        self._name, self._seconds = name, deadlines.delivery(config, least=seconds)
        self._transaction_seconds = deadlines.given(config, "transaction.timeout.ms") or min(
            self._seconds * 1.5, MAX_TRANSACTION_SECONDS
        )
        #: How long a piece should take, and the size for that: until more is known, on the slowest link.
        self._piece_seconds = min(self._seconds, self._transaction_seconds) / 2
        self._piece_bytes = self._piece_seconds * deadlines.SLOWEST_LINK
        self._topic, self._while_waiting = config.events_topic, while_waiting
        self._partitions = config.partitions
        self._ends: dict[int, int] = {}
        self._failure: KafkaError | None = None
        self._unacknowledged = 0
        self._in_transaction = False
        settings = {
            "message.max.bytes": MAX_RECORD_BYTES,
            "batch.size": REQUEST_BYTES,
            "linger.ms": 50,  # Every send ends in a flush, which does not linger.
        }
        self._plain = kafka.producer(config, settings | deadlines.patient(config, MAX_RECORD_BYTES))
        # The fixed id also aborts what a killed relay left open, which would hold up every reader.
        atomic = deadlines.expiring(min(self._seconds, self._transaction_seconds)) | {
            "transactional.id": f"{config.name}.{name}",
            "transaction.timeout.ms": int(self._transaction_seconds * 1000),
            "socket.timeout.ms": int(min(self._transaction_seconds, deadlines.MAX_REQUEST_SECONDS) * 1000),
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
        if len(waves := _waves(records)) <= MAX_WAVES or not self._name:
            self._send_waves(waves)
            return self._ends
        totals, start = [0, *accumulate(map(_size, records))], 0
        while start < len(records):
            end = max(bisect_right(totals, totals[start] + self._piece_bytes) - 1, start + 1)
            began = time.monotonic()
            self._send_piece(records[start:end])
            took = max(time.monotonic() - began, 1e-3)
            carried = (totals[end] - totals[start]) * self._piece_seconds / took
            # A quick piece shows only that the link is no slower than that.
            least = self._piece_bytes if took < self._piece_seconds else 0
            self._piece_bytes, start = max(carried, least), end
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

    def _send_piece(self, records: Sequence[Record]) -> None:
        if len(waves := _waves(records)) <= MAX_WAVES or self._start_transactions(0.05):
            self._send_waves(waves)
            return
        self._while_waiting()
        self._atomic.begin_transaction()
        self._in_transaction = True
        self._deliver(self._atomic, records)
        self._atomic.commit_transaction(self._seconds)
        self._in_transaction = False

    def _send_waves(self, waves: Sequence[Sequence[Record]]) -> None:
        for wave in waves:
            self._while_waiting()
            self._deliver(self._plain, wave)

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
                self._flush(producer, records)
                produce(topic, value, key, partition, on_delivery=report, headers=headers)
        self._flush(producer, records)
        if self._unacknowledged:
            raise LanewayError(f"Kafka did not acknowledge {self._unacknowledged} events")

    def _flush(self, producer: Producer, records: Sequence[Record]) -> None:
        """Each acknowledgement must come in the time that the largest request needs."""
        waiting, since = self._unacknowledged, time.monotonic()
        while producer.flush(0.5) and not self._failure:
            if self._unacknowledged < waiting:
                waiting, since = self._unacknowledged, time.monotonic()
            sizes = list(map(_size, records))
            limit = self._seconds + min(sum(sizes), max(sizes) + REQUEST_BYTES) / deadlines.SLOWEST_LINK
            if time.monotonic() - since > limit:
                problem = (
                    f"no acknowledgement in {limit:.0f} s; a broker may be down. "
                    "If the link is only slow, raise message.timeout.ms"
                )
                raise KafkaException(KafkaError(KafkaError._MSG_TIMED_OUT, problem))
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


def _size(record: Record) -> int:
    return len(record[0]) + len(record[1] or b"") + HEADER_BYTES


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
