"""The replication slot and the publication that Debezium reads."""

from ....runtime.postgres import Connection
from ....schemas.config import Config
from ...queries import schema_of
from .. import slots


def slot_name(config: Config) -> str:
    """Also the publication's name."""
    return slots.name_of(config, "outbox")


def find(connection: Connection, config: Config) -> slots.Slot | None:
    return slots.find(connection, slot_name(config))


def attended(connection: Connection, config: Config) -> bool:
    """Whether Debezium has reached this server. While it copies the outbox, its session holds no slot."""
    found = find(connection, config)
    if found is None or not found.ours:
        return False
    copying = (
        "SELECT FROM pg_stat_activity a WHERE datname = current_database()"
        " AND application_name = 'Debezium Streaming'"
        " AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE active_pid = a.pid AND slot_name <> %s)"
    )
    return bool(found.reader) or connection.execute(copying, [slot_name(config)]).fetchone() is not None


def waits_for_standbys(connection: Connection) -> bool:
    """Whether a failover slot is given nothing that a standby lacks. The setting came with Postgres 17."""
    return bool(
        connection.execute("SELECT current_setting('synchronized_standby_slots', true)").fetchall()[0][0]
    )


def drop(connection: Connection, config: Config, former: str | None = None) -> None:
    slots.drop(connection, slot_name(config), former)


def obstacle(connection: Connection, config: Config) -> str | None:
    """Our role has to replicate even if Debezium has one of its own, since ours drops the slot."""
    return slots.obstacle(connection, slot_name(config), config.relay.managed)


def published(connection: Connection, config: Config) -> bool:
    """Whether the publication is the one that `publish` made, and has never been changed."""
    schema = schema_of(config)
    tied = connection.execute(
        "SELECT FROM pg_publication_rel r, pg_proc p WHERE prrelid = %s::regclass AND p.oid = %s::regproc"
        f" AND strpos(prosrc, quote_literal(r.oid)) > 0 AND {schema}.tripwire() IS NULL",
        [f"{schema}.outbox", f"{schema}.tripwire"],
    ).fetchone()
    row = connection.execute(
        "SELECT count(*) FROM pg_publication JOIN pg_publication_tables USING (pubname) WHERE pubname = %s"
        " AND pubinsert AND pubupdate AND schemaname = %s AND tablename IN ('outbox', 'heartbeat')",
        [slot_name(config), config.postgres.schema_name],
    ).fetchone()
    return tied is not None and row == (2,)


def publish(connection: Connection, config: Config) -> None:
    """Without deletes: they are only the sweeper's."""
    schema = schema_of(config)
    with connection.transaction():
        unpublish(connection, config)
        connection.execute(
            f"CREATE PUBLICATION {slot_name(config)} FOR TABLE {schema}.outbox, {schema}.heartbeat"
            " WITH (publish = 'insert, update')"
        )
        connection.execute(f"CALL {schema}.set_tripwire('{slot_name(config)}')")


def unpublish(connection: Connection, config: Config) -> None:
    connection.execute(f"DROP PUBLICATION IF EXISTS {slot_name(config)}")
    connection.execute(f"CALL {schema_of(config)}.set_tripwire(NULL)")
