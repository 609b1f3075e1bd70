"""What an erasure cannot remove."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ...runtime.errors import MissingVariable
from ...schemas.config import Config
from ...sinks.base import Sink
from ...sinks.registry import MissingPackage, sink_class
from ..topics.topic import EventsTopic

_FOR_EVER_MS = 1000 * 365 * 86_400_000


@dataclass(frozen=True)
class Retained:
    topic: str
    holds: str
    until: str | None
    """None if the topic has no limit in time."""
    compacted: bool | None
    """None if this user may not read its settings."""


def in_kafka(config: Config, type: str) -> list[Retained]:
    """Kafka deletes whole segments, each by its newest record. So the time that one stays open counts too."""
    origin = config.sources[type].topic if type in config.sources else config.events_topic
    holds = {
        origin: "the record's earlier events, with their payloads",
        config.dlq_topic: "its dead letters, if it had any, with their payloads",
    }
    return [
        _retained(topic, what, EventsTopic(config, name=topic).settings()) for topic, what in holds.items()
    ]


def _retained(topic: str, what: str, settings: dict[str, str]) -> Retained:
    if not settings:
        return Retained(topic, what, None, None)
    kept = int(settings["retention.ms"])
    life, until = kept + int(settings.get("segment.ms") or 0), None
    if kept >= 0 and life < _FOR_EVER_MS and "delete" in settings["cleanup.policy"]:
        until = (datetime.now(UTC) + timedelta(milliseconds=life)).isoformat(timespec="seconds")
    return Retained(topic, what, until, "compact" in settings["cleanup.policy"])


def in_target(config: Config, target: str) -> str:
    try:
        return sink_class(config, target).tombstone
    except (MissingVariable, MissingPackage):
        return Sink.tombstone
