"""Sets Debezium up, repairs it, and takes it away.

The outbox holds every event that is not known to be in Kafka. So one repair serves for a lost slot, a
failover, a new database, a new topic and a change of relay: forget the position, drop the slot, and start
afresh. Debezium then copies the outbox in version order from the snapshot of its new slot, and streams on.
"""

from collections.abc import Callable, Mapping
from contextlib import closing

import structlog
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient
from psycopg import errors

from ....runtime import kafka
from ....runtime.errors import LanewayError, describe
from ....runtime.postgres import Connection, complaint, connect
from ....schemas.config import Config
from ...queries import schema_of
from . import slot
from .connect import Connector, ConnectUnreachable, Status
from .properties import PASSWORD_VARIABLE, TRIPPED, connector_name, properties
from .tls import left_to_java

#: An advisory lock, so that `init` and a sweeper do not both work on the connector.
CONNECTOR_LOCK = 0x6C616E67
#: The properties that say which log the connector's position belongs to.
PLACE = ("database.hostname", "database.port", "database.dbname")
PUBLICATION_CHANGED = "the publication is missing or was changed"

log = structlog.get_logger()


def connector_of(config: Config, while_waiting: Callable[[], None] = lambda: None) -> Connector:
    return Connector(config.relay.connect_url, connector_name(config), while_waiting)


def observed(connection: Connection, config: Config, status: Status) -> Status:
    """Connect says RUNNING while a task retries a host that is gone. The database knows better."""
    if status.state in ("RUNNING", "UNMANAGED") and not slot.attended(connection, config):
        here = f"{connection.info.host}:{connection.info.port}"
        return Status("DISCONNECTED", status.tasks, f"Debezium has no session on {here}; see Connect's log")
    if TRIPPED in status.error:
        return Status(status.state, status.tasks, f"{PUBLICATION_CHANGED}, so it needs a fresh start")
    if "password authentication failed" in status.error and not config.relay.store_password:
        advice = f"give Connect the current password, by default in {PASSWORD_VARIABLE}"
        return Status(status.state, status.tasks, f"{status.error}; {advice}")
    return status


def topic_limit(config: Config, admin: AdminClient) -> int:
    try:
        return int(kafka.topic_settings(admin, config.events_topic)["max.message.bytes"])
    except KafkaException as error:
        raise kafka.unreachable(config, error) from None


def prepare(config: Config, topic_exists: bool) -> None:
    """Before `init` changes anything: raise if Debezium cannot work, and keep it off a new topic."""
    with connect(config.source_dsn, "init") as connection:
        if problem := slot.obstacle(connection, config):
            raise LanewayError(problem)
        properties(connection, config)
        if settings := left_to_java(connection.info.get_parameters()):
            log.warning("Debezium cannot be given these; set them in Connect's JVM", settings=settings)
    if not config.relay.managed:
        return
    with closing(connector_of(config)) as connector:
        if connector.status().state != "MISSING" and not topic_exists:
            connector.stop()


def leave(config: Config, former: str) -> None:
    """For `adopt`: the connector's place in the log of the database `former` means nothing here."""
    if config.relay.managed:
        with closing(connector_of(config)) as connector:
            connector.remove()
    with connect(config.source_dsn, "adopt") as connection:
        slot.drop(connection, config, former)


def declare(connection: Connection, config: Config) -> None:
    """What the database needs for Debezium, whoever registers the connector."""
    table = f"{schema_of(config)}.relay"
    connection.execute(f"UPDATE {table} SET kind = 'debezium'")
    if not config.relay.managed:
        connection.execute(f"UPDATE {table} SET connect_url = NULL, topic_id = NULL, skipped_version = NULL")
    if not slot.published(connection, config):
        require_fresh_start(connection, config)
        try:
            slot.publish(connection, config)
        except errors.InsufficientPrivilege as error:
            raise LanewayError(
                f"cannot create the publication: {complaint(error)}; the role needs CREATE on the database"
            ) from None


