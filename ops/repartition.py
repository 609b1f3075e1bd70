"""Raises the partition count. Lanes move, so every event in the topic must be finished first."""

from contextlib import closing

import structlog
from confluent_kafka import KafkaException
from confluent_kafka.cimpl import NewPartitions

from ..outbox.relays import health
from ..outbox.relays.debezium import setup as debezium
from ..outbox.relays.debezium import slot
from ..runtime import kafka, postgres
from ..runtime.errors import ConfigError, LanewayError
from ..runtime.waiting import until
from ..schemas.config import Config
from ..streams import ledger
from ..streams.ledger.reports import read_reports
from ..streams.topics.offsets import Offsets
from .topics import CREATE_SECONDS

_PLACE = "UPDATE targets SET partitions = %s WHERE deployment = %s AND name = ANY (%s)"
log = structlog.get_logger()


class Repartition:
    def __init__(self, config: Config, count: int) -> None:
        self._config, self._count, self._offsets = config, count, Offsets(config)
        self._targets = [name for name in config.target_names if config.source_of(name) is None]
        self.before = self._offsets.topic().partitions
        if count < max(self.before, config.partitions):
            raise ConfigError(
                f"{config.events_topic} has {self.before} partitions, and Kafka cannot remove any"
            )

    def obstacles(self) -> list[str]:
        """What has to happen first."""
        config, offsets, found = self._config, self._offsets, []
        if health.backlog(config).relay_active:
            found.append("a worker has the relay role; stop it")
        if config.relay.kind == "debezium" and not config.relay.managed:
            with postgres.connect(config.source_dsn, "repartition") as connection:
                if (its := slot.find(connection, config)) and its.reader:
                    found.append("the connector runs; stop it")
        topic = offsets.topic()
        starts, ends = offsets.starts(range(topic.partitions)), offsets.ends(topic)
        with closing(ledger.connect(config)) as connection:
            for name in self._targets:
                committed = offsets.committed(name, topic)
                at = {n: committed[n].offset if n in committed else start for n, start in starts.items()}
                if lag := sum(max(ends[n] - offset, 0) for n, offset in at.items()):
                    found.append(f"{name} has {lag} offsets to read; let `laneway run --role lanes` drain it")
                elif offsets.members(name):
                    found.append(f"{name} still has workers; stop them")
                if held := sum(each.held for each in read_reports(connection, config, name).values()):
                    found.append(f"{name} has {held} parked event(s); requeue or discard its dead letters")
        return found

    def stop_connector(self) -> None:
        """Not while the relay role runs: a command that goes no further must not stop a live deployment."""
        relay = self._config.relay
        if relay.kind == "debezium" and relay.managed and not health.backlog(self._config).relay_active:
            with closing(debezium.connector_of(self._config)) as connector:
                connector.stop()
                log.warning("the connector is stopped until `laneway init`", connector=connector.name)

    def carry_out(self) -> None:
        """Kafka first. If we die between the two, the targets halt, and this can be run again."""
        config = self._config
        if self._count > self.before:
            admin, wanted = kafka.admin(config), NewPartitions(config.events_topic, self._count)
            try:
                admin.create_partitions([wanted], request_timeout=CREATE_SECONDS)[wanted.topic].result()
            except KafkaException as error:
                raise LanewayError(
                    f"Kafka refused to add partitions: {kafka.reason(error)}; add them with your own tools, "
                    "and run this again"
                ) from None
        until(lambda: self._offsets.topic().partitions == self._count, CREATE_SECONDS)
        with closing(ledger.connect(config)) as connection:
            connection.execute(_PLACE, [self._count, config.name, self._targets])
