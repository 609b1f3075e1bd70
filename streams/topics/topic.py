"""A target's topic as the lane agents of one process see it, and the metadata they commit with offsets."""

import math
import threading
import time
from collections.abc import Iterable
from typing import Any

import msgspec
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from ...runtime import kafka
from ...runtime.errors import Halt, LanewayError
from ...schemas.config import Config
from .continuity import versioned_id

METADATA_FORMAT = 1


class Mark(msgspec.Struct, frozen=True, array_like=True):
    """A write that a backend has acknowledged. `doubts.marks` says what it is for."""

    record: str
    version: int
    """0 for a record whose fence has yet to be read."""
    stored: bool
    """Whether the record had data at that version."""
    at: float


class OffsetMetadata(msgspec.Struct):
    laneway: int
    topic: str = ""
    """The topic's id. An offset means nothing in another topic of the same name."""
    ledger: int = 0
    """See `Position.mark`."""
    marks: tuple[Mark, ...] = ()
    top: int = 0
    """These two are those of `Marks`."""


def write_metadata(topic_id: str, mark: int, marks: tuple[Mark, ...] = (), top: int = 0) -> str:
    return msgspec.json.encode(OffsetMetadata(METADATA_FORMAT, topic_id, mark, marks, top)).decode()


def read_metadata(text: str | None) -> OffsetMetadata | None:
    """None for an offset that another tool set."""
    try:
        version = msgspec.json.decode(text or "", type=dict[str, object]).get("laneway")
        if isinstance(version, int) and version > METADATA_FORMAT:
            raise Halt(
                f"its offsets were committed in format {version}, and this release knows up to "
                f"{METADATA_FORMAT}; upgrade Laneway"
            )
        return msgspec.json.decode(text or "", type=OffsetMetadata)
    except msgspec.DecodeError:
        return None


class SourceMissing(LanewayError):
    def __init__(self, name: str) -> None:
        super().__init__(f"the topic {name} does not exist; its owner creates it, or its name is misspelt")


class EventsTopic:
    def __init__(self, config: Config, target: str | None = None, name: str | None = None) -> None:
        """The events topic, or the source's if `target` reads one, or another of ours by its `name`."""
        source = config.source_of(target) if target else None
        self.source = config.sources[source] if source else None
        self.name = self.source.topic if self.source else name or config.events_topic
        self._config, self._admin = config, kafka.admin(config)
        self._lock = threading.Lock()
        self._seen: kafka.Topic | None = None
        self._seen_at = -math.inf

    def describe(self, max_age: float = 0) -> kafka.Topic | None:
        """As it was at most `max_age` seconds ago. Raises a LanewayError if Kafka does not answer."""
        with self._lock:
            if time.monotonic() - self._seen_at >= max_age:
                self._seen = kafka.describe_topic(self._config, self._admin, self.name)
                if self._seen and self.source:
                    self._seen = kafka.Topic(versioned_id(self._seen.id, self.source), self._seen.partitions)
                self._seen_at = time.monotonic()
            return self._seen

    def topic(self) -> kafka.Topic:
        if (topic := self.describe()) is None:
            raise SourceMissing(self.name) if self.source else kafka.TopicMissing(self.name)
        return topic

    def settings(self) -> dict[str, str]:
        """Empty if this user may not read them."""
        try:
            return kafka.topic_settings(self._admin, self.name)
        except KafkaException as error:
            if error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                return {}
            raise kafka.unreachable(self._config, error) from None

    def may_be_compacted(self) -> bool:
        return "compact" in self.settings().get("cleanup.policy", "compact")

    def starts(self, partitions: Iterable[int]) -> dict[int, int]:
        """The first offset that retention has left in each partition."""
        earliest = OffsetSpec.earliest()  # type: ignore[no-untyped-call]
        return self._list_offsets(partitions, earliest)

    def _list_offsets(self, partitions: Iterable[int], spec: OffsetSpec, **options: Any) -> dict[int, int]:
        try:
            return kafka.list_offsets(self._admin, self.name, partitions, spec, **options)
        except KafkaException as error:
            raise kafka.unreachable(self._config, error) from None