def set_up(config: Config, topic_id: str) -> None:
    """Make Debezium the relay, into the events topic with this id."""
    with (
        connect(config.source_dsn, "init", timeout=120) as connection,
        closing(connector_of(config)) as connector,
    ):
        connection.execute("SELECT pg_advisory_lock(%s)", [CONNECTOR_LOCK])
        status = connector.status()
        table = f"{schema_of(config)}.relay"
        connection.execute(
            f"UPDATE {table} SET kind = 'debezium', connect_url = %s, skipped_version = NULL,"
            " topic_id = CASE WHEN skipped_version IS NULL THEN topic_id END",
            [connector.url],
        )
        current = connector.properties() or {}
        wanted = properties(connection, config, topic_limit(config, kafka.admin(config)))
        try:
            if (
                status.state == "FAILED"
                or slot.find(connection, config) is None
                or fresh_start_reason(connection, config, status, topic_id)
                or move_reason(current, wanted)
            ):
                start_afresh(connection, config, connector, topic_id, wanted)
            else:
                if current != wanted:
                    connector.configure(wanted)
                connector.resume()
        except errors.InsufficientPrivilege as error:
            raise LanewayError(
                f"cannot set up Debezium: {error.diag.message_primary}; the role needs CREATE on the "
                'database, and the right to replicate; or set relay.kind = "builtin"'
            ) from None
        # A task reports RUNNING before it has reached the database, and may yet fail.
        status = connector.wait(
            lambda now: (
                now.state == "FAILED" or (now.state == "RUNNING" and slot.attended(connection, config))
            ),
            "start",
        )
        if status.state == "FAILED":
            raise LanewayError(
                f"the connector {connector.name} failed: {status.error}; fix that, and run this again"
            )


def fresh_start_reason(connection: Connection, config: Config, status: Status, topic_id: str) -> str | None:
    (copied_into,) = connection.execute(f"SELECT topic_id FROM {schema_of(config)}.relay").fetchall()[0]
    found = slot.find(connection, config)
    if status.state == "MISSING":
        return "the connector is missing"
    if copied_into != topic_id:
        return "the events topic is new" if copied_into else "it was stopped, or the source has restarted"
    if PUBLICATION_CHANGED in status.error or not slot.published(connection, config):
        return PUBLICATION_CHANGED
    if found.lost if found else status.state == "FAILED":
        return "the replication slot was lost"
    return None


def move_reason(current: Mapping[str, str], wanted: Mapping[str, str]) -> str | None:
    if any(current.get(key) != wanted[key] for key in PLACE):
        return f"the source is now at {wanted['database.hostname']}:{wanted['database.port']}"
    if current.get("slot.failover", "false") != wanted["slot.failover"]:
        return "synchronized_standby_slots was changed"
    return None


def start_afresh(
    connection: Connection, config: Config, connector: Connector, topic_id: str, wanted: Mapping[str, str]
) -> None:
    require_fresh_start(connection, config)  # If we die here, the next one starts over.
    connector.forget()
    slot.drop(connection, config)
    if not slot.published(connection, config):
        slot.publish(connection, config)
    if connector.properties() != wanted:
        connector.configure(wanted)
    connector.resume()
    connection.execute(f"UPDATE {schema_of(config)}.relay SET topic_id = %s", [topic_id])


def require_fresh_start(connection: Connection, config: Config) -> None:
    connection.execute(f"UPDATE {schema_of(config)}.relay SET topic_id = NULL")


def hold(config: Config) -> None:
    """Stop the connector, on the way out with a worse error."""
    if not config.relay.managed:
        log.error("stop the connector now; Laneway does not manage it", connector=connector_name(config))
        return
    try:
        with closing(connector_of(config)) as connector:
            connector.stop()
    except LanewayError as error:
        log.error("cannot stop the connector", error=describe(error))


def take_away(config: Config) -> None:
    """Make the built-in relay the relay. It works while Connect is down, which may be why one switches."""
    table = f"{schema_of(config)}.relay"
    with connect(config.source_dsn, "init", timeout=120) as connection:
        connection.execute("SELECT pg_advisory_lock(%s)", [CONNECTOR_LOCK])
        (url,) = connection.execute(
            f"UPDATE {table} SET kind = 'builtin', topic_id = NULL, skipped_version = NULL"
            " RETURNING connect_url"
        ).fetchall()[0]
        try:
            if url is not None and config.relay.managed:
                given = "connect_url" in config.relay.model_fields_set
                with closing(
                    Connector(config.relay.connect_url if given else url, connector_name(config))
                ) as old:
                    old.remove()
                connection.execute(f"UPDATE {table} SET connect_url = NULL")
        except ConnectUnreachable:
            log.warning(
                "Kafka Connect does not answer, so the old connector stays there, unable to start; "
                "run `laneway init` again to remove it",
                connector=connector_name(config),
                url=url,
            )
        finally:
            # The publication first: without it, a connector that comes back cannot create a new slot.
            slot.unpublish(connection, config)
            slot.drop(connection, config)


def skipped(config: Config, version: int) -> str:
    by_hand = "" if config.relay.managed else "give the connector a fresh start, and "
    return (
        f"Debezium has passed version {version}, but it is not in {config.events_topic}: the slot "
        "was moved, or retention removed the record before the sweeper ran. Later events of "
        "its lane may have gone ahead. It is safe in the outbox: "
        f"{by_hand}run `laneway init` to send it"
    )
