"""All of `laneway init`."""

from ..outbox import debezium
from ..outbox import install as outbox
from ..schemas import kafka
from ..schemas.config import Config
from ..sinks.registry import is_effect
from ..streams import ledger
from ..streams.drift.changes import adopt_running_targets
from ..streams.effects.enrolment import enrol
from ..streams.jobs import store as jobs
from .topics import create_topics


def initialise(config: Config) -> None:
    """Create or update the topics, the SQL objects, the triggers and the connector. Safe to repeat."""
    outbox.examine(config)
    if config.relay.kind == "debezium":
        existing = kafka.describe_topic(config, kafka.admin(config), config.events_topic)
        debezium.prepare(config, topic_exists=existing is not None)
    # Topics before triggers: they must have room for what a raised max_event_bytes lets in.
    events = create_topics(config)
    outbox.install(config)
    ledger.install(config)
    jobs.install(config)
    adopt_running_targets(config)
    for target in config.target_names:
        if is_effect(config, target):
            enrol(config, target)
    if config.relay.kind == "debezium":
        debezium.set_up(config, events.id)
    else:
        debezium.take_away(config)
