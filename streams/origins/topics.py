"""The origins without a table. Their records are what a topic retains, under the versions that they came
with."""

import sqlite3
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from itertools import islice
from typing import Any

from ...outbox.queries import schema_of
from ...runtime import kafka
from ...runtime.postgres import Connection
from ...schemas.commands import Refusal
from ...schemas.config import Config
from ...schemas.events.event import Event
from ...schemas.events.wire import Decoder, key_text
from .. import ledger
from ..ledger.erasures import Erasures
from ..sources.decoder import SourceDecoder
from ..sources.erased import Erased
from ..sources.records import Record
from ..topics.erasure_log import read_erasures
from ..topics.offsets import Offsets
from .base import CHUNK_BYTES, Chunk, Origin, Page, Place, Reading, Stretch, Waiting
from .end import End
from .tables import Key

MAX_ROUNDS, MAX_REMEMBERED, SURVEY_RECORDS = 20, 50_000, 20_000
_QUIET_SECONDS = 5


def born_at(source: Connection, config: Config, type: str, topic: kafka.Topic) -> dict[int, int] | None:
    """By partition, an offset before which the type has no event. None if a former topic may have had one."""
    rows = source.execute(
        "SELECT topic_id, partition, r.next_offset, coalesce(b.next_offset, 0) FROM"
        f" {schema_of(config)}.relayed r"
        f" LEFT JOIN (SELECT * FROM {schema_of(config)}.births WHERE type = %s) b USING"
        " (topic_id, partition)",
        [type.lower()],
    ).fetchall()
    if any(id != topic.id and reached > born for id, _, reached, born in rows):
        return None
    return {n: born for id, n, _, born in rows if id == topic.id}


