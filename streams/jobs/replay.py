"""The part of a backfill for types without a table: their events are read from the topic again."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from ...outbox.queries import schema_of
from ...schemas import kafka
from ...schemas.event import Event
from ...schemas.wire import Decoder
from .courier import Courier
from .kind import Context, Model, RestartRequired, Step, Waiting
from .passage import Ticket
from .restating import CHUNK_BYTES

MAX_ROUNDS, MAX_REMEMBERED = 20, 50_000
_QUIET_SECONDS = 5


class Stretch(Model):
    topic: str
    at: dict[int, int]
    ends: dict[int, int]
    round: int = 1
    sent: bool = False
    """Whether this round has sent anything."""


class Replay:
    """A replayed event can reach a sink without fences after a later, live one. That one is then replayed
    too, in a further round, until a round finds none."""

    def __init__(
        self, context: Context, courier: Courier, types: Sequence[str], wanted: Callable[[Event], bool]
    ) -> None:
        self._context, self._courier, self._wanted = context, courier, wanted
        self._types, self._decode = types, Decoder(types, context.config.max_event_bytes).decode
        #: The records that a round sent, if it was seen whole and they are few.
        self._sent: dict[int, set[str]] = {}

    def step(self, stretch: Stretch | None, limit: int) -> Step[Stretch]:
        offsets, name = self._courier.offsets, self._context.config.events_topic
        topic = offsets.topic()
        starts = offsets.starts(range(topic.partitions))
        if stretch is None:
            self._sent[1] = set()
            notes = [self._cut_short(f"has deleted {sum(starts.values())} offsets")] * any(starts.values())
            query = f"SELECT FROM {schema_of(self._context.config)}.relayed WHERE topic_id <> %s LIMIT 1"
            if self._context.source.execute(query, [topic.id]).fetchone() is not None:
                notes.append(f"{name} was once deleted and created again, so the replay lacks what it had")
            ends = offsets.ends(topic)
            total = sum(ends.values()) - sum(starts.values())
            return Step(Stretch(topic=topic.id, at=starts, ends=ends), notes=notes, total=total)
        if (stretch.topic, len(stretch.ends)) != (topic.id, topic.partitions):
            raise RestartRequired(f"{name} was created again, or repartitioned, during the replay")
        partition = next((n for n, end in stretch.ends.items() if stretch.at[n] < end), None)
        if partition is None:
            return self._next_round(stretch, offsets.ends(topic))

        at, end = stretch.at[partition], stretch.ends[partition]
        events, reached, count = self._read(partition, max(at, starts[partition]), end, limit)
        overrun = offsets.starts([partition])[partition] > at
        if (suspects := self._sent.get(stretch.round - 1)) is not None:
            events = [event for event in events if event.record in suspects]
        counts = self._courier.replay(events, Ticket(0, topic, {partition: reached})).counts if events else {}
        if (sent := self._sent.get(stretch.round)) is not None:
            sent.update(event.record for event in events)
            if len(sent) > MAX_REMEMBERED:
                del self._sent[stretch.round]
        changes = {"at": stretch.at | {partition: reached}, "sent": stretch.sent or bool(events)}
        notes = [self._cut_short("overtook it")] * overrun
        return Step(stretch.model_copy(update=changes), count, counts, notes)

    def _next_round(self, stretch: Stretch, ends: dict[int, int]) -> Step[Stretch]:
        if self._courier.fenced or self._courier.effect or not stretch.sent or ends == stretch.ends:
            return Step(stretch, done=True)
        if stretch.round == MAX_ROUNDS:
            note = "some records changed throughout the replay, and may have ended on an earlier event"
            return Step(stretch, notes=[note], done=True)
        self._sent.pop(stretch.round - 1, None)
        self._sent[stretch.round + 1] = set()
        return Step(Stretch(topic=stretch.topic, at=stretch.at, ends=ends, round=stretch.round + 1))

    def _cut_short(self, how: str) -> str:
        return (
            f"the replay was cut short: retention of {self._context.config.events_topic} {how}, so older "
            f"records of {', '.join(self._types)} may be missing; publish them again"
        )

    def _read(self, partition: int, at: int, end: int, limit: int) -> tuple[list[Event], int, int]:
        """The wanted events among the next `limit` records, the offset after those, and their count."""
        events: list[Event] = []
        count = size = 0
        with closing(self._courier.offsets.reader()) as consumer:
            consumer.assign([TopicPartition(self._context.config.events_topic, partition, at)])
            while at < end and count < limit and size < CHUNK_BYTES:
                message: Any = consumer.poll(_QUIET_SECONDS)
                if message is None:
                    raise Waiting(f"Kafka sends nothing from partition {partition}")
                if error := message.error():
                    if error.code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(error)
                    if message.offset() <= at and not count:
                        raise Waiting(f"a Kafka transaction is still open in partition {partition}")
                    return events, min(message.offset(), end), count
                if message.offset() >= end:
                    return events, end, count
                at, count = message.offset() + 1, count + 1
                event = self._decode(
                    message.key(), message.value(), kafka.headers_of(message), partition, at - 1
                )
                if event is not None and event.record and self._wanted(event):
                    events.append(event)
                    size += len(event.payload)
        return events, at, count
