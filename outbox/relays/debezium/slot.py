"""The replication slot and the publication that Debezium reads."""

import hashlib
import re
import time
from dataclasses import dataclass

from psycopg import errors

from ....runtime.errors import LanewayError
from ....runtime.postgres import Connection
from ....schemas.config import Config
from ...queries import schema_of

DROP_ATTEMPTS = 50
#: By a role that only that service has: how to get logical WAL, and how to let a role read it.
_SERVICES = {
    "rds_replication": ("set rds.logical_replication to 1", "GRANT rds_replication TO {}"),
    "cloudsqlsuperuser": ("set the flag cloudsql.logical_decoding to on", "ALTER ROLE {} REPLICATION"),
}
_ELSEWHERE = ("set it to 'logical'", "ALTER ROLE {} REPLICATION")


@dataclass(frozen=True)
class Slot:
    database: str
    ours: bool
    """Slot names are shared by all the databases of a server."""
    lost: bool
    reader: int | None
    confirmed: int | None
    """The WAL position up to which Kafka has everything. None while the slot is being created."""
    retained_bytes: int


def slot_name(config: Config) -> str:
    """Also the publication's name. Postgres allows fewer characters here than a deployment's name has."""
    plain = re.sub(r"[^a-z0-9_]", "_", config.name.lower())[:46]
    if plain[0].isdigit():  # Debezium does not quote it, so it must not look like a number.
        plain = f"_{plain}"
    if plain != config.name:
        plain += "_" + hashlib.sha256(config.name.encode()).hexdigest()[:8]
    return f"{plain}_outbox"


def find(connection: Connection, config: Config) -> Slot | None:
    row = connection.execute(
        "SELECT database, database IS NOT DISTINCT FROM current_database(),"
        " wal_status IS NOT DISTINCT FROM 'lost', active_pid, (confirmed_flush_lsn - '0/0')::bigint,"
        " coalesce(pg_current_wal_lsn() - restart_lsn, 0)::bigint"
        " FROM pg_replication_slots WHERE slot_name = %s",
        [slot_name(config)],
    ).fetchone()
    return Slot(*row) if row else None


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
    """Also if it belongs to the database `former`."""
    for _ in range(DROP_ATTEMPTS):
        slot = find(connection, config)
        if slot is None or not (slot.ours or slot.database == former):
            return
        try:
            if slot.reader:
                connection.execute("SELECT pg_terminate_backend(%s, 1000)", [slot.reader])
            connection.execute("SELECT pg_drop_replication_slot(%s)", [slot_name(config)])
        except (errors.ObjectInUse, errors.UndefinedObject):
            time.sleep(0.1)
    raise LanewayError(f"the replication slot {slot_name(config)} stays in use; stop whatever reads it")


def obstacle(connection: Connection, config: Config) -> str | None:
    """Why Debezium cannot read this database, and the fix."""
    level, free = connection.execute(
        "SELECT current_setting('wal_level'),"
        " current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots)"
    ).fetchall()[0]
    slot = find(connection, config)
    service, role, replicates = connection.execute(
        "SELECT (SELECT min(rolname) FROM pg_roles WHERE rolname = ANY (%s)), quote_ident(rolname),"
        " rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles r WHERE pg_has_role(r.oid, 'MEMBER')"
        "  AND r.rolname IN ('rds_replication', 'rds_superuser', 'rdsrepladmin'))"
        " FROM pg_roles WHERE rolname = current_user",
        [list(_SERVICES)],
    ).fetchall()[0]
    setting, grant = _SERVICES.get(service, _ELSEWHERE)
    if level != "logical":
        return f"wal_level is '{level}'; {setting} and restart Postgres, or use the built-in relay"
    if (
        config.relay.managed and not replicates
    ):  # Even if Debezium has a role of its own: ours drops the slot.
        return f"the role {role} may not replicate; run `{grant.format(role)}`, or use the built-in relay"
    if slot is None and free < 1:
        return "every replication slot is taken; drop one, or raise max_replication_slots"
    if slot and not slot.ours:
        return (
            f"the replication slot {slot_name(config)} belongs to the database '{slot.database}'; "
            "give this deployment another name, or drop that slot"
        )
    return None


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