class _TopicOrigin(Origin):
    """A sink with fences is given only each record's last event. One without is given them all, and can get
    one after a later, live event. That one is then listed too, in a further round, until a round finds
    none."""

    complete = False

    def __init__(self, reading: Reading, types: Sequence[str]) -> None:
        super().__init__(reading, types)
        #: The records that a round listed, if it was seen whole and they are few.
        self._sent: dict[int, set[str]] = {}
        #: Each record's highest version, in a temporary file, and the stretch that it is of.
        self._last: tuple[sqlite3.Connection, object] | None = None

    @cached_property
    def _offsets(self) -> Offsets:
        return Offsets(self.config, self.reading.target)

    @abstractmethod
    def _decode(self, messages: Sequence[Any]) -> Sequence[Event | None]: ...

    def close(self) -> None:
        if self._last:
            self._last[0].close()
            self._last = None

    def estimate(self) -> int:
        self._filter()
        return 0

    def page(self, place: Place, limit: int) -> Page:
        reading, sample = self.reading, self.reading.fenced and self.reading.sample
        offsets, stretch, topic = self._offsets, place.stretch, self._offsets.topic()
        starts = offsets.starts(range(topic.partitions))
        nothing = Chunk(End(topic=topic))
        if stretch is None or (stretch.topic, len(stretch.ends)) != (topic.id, topic.partitions):
            self._sent, ends = {1: set()}, offsets.ends(topic)
            if sample:  # The newest records, as nothing later can have replaced them unseen.
                starts = {n: max(at, ends[n] - sample // len(ends) - 1) for n, at in starts.items()}
            begun = Place(stretch=Stretch(topic=topic.id, at=starts, ends=ends))
            return Page(nothing, begun, 0, total=sum(ends.values()) - sum(starts.values()))
        partition = next((n for n, end in stretch.ends.items() if stretch.at[n] < end), None)
        if partition is None:
            return self._next_round(stretch, nothing, offsets.ends(topic))

        at = max(stretch.at[partition], starts[partition])
        messages, reached = self._fetch(partition, at, stretch.ends[partition], limit)
        events = list(filter(self._filter(), self._named(messages)))
        if reading.fenced:
            events = self._last_of(events, stretch, stretch.at if sample else starts)
        if (suspects := self._sent.get(stretch.round - 1)) is not None:
            events = [event for event in events if event.record in suspects]
        if reading.repeats and (sent := self._sent.get(stretch.round)) is not None:
            sent.update(event.record for event in events)
            if len(sent) > MAX_REMEMBERED:
                del self._sent[stretch.round]
        changes = {"at": stretch.at | {partition: reached}, "sent": stretch.sent or bool(events)}
        chunk = Chunk(End(topic=topic, offsets={partition: reached}), events)
        return Page(chunk, Place(stretch=stretch.model_copy(update=changes)), len(messages))

    def reread(self, keys: Sequence[Mapping[str, object]]) -> Chunk:
        """It reads the whole topic. A record that the topic no longer has is left out."""
        topic, last = self._offsets.topic(), dict[str, Event]()
        ends = self._offsets.ends(topic)
        for event in self._all(self._offsets.starts(ends), ends):
            if self.key_of(event) in keys and event.version >= last.get(event.record, event).version:
                last[event.record] = event
        return Chunk(End(topic=topic, offsets=ends), list(last.values()))

    def key_of(self, event: Event) -> Key:
        return {name: key_text(value) for name, value in event.key.items()} | {"": event.tenant}

    def some_records(self, count: int) -> list[str]:
        ends = self._offsets.ends(self._offsets.topic(), stable=True)
        starts = {n: max(at, ends[n] - 10 * count) for n, at in self._offsets.starts(ends).items()}
        return [event.record for event in islice(self._all(starts, ends), count)]

    def shortfall(self) -> str | None:
        offsets, topic = self._offsets, self._offsets.topic()
        starts = offsets.starts(range(topic.partitions))
        for type in self.types:
            if (born := self._born(type, topic)) is None:
                return f"{offsets.name} was once deleted and created again"
            if any(at > born.get(n, 0) for n, at in starts.items()):
                return f"retention has deleted the older part of {offsets.name}"
        return None

    def _born(self, type: str, topic: kafka.Topic) -> Mapping[int, int] | None:
        return {}

    def _filter(self) -> Callable[[Event], bool]:
        return self.reading.scope.of_events(self.config.all_types[self.types[0]].key or ())

    def _next_round(self, stretch: Stretch, nothing: Chunk, ends: dict[int, int]) -> Page:
        done = Place(stretch=stretch, scanned=True)
        if not (self.reading.repeats and stretch.sent) or ends == stretch.ends:
            return Page(nothing, done, 0)
        if stretch.round == MAX_ROUNDS:
            note = "some records changed throughout the replay, and may have ended on an earlier event"
            return Page(nothing, done, 0, [note])
        self._sent.pop(stretch.round - 1, None)
        self._sent[stretch.round + 1] = set()
        following = Stretch(topic=stretch.topic, at=stretch.at, ends=ends, round=stretch.round + 1)
        return Page(nothing, Place(stretch=following), 0)

    def _last_of(self, events: list[Event], stretch: Stretch, starts: Mapping[int, int]) -> list[Event]:
        if self._last is None or self._last[1] != (stretch.topic, stretch.ends):
            self.close()
            index = sqlite3.connect("")
            index.execute("CREATE TABLE last (record text PRIMARY KEY, version integer) WITHOUT ROWID")
            index.executemany(
                "INSERT INTO last VALUES (?, ?) ON CONFLICT (record)"
                " DO UPDATE SET version = max(version, excluded.version)",
                ((event.record, event.version) for event in self._all(starts, stretch.ends)),
            )
            self._last = index, (stretch.topic, stretch.ends)
        later = "SELECT 1 FROM last WHERE record = ? AND version > ?"
        ask = self._last[0].execute
        return [*{e.record: e for e in events if not ask(later, [e.record, e.version]).fetchone()}.values()]

    def _all(self, starts: Mapping[int, int], ends: Mapping[int, int]) -> Iterator[Event]:
        return (event for messages in self._pages(starts, ends) for event in self._named(messages))

    def _named(self, messages: Sequence[Any]) -> list[Event]:
        return [event for event in self._decode(messages) if event and event.record]

    def _pages(self, starts: Mapping[int, int], ends: Mapping[int, int]) -> Iterator[list[Any]]:
        for partition, end in ends.items():
            at = starts[partition]
            while at < end:
                self.reading.attend(None)
                messages, at = self._fetch(partition, at, end, SURVEY_RECORDS)
                yield messages

    def _fetch(self, partition: int, at: int, end: int, limit: int) -> tuple[list[Any], int]:
        messages: list[Any] = []
        size = 0
        with closing(self._offsets.reader()) as reader:
            reader.begin({partition: range(at, end)})
            while reader.unread and len(messages) < limit and size < CHUNK_BYTES:
                if not (page := reader.page(1, _QUIET_SECONDS)) and reader.unread:
                    raise Waiting(f"Kafka sends nothing from partition {partition}")
                messages += page
                size += sum(map(len, page))
        if reader.reached[partition] <= at < end:
            raise Waiting(f"a Kafka transaction is still open in partition {partition}")
        return messages, reader.reached[partition]


class PublishedOrigin(_TopicOrigin):
    """The configuration does not say whether a type comes from `publish` or from spools, so this is both."""

    def lift(self, floor: int) -> None:
        """A spool's version is its node's clock."""
        super().lift(max(floor, time.time_ns() // 1000))

    def version_above(self) -> int:
        self.lift(0)
        return super().version_above()

    def _born(self, type: str, topic: kafka.Topic) -> Mapping[int, int] | None:
        return born_at(self.reading.source, self.config, type, topic)

    def _decode(self, messages: Sequence[Any]) -> Sequence[Event | None]:
        decode = Decoder(self.types, self.config.max_event_bytes).decode
        return [decode(m.key(), m.value(), kafka.headers_of(m), m.partition(), m.offset()) for m in messages]


class ForeignOrigin(_TopicOrigin):
    """It is read for a target, as the memory of large values belongs to one."""

    through_outbox = False

    def version_above(self) -> int:
        raise Refusal(f"the versions of '{self.types[0]}' are those of its topic's owner, who must send that")

    def history(self, ends: Mapping[int, int]) -> Iterator[tuple[Record, Event]]:
        """All that these partitions retain, also what is erased and what names no record."""
        for messages in self._pages(self._offsets.starts(ends), ends):
            yield from ((record, event) for record, event in self._events(messages, None) if event)

    @cached_property
    def _erasures(self) -> Erasures:
        with closing(ledger.connect(self.config)) as connection:
            return read_erasures(connection, self.config)

    def _decode(self, messages: Sequence[Any]) -> Sequence[Event | None]:
        return [event for _, event in self._events(messages, self._erasures)]

    def _events(
        self, messages: Sequence[Any], erasures: Erasures | None
    ) -> Iterator[tuple[Record, Event | None]]:
        epoch, topic = self.config.sources[self.types[0]].epoch, self._offsets.topic()
        records = [Record.fetched(message, epoch) for message in messages]
        erased = Erased(erasures, topic.id) if erasures else None
        with closing(SourceDecoder(self.config, self.reading.target, topic.partitions)) as reader:
            while records:
                events = reader.read(records, again=True, erased=erased)
                yield from zip(records, events, strict=False)
                records = records[len(events) :]
