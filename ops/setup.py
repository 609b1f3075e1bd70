"""All of `laneway init`."""

from collections.abc import Collection
from contextlib import closing, suppress

from psycopg.errors import UndefinedTable

from ..outbox.capture import install as outbox
from ..outbox.capture.catalog import has_stream
from ..outbox.capture.fields import planned_keys
from ..outbox.capture.patterns import matched
from ..outbox.queries import schema_of
from ..outbox.relays.debezium import setup as debezium
from ..outbox.relays.identity import adopt, claim_source, require_source
from ..outbox.relays.role import close_stream
from ..outbox.relays.wal import setup as wal
from ..outbox.relays.wal.signals import is_stamping
from ..runtime import kafka, postgres
from ..schemas.config import Config
from ..sinks.registry import is_effect
from ..streams import ledger
from ..streams.doubts.fingerprint import Fingerprint
from ..streams.doubts.survey import Survey
from ..streams.effects.enrolment import enrol
from ..streams.effects.identity import require_same_records
from ..streams.jobs import store as jobs
from ..streams.ledger.reports import read_reports
from ..streams.topics.topic import EventsTopic
from .destinations import follow_sources
from .requirements import require_ledger, require_topic_ids
from .target_checks import examine_targets
from .topics import create_topics
from .upgrades import await_old_workers

PARTS = ("topics", "sql", "connector", "destinations")


def initialise(config: Config, parts: Collection[str] = PARTS, adopting: bool = False) -> list[str]:
    """Create or update the topics, the SQL objects, the triggers, the connector and managed destinations.

    It is safe to repeat. Returns a sentence on each destination that is not as it should be.
    """
    if not adopting and ("sql" in parts or "connector" in parts):
        with postgres.connect(config.source_dsn, "init") as source:
            require_source(config, source)
    if "sql" in parts:
        config = matched(config).config
        await_old_workers(config)
        outbox.examine(config)
        examine_targets(config)
        _keep_links(config)
    if "sql" in parts or "ledger" in parts:
        require_ledger(config)
    if "connector" in parts and config.relay.kind == "debezium":
        existing = kafka.describe_topic(config, kafka.admin(config), config.events_topic)
        debezium.prepare(config, topic_exists=existing is not None)
    if "connector" in parts and config.relay.kind == "wal":
        wal.prepare(config)
    # Topics before triggers: they must have room for what a raised max_event_bytes lets in.
    if "topics" in parts:
        create_topics(config)
    if "topics" in parts or "connector" in parts:
        require_topic_ids(config)
    if "sql" in parts:
        _install_sql(config, declare="connector" not in parts or not config.relay.managed, adopting=adopting)
    elif "ledger" in parts:
        ledger.install(config)
    if "connector" in parts:
        outbox.verify(config)
        _leave_wal(config)
        if config.relay.kind == "wal":
            wal.set_up(config)
        elif config.relay.kind == "builtin":
            debezium.take_away(config)
        elif config.relay.managed:
            debezium.set_up(config, EventsTopic(config).topic().id)
    return list(follow_sources(config)) if "destinations" in parts else []


def _leave_wal(config: Config) -> None:
    """A hand-over that has begun is finished first, even if the WAL relay is wanted again."""
    with postgres.connect(config.source_dsn, "init", timeout=120) as source:
        if not has_stream(source, config):
            if config.relay.kind != "wal":  # A switch to it may have been cut short.
                wal.remove(source, config)
        elif config.relay.kind != "wal" or not is_stamping(source, config):
            wal.ask_to_close(source, config)
            close_stream(config, source)


def _keep_links(config: Config) -> None:
    if any(is_effect(config, target) for target in config.target_names):
        with (
            postgres.connect(config.source_dsn, "init") as source,
            postgres.connect(config.ledger_dsn, "init") as books,
        ):
            books.execute("SELECT set_config('search_path', %s, false)", [schema_of(config)])
            with suppress(UndefinedTable):  # Nothing was installed, so nothing is linked.
                require_same_records(config, source, books, planned_keys(config))


def _install_sql(config: Config, declare: bool, adopting: bool) -> None:
    outbox.install(config)
    ledger.install(config)
    jobs.install(config)
    if adopting:
        with postgres.connect(config.source_dsn, "adopt") as source:
            adopt(config, source)
    for target in config.target_names:
        if is_effect(config, target):
            enrol(config, target)
    _survey(config)
    if declare and config.relay.kind == "debezium":
        _leave_wal(config)
        with postgres.connect(config.source_dsn, "init") as connection:
            debezium.declare(connection, config)


def _survey(config: Config) -> None:
    """So that a target is in doubt from now on, and not only from its first worker on."""
    with closing(jobs.connect(config)) as source, closing(ledger.connect(config)) as connection:
        claim_source(config, source)
        Survey(config, source, connection).look(config.target_names)
        for target in config.target_names:
            if read_reports(connection, config, target) and (fingerprint := Fingerprint.of(config, target)):
                fingerprint.adopt(source)
