"""The deployment's Kafka topics."""

from collections.abc import Iterator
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

from ..outbox.relays.debezium.properties import heartbeat_topic
from ..runtime import kafka
from ..runtime.errors import LanewayError
from ..runtime.waiting import until
from ..schemas.config import Config
from ..sinks.registry import effect_options, is_effect
from .durability import IN_SYNC, MAX_REPLICAS, Cluster, corrections, replicas_of, survey, weaknesses

CREATE_SECONDS = 30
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

    def configuration(self, cluster: Cluster, replicas: int) -> dict[str, str]:
        # A cluster that compacts by default would keep only the last event of each lane.
        settings = {"cleanup.policy": "delete", **self.settings}
        if self.max_message_bytes:
            settings[_SIZE] = str(self.max_message_bytes)
        if replicas >= MAX_REPLICAS:
            settings[IN_SYNC] = str(cluster.least_in_sync(replicas))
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
        Plan(config.erasures_topic, 1, settings={"retention.ms": "-1", "retention.bytes": "-1"}),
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
    """Create the missing ones, and correct limits that are too low or unsafe. Returns the events topic."""
    admin, wanted = kafka.admin(config), plans(config)
    try:
        missing, cluster = [plan for plan in wanted if _existing(config, admin, plan) is None], survey(admin)
        if missing:
            _create(config, admin, cluster, missing)
        topics = [_ready(config, admin, plan) for plan in wanted]
        for plan in wanted:
            _correct(admin, cluster, plan)
    except KafkaException as error:
        raise LanewayError(
            f"Kafka refused to set up the topics of '{config.name}': {kafka.reason(error)}; check that all "
            "brokers are up, replication_factor, and that this user may create and configure topics"
        ) from None
    return topics[0]


def verify_topics(config: Config) -> list[str]:
    """Raise a LanewayError, naming the fix, unless every topic is as it should be. Returns warnings."""
    admin, wanted = kafka.admin(config), plans(config)
    for plan in wanted:
        if _existing(config, admin, plan) is None:
            raise kafka.TopicMissing(plan.name)
    try:
        cluster = survey(admin)
        found = [each for plan in wanted for each in _faults(config, admin, cluster, plan)]
    except KafkaException as error:
        raise kafka.unreachable(config, error) from None
    if failures := [each for each in found if isinstance(each, LanewayError)]:
        raise LanewayError(". ".join(map(str, failures)))
    return list(map(str, found))


def _faults(config: Config, admin: AdminClient, cluster: Cluster, plan: Plan) -> Iterator[LanewayError | str]:
    settings = kafka.topic_settings(admin, plan.name)
    if not _fits(plan, settings):
        yield LanewayError(f"{_SIZE} of {plan.name} is too low for max_event_bytes; run `laneway init`")
    if "compact" in (policy := settings["cleanup.policy"]):
        yield LanewayError(
            f"cleanup.policy of {plan.name} is '{policy}', which keeps only the last record of each key; "
            "set it to 'delete' with kafka-configs"
        )
    yield from weaknesses(config, admin, cluster, plan.name, settings)


def _existing(config: Config, admin: AdminClient, plan: Plan) -> kafka.Topic | None:
    topic = kafka.describe_topic(config, admin, plan.name)
    if topic and plan.repair and topic.partitions != plan.partitions:
        raise LanewayError(
            f"the topic {plan.name} has {topic.partitions} partitions instead of {plan.partitions}; "
            f"{plan.repair}"
        )
    return topic


def _create(config: Config, admin: AdminClient, cluster: Cluster, missing: list[Plan]) -> None:
    """A cluster can count brokers that are down and hidden from us, so it is asked for more first."""
    least = config.replication_factor or cluster.replicas
    for replicas in range(config.replication_factor or max(least, MAX_REPLICAS), least - 1, -1):
        requests = [
            NewTopic(it.name, it.partitions, replicas, config=it.configuration(cluster, replicas))
            for it in missing
        ]
        try:
            for created in admin.create_topics(requests, request_timeout=CREATE_SECONDS).values():
                if _code(created.exception()) != KafkaError.TOPIC_ALREADY_EXISTS:
                    created.result()
        except KafkaException as error:
            if replicas == least or _code(error) != KafkaError.INVALID_REPLICATION_FACTOR:
                raise
        else:
            return


def _code(error: BaseException | None) -> int | None:
    return error.args[0].code() if isinstance(error, KafkaException) else None


def _ready(config: Config, admin: AdminClient, plan: Plan) -> kafka.Topic:
    """Brokers learn of a new topic a moment after it was created."""
    if topic := until(lambda: _existing(config, admin, plan), CREATE_SECONDS):
        return topic
    raise LanewayError(f"the topic {plan.name} was created but does not appear; run this again")


def _fits(plan: Plan, settings: dict[str, str]) -> bool:
    return plan.max_message_bytes is None or int(settings[_SIZE]) >= plan.max_message_bytes


def _correct(admin: AdminClient, cluster: Cluster, plan: Plan) -> None:
    """A size limit is never lowered: larger events may still be in the outbox or the ledger."""
    settings = kafka.topic_settings(admin, plan.name, new=True)
    changes = corrections(cluster, replicas_of(admin, plan.name)[0], settings)
    if not _fits(plan, settings):
        changes[_SIZE] = str(plan.max_message_bytes)
    if changes:
        entries = [
            ConfigEntry(*each, incremental_operation=AlterConfigOpType.SET) for each in changes.items()
        ]
        resource = ConfigResource(ResourceType.TOPIC, plan.name, incremental_configs=entries)
        admin.incremental_alter_configs([resource], request_timeout=CREATE_SECONDS)[resource].result()
