"""All of `laneway init`."""

from collections.abc import Collection

from ..outbox import debezium
from ..outbox import install as outbox
from ..schemas import kafka, postgres
from ..schemas.config import Config
from ..sinks.registry import is_effect
from ..streams import ledger
from ..streams.drift.changes import adopt_running_targets
from ..streams.effects.enrolment import enrol
from ..streams.jobs import store as jobs
from ..streams.topic import EventsTopic
from .target_checks import examine_targets
from .topics import create_topics

PARTS = ("topics", "sql", "connector")


def initialise(config: Config, parts: Collection[str] = PARTS) -> None:
    """Create or update the topics, the SQL objects, the triggers and the connector. Safe to repeat."""
    if "sql" in parts:
        outbox.examine(config)
        examine_targets(config)
    if "connector" in parts and config.relay.kind == "debezium":
        existing = kafka.describe_topic(config, kafka.admin(config), config.events_topic)
        debezium.prepare(config, topic_exists=existing is not None)
    # Topics before triggers: they must have room for what a raised max_event_bytes lets in.
    if "topics" in parts:
        create_topics(config)
    if "sql" in parts:
        _install_sql(config, declare="connector" not in parts or not config.relay.managed)
    elif "ledger" in parts:
        ledger.install(config)
    if "connector" in parts:
        outbox.verify(config)
        if config.relay.kind == "builtin":
            debezium.take_away(config)
        elif config.relay.managed:
            debezium.set_up(config, EventsTopic(config).topic().id)


def _install_sql(config: Config, declare: bool) -> None:
    outbox.install(config)
    ledger.install(config)
    jobs.install(config)
    adopt_running_targets(config)
    for target in config.target_names:
        if is_effect(config, target):
            enrol(config, target)
    if declare and config.relay.kind == "debezium":
        with postgres.connect(config.source_dsn, "init") as connection:
            debezium.declare(connection, config)
