"""How many copies of a topic a cluster can keep, and whether a topic keeps as many."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType  # type: ignore[attr-defined]

from ..runtime import kafka
from ..runtime.errors import LanewayError
from ..schemas.config import Config

MAX_REPLICAS = 3
IN_SYNC, UNCLEAN = "min.insync.replicas", "unclean.leader.election.enable"


class Cluster(NamedTuple):
    replicas: int
    """What a topic should have. Brokers that are down count, as far as anything shows that they exist."""
    in_sync: int
    """The brokers' own minimum, or 1."""

    def least_in_sync(self, replicas: int) -> int:
        """Two copies of each acknowledged write, or the cluster's minimum, while one broker may be away."""
        return max(min(max(self.in_sync, 2), replicas - 1), 1)


def survey(admin: AdminClient) -> Cluster:
    metadata = admin.list_topics(timeout=kafka.REQUEST_TIMEOUT_SECONDS)
    brokers = set(metadata.brokers)
    for topic in metadata.topics.values():
        brokers.update(id for partition in topic.partitions.values() for id in partition.replicas)
    settings: dict[str, str] = {}
    broker = ConfigResource(ResourceType.BROKER, str(min(metadata.brokers, default=0)))
    with suppress(KafkaException):  # That takes a right which few users have.
        asked = admin.describe_configs([broker], request_timeout=kafka.REQUEST_TIMEOUT_SECONDS)
        settings = {name: entry.value for name, entry in asked[broker].result().items()}
    # No consumer group works with fewer brokers than the offsets' topic asks for.
    size = max(len(brokers), int(settings.get("offsets.topic.replication.factor") or 1))
    replicas = max(min(size, MAX_REPLICAS), int(settings.get("default.replication.factor") or 1))
    return Cluster(replicas, int(settings.get(IN_SYNC) or 1))


def corrections(cluster: Cluster, replicas: int, settings: dict[str, str]) -> dict[str, str]:
    """The settings under which a topic can lose acknowledged events or take none, with their right values."""
    found, least = {}, cluster.least_in_sync(replicas)
    # Older brokers refuse every write to a topic that asks for more than it has. Kafka 3.3 makes one such out
    # of the settings of an earlier request that it refused.
    if not least <= int(settings.get(IN_SYNC) or 1) <= replicas:
        found[IN_SYNC] = str(least)
    if settings.get(UNCLEAN) == "true" and replicas > 1:
        found[UNCLEAN] = "false"
    return found


def replicas_of(admin: AdminClient, name: str) -> tuple[int, int]:
    """The fewest replicas that a partition has, and the fewest that are in sync."""
    partitions = admin.list_topics(name, kafka.REQUEST_TIMEOUT_SECONDS).topics[name].partitions.values()
    replicas = min((len(each.replicas) for each in partitions), default=1)
    return replicas, min((len(each.isrs) for each in partitions), default=0)


def weaknesses(
    config: Config, admin: AdminClient, cluster: Cluster, name: str, settings: dict[str, str]
) -> Iterator[LanewayError | str]:
    """Failures, and warnings as text."""
    replicas, in_sync = replicas_of(admin, name)
    if replicas < (wanted := config.replication_factor or cluster.replicas):
        yield LanewayError(
            f"{name} has a replication factor of {replicas} where {wanted} is due, so a lost broker "
            "can lose events; add replicas with kafka-reassign-partitions, or accept that with "
            f"replication_factor = {replicas}"
        )
    elif replicas < cluster.replicas:
        yield f"{name} has a replication factor of {replicas}, and the cluster allows {cluster.replicas}"
    for setting, right in corrections(cluster, replicas, settings).items():
        too_high = setting == IN_SYNC and int(settings.get(setting) or 1) > replicas
        harm = "which is more than it has" if too_high else "so a lost broker can lose events"
        yield LanewayError(
            f"{setting} of {name} is {settings.get(setting)}, {harm}; "
            f"run `laneway init`, or set it to {right} with kafka-configs"
        )
    if in_sync < min(int(settings.get(IN_SYNC) or 1), replicas):
        yield LanewayError(f"{name} has too few replicas in sync to take writes; bring the brokers back")
    elif in_sync < replicas:
        yield f"a partition of {name} has {in_sync} of {replicas} replicas in sync; check the brokers"
