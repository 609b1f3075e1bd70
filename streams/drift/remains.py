"""What an erasure cannot remove."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import ConfigResource, ResourceType  # type: ignore[attr-defined]

from ...schemas import kafka
from ...schemas.config import Config
from ...schemas.errors import MissingVariable
from ...sinks.base import Sink
from ...sinks.registry import MissingPackage, sink_class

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
    admin, found = kafka.admin(config), []
    resources = [ConfigResource(ResourceType.TOPIC, topic) for topic in holds]
    for resource, answer in admin.describe_configs(
        resources, request_timeout=kafka.REQUEST_TIMEOUT_SECONDS
    ).items():
        try:
            settings = {name: entry.value for name, entry in answer.result().items()}
        except KafkaException as error:
            if error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                found.append(Retained(resource.name, holds[resource.name], None, None))
                continue
            raise kafka.unreachable(config, error) from None
        kept = int(settings["retention.ms"])
        life, until = kept + int(settings.get("segment.ms") or 0), None
        if kept >= 0 and life < _FOR_EVER_MS and "delete" in settings["cleanup.policy"]:
            until = (datetime.now(UTC) + timedelta(milliseconds=life)).isoformat(timespec="seconds")
        found.append(
            Retained(resource.name, holds[resource.name], until, "compact" in settings["cleanup.policy"])
        )
    return sorted(found, key=lambda each: each.topic != origin)


def in_target(config: Config, target: str) -> str:
    try:
        return sink_class(config, target).tombstone
    except (MissingVariable, MissingPackage):
        return Sink.tombstone
