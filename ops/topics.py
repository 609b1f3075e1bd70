"""The deployment's Kafka topics."""

import time
from dataclasses import dataclass, field

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

from ..outbox.properties import heartbeat_topic
from ..schemas import kafka
from ..schemas.config import Config
from ..schemas.errors import LanewayError
from ..sinks.registry import effect_options, is_effect

CREATE_SECONDS = 30
MAX_REPLICAS = 3
#: Producers fill batches up to this size, and a topic's limit applies to the batch.
_BATCH_BYTES = 2**20
_SIZE = "max.message.bytes"


@dataclass(frozen=True)
class Plan:
    name: str
    partitions: int
    repair: str | None = None
    """What to do about another partition count. None if any count will do."""
    max_message_bytes: int | None = None
    settings: dict[str, str] = field(default_factory=dict)

    def configuration(self, replicas: int) -> dict[str, str]:
        # A cluster that compacts by default would keep only the last event of each lane.
        settings = {"cleanup.policy": "delete", **self.settings}
        if self.max_message_bytes:
            settings[_SIZE] = str(self.max_message_bytes)
        if replicas >= MAX_REPLICAS:
            settings["min.insync.replicas"] = "2"
        return settings


def plans(config: Config) -> list[Plan]:
    largest = max(config.max_event_bytes, _BATCH_BYTES)
    moved = (
        "another count sends a lane's events to another partition, so set `partitions` to the topic's count "
        "(`laneway repartition` raises that safely)"
    )
    ordered = "commands must stay in order, so delete the topic and run `laneway init` again"
    found = [
        Plan(config.events_topic, config.partitions, moved, largest + kafka.ENVELOPE_BYTES),
        Plan(config.dlq_topic, 1, max_message_bytes=largest + 2 * kafka.ENVELOPE_BYTES),
        Plan(config.resolved_topic, 1),
        Plan(config.admin_topic, 1, ordered),
        Plan(config.results_topic, 1),
    ]
    if config.relay.kind == "debezium":
        found.append(Plan(heartbeat_topic(config), 1, settings={"retention.ms": "3600000"}))
    effects = [effect_options(config, name) for name in config.target_names if is_effect(config, name)]
    for topic in sorted({each.outcomes_topic for each in effects if each.outcomes_topic}):
        if topic in {plan.name for plan in found}:
            raise config.error("targets", f"outcomes_topic is {topic}, which Laneway uses; choose another")
        found.append(Plan(topic, config.partitions))
    return found


def create_topics(config: Config) -> kafka.Topic:
    """Create the missing ones, and raise size limits that are too low. Returns the events topic."""
    admin, wanted = kafka.admin(config), plans(config)
    try:
        if missing := [plan for plan in wanted if _existing(config, admin, plan) is None]:
            _create(config, admin, missing)
        topics = [_ready(config, admin, plan) for plan in wanted]
        for plan in wanted:
            if plan not in missing and not _fits(admin, plan):
                _enlarge(admin, plan)
    except KafkaException as error:
        raise LanewayError(
            f"Kafka refused to set up the topics of '{config.name}': {kafka.reason(error)}; check "
            "replication_factor, and that this user may create and configure topics"
        ) from None
    return topics[0]


def verify_topics(config: Config) -> None:
    """Raise a LanewayError, naming the fix, unless every topic is as `create_topics` leaves it."""
    admin = kafka.admin(config)
    for plan in plans(config):
        if _existing(config, admin, plan) is None:
            raise kafka.TopicMissing(plan.name)
        try:
            fits = _fits(admin, plan)
        except KafkaException as error:
            raise kafka.unreachable(config, error) from None
        if not fits:
            raise LanewayError(f"{_SIZE} of {plan.name} is too low for max_event_bytes; run `laneway init`")


def _existing(config: Config, admin: AdminClient, plan: Plan) -> kafka.Topic | None:
    topic = kafka.describe_topic(config, admin, plan.name)
    if topic and plan.repair and topic.partitions != plan.partitions:
        raise LanewayError(
            f"the topic {plan.name} has {topic.partitions} partitions instead of {plan.partitions}; "
            f"{plan.repair}"
        )
    return topic


def _create(config: Config, admin: AdminClient, missing: list[Plan]) -> None:
    brokers = len(admin.describe_cluster(request_timeout=kafka.REQUEST_TIMEOUT_SECONDS).result().nodes)
    replicas = config.replication_factor or min(brokers, MAX_REPLICAS)
    requests = [
        NewTopic(it.name, it.partitions, replicas, config=it.configuration(replicas)) for it in missing
    ]
    for created in admin.create_topics(requests, request_timeout=CREATE_SECONDS).values():
        try:
            created.result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise


def _ready(config: Config, admin: AdminClient, plan: Plan) -> kafka.Topic:
    """Brokers learn of a new topic a moment after it was created."""
    deadline = time.monotonic() + CREATE_SECONDS
    while (topic := _existing(config, admin, plan)) is None:
        if time.monotonic() > deadline:
            raise LanewayError(f"the topic {plan.name} was created but does not appear; run this again")
        time.sleep(0.05)
    return topic


def _fits(admin: AdminClient, plan: Plan) -> bool:
    if plan.max_message_bytes is None:
        return True
    resource = ConfigResource(ResourceType.TOPIC, plan.name)
    asked = admin.describe_configs([resource], request_timeout=kafka.REQUEST_TIMEOUT_SECONDS)
    return int(asked[resource].result()[_SIZE].value) >= plan.max_message_bytes


def _enlarge(admin: AdminClient, plan: Plan) -> None:
    """A limit is never lowered: larger events may still be in the outbox or the ledger."""
    entry = ConfigEntry(_SIZE, str(plan.max_message_bytes), incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(ResourceType.TOPIC, plan.name, incremental_configs=[entry])
    admin.incremental_alter_configs([resource], request_timeout=CREATE_SECONDS)[resource].result()
