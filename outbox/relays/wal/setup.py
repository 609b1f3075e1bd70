"""Switches to the WAL relay and away from it, while the application writes."""

import time
from contextlib import closing, suppress
from functools import partial

from psycopg import errors

from ....runtime.errors import LanewayError
from ....runtime.postgres import Connection, connect
from ....schemas.config import Config
from ...capture import install
from ...queries import schema_of
from .. import slots
from ..debezium import setup as debezium
from .gaps import read_stream
from .replication import Replication

SLOT_SECONDS = 120
#: From this version on, a generated column makes the updates of a streamed table fail.
GUARDED_FROM = 180000


def slot_name(config: Config) -> str:
    """Also the name of the publication, and of the event trigger."""
    return slots.name_of(config, "wal")


def prepare(config: Config) -> None:
    """Before `init` changes anything: raise if the WAL cannot be read."""
    with connect(config.source_dsn, "init") as connection:
        if problem := slots.obstacle(connection, slot_name(config)):
            raise LanewayError(problem)
    Replication(config.source_dsn).close()


def guard_statement(config: Config) -> str:
    return (
        f"CREATE EVENT TRIGGER {slot_name(config)} ON ddl_command_end WHEN TAG IN"
        f" ('ALTER TABLE', 'CREATE PUBLICATION', 'ALTER PUBLICATION') EXECUTE FUNCTION {_guard(config)}()"
    )


def lacks_guard(connection: Connection, config: Config) -> bool:
    query = "SELECT FROM pg_event_trigger WHERE evtfoid = %s::regproc"
    return connection.execute(query, [_guard(config)]).fetchone() is None


def left_to_administrators(connection: Connection, config: Config) -> list[str]:
    """The statements without which no table is read from the WAL."""
    needed = connection.info.server_version >= GUARDED_FROM and lacks_guard(connection, config)
    return [guard_statement(config)] * needed


def declare(connection: Connection, config: Config) -> None:
    """What has to be committed before the slot is made."""
    call = f"CALL {schema_of(config)}.make_publication('{slot_name(config)}')"
    install.patiently(connection, "create the publication", lambda: connection.execute(call))
    if lacks_guard(connection, config):
        with suppress(errors.InsufficientPrivilege), connection.transaction():
            connection.execute(guard_statement(config))


def switch(connection: Connection, config: Config, looking: bool = True) -> None:
    """Once the slot is there."""
    call = f"CALL {schema_of(config)}.open_stream('{slot_name(config)}')"
    connection.execute(f"SET lock_timeout = {install.LOCK_TIMEOUT_MS}")
    install.patiently(connection, "switch to the WAL relay", lambda: connection.execute(call))
    install.choose_anew(connection, config, looking)


def set_up(config: Config) -> None:
    """The former relay goes on until the slot is there."""
    with connect(config.source_dsn, "init", timeout=SLOT_SECONDS) as connection:
        connection.execute("SELECT pg_advisory_lock(%s)", [install.INSTALL_LOCK])
        declare(connection, config)
        if read_stream(connection, config) is None:
            slots.drop(connection, slot_name(config))
            with closing(Replication(config.source_dsn)) as replication:
                replication.create_slot(slot_name(config), partial(_give_up, time.monotonic() + SLOT_SECONDS))
            try:
                debezium.take_away(config)
                switch(connection, config)
            except LanewayError:
                if read_stream(connection, config) is None:  # Nothing would read it.
                    slots.drop(connection, slot_name(config))
                raise
        else:
            switch(connection, config)


def ask_to_close(connection: Connection, config: Config, looking: bool = True) -> None:
    """Give every table its triggers. The WAL relay then sends what is left, and calls `finish`."""
    connection.execute(f"SET lock_timeout = {install.LOCK_TIMEOUT_MS}")
    install.choose_anew(connection, config, looking)
    connection.execute(f"UPDATE {schema_of(config)}.stream SET closing = true")
    connection.execute(f"UPDATE {schema_of(config)}.relay SET kind = 'wal'")


def finish(connection: Connection, config: Config) -> None:
    schema = schema_of(config)
    remove(connection, config)
    with connection.transaction():
        connection.execute(f"CALL {schema}.commit_durably()")
        for table in ("stream", "layouts", "signals WHERE closes"):
            connection.execute(f"DELETE FROM {schema}.{table}")
        connection.execute(f"UPDATE {schema}.relay SET kind = 'builtin' WHERE kind IN ('wal', 'none')")


def remove(connection: Connection, config: Config) -> None:
    """The slot first: it is what fills a disk."""
    name = slot_name(config)
    slots.drop(connection, name)
    if connection.execute("SELECT FROM pg_publication WHERE pubname = %s", [name]).fetchone() is not None:
        connection.execute(f"DROP PUBLICATION {name}")
    if connection.execute("SELECT FROM pg_event_trigger WHERE evtname = %s", [name]).fetchone() is not None:
        with suppress(errors.InsufficientPrivilege):  # With no table to guard, it does nothing.
            connection.execute(f"DROP EVENT TRIGGER {name}")


def uninstall(connection: Connection, config: Config) -> None:
    """No relay runs until `init`."""
    if read_stream(connection, config):
        connection.execute(f"UPDATE {schema_of(config)}.relay SET kind = 'none'")
        connection.execute(f"UPDATE {schema_of(config)}.stream SET lsn = NULL, broken = true, closing = true")
    remove(connection, config)


def abandon(connection: Connection, config: Config) -> None:
    """Once no table is streamed. If the outbox has rows that need a version, the next `init` sends them."""
    schema = schema_of(config)
    if connection.execute(f"SELECT {schema}.close_stream() FROM {schema}.stream").fetchall() != [(True,)]:
        return
    query = f"SELECT 1 FROM {schema}.outbox, {schema}.relay WHERE receipts @> version LIMIT 1"
    if not connection.execute(query).fetchone():
        connection.execute(
            f"WITH unanswered AS (DELETE FROM {schema}.signals WHERE version IS NULL AND NOT closes"
            f" RETURNING id) UPDATE {schema}.departures SET stamp = {schema}.next_version()"
            " WHERE version IN (TABLE unanswered)"
        )
        finish(connection, config)


def guard_left(connection: Connection, config: Config) -> bool:
    """Whether the event trigger is another role's, so that `remove` has to leave it."""
    query = "SELECT 1 FROM pg_event_trigger WHERE evtname = %s AND NOT pg_has_role(evtowner, 'USAGE')"
    return bool(connection.execute(query, [slot_name(config)]).fetchone())


def _guard(config: Config) -> str:
    return f"{schema_of(config)}.spare_updates"


def _give_up(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise LanewayError(
            "cannot create the replication slot while a transaction that has written stays open, in any "
            "database of the server; run this again when that has ended"
        )
