"""Finds what has changed a type's rows without firing its triggers, and puts missing triggers back."""

from collections.abc import Iterator
from contextlib import contextmanager

from psycopg import errors

from ...runtime.postgres import Connection
from ...schemas.config import Config
from ..queries import schema_of, statement
from . import evidence, pins, registry, trigger_functions, triggers, watches
from .registry import Type
from .review import BUSY, Review, point_at
from .tables import read_table

#: How long a look waits to read a table. No write of the application queues behind that.
READ_TIMEOUT_MS = 500
#: How long it waits to change a trigger, which writes do queue behind, and the pause before it tries again.
MEND_TIMEOUT_MS, MEND_PAUSE_SECONDS = 50, 2
_LOCK = 0x6C616E63
_LOCKED = (errors.LockNotAvailable, errors.DeadlockDetected)


def look(connection: Connection, config: Config, mend: bool) -> None:
    """Write the evidence of whatever the catalog shows since the last look, by any process.

    While nothing has changed this is one query, which writes nothing and locks none of the tables.
    """
    for (folded,) in connection.execute(statement(config, "changed"), {"mend": mend}).fetchall():
        [(restoring, scripting)] = connection.execute(statement(config, "restoring"))
        if restoring:  # It would look like a dropped table, and our triggers would get in its way.
            _put_off(connection, config, folded, "pg_restore is running; wait for it to end")
            continue
        try:
            with connection.transaction():
                _lock(connection, config, folded)
                connection.execute(f"SET LOCAL lock_timeout = {READ_TIMEOUT_MS}")
                mendable = _review(connection, config, folded)
        except (*_LOCKED, errors.UndefinedTable, errors.UndefinedColumn):
            _put_off(connection, config, folded, "a migration is changing its tables; wait for it to end")
            continue
        if mend and mendable and not scripting:
            _mend(connection, config, folded)


@contextmanager
def changing(connection: Connection, config: Config, folded: str) -> Iterator[None]:
    """Around a change to a type's triggers, in its transaction. What was wrong before it stays evidence."""
    _lock(connection, config, folded)
    _review(connection, config, folded)
    yield
    [(ours,)] = connection.execute("SELECT pg_current_xact_id()::xid::text")
    _review(connection, config, folded, ours)


def fit_triggers(connection: Connection, config: Config, kind: Type) -> None:
    """Give each of a stored type's tables the triggers that it lacks, as far as our role may."""
    fit_publication(connection, config, kind.folded)
    for watch in watches.read(connection, config, kind.folded):
        if watch.after and watch.after.oid == watch.installed:
            function = trigger_functions.function_of(config, watch.label, kind.joined)
            for flaw in triggers.flaws(watch.after, watch.label, function):
                if flaw.allowed and flaw.repair:
                    connection.execute(flaw.repair)


def fit_publication(connection: Connection, config: Config, folded: str) -> None:
    if has_stream(connection, config):
        connection.execute(f"CALL {schema_of(config)}.fit_publication(%s)", [folded])


def has_stream(connection: Connection, config: Config) -> bool:
    return connection.execute(f"SELECT FROM {schema_of(config)}.stream").fetchone() is not None


def _lock(connection: Connection, config: Config, folded: str) -> None:
    name = f"{config.postgres.schema_name} {folded}"
    connection.execute("SELECT pg_advisory_xact_lock(%s, hashtext(%s))", [_LOCK, name])


def _review(connection: Connection, config: Config, folded: str, ours: str | None = None) -> bool:
    kind = registry.stored(connection, config, folded).get(folded)
    return kind is not None and Review(connection, config, kind, ours).run()


def _put_off(connection: Connection, config: Config, folded: str, problem: str) -> None:
    """Without its digest, the next look attends to the type even if all is as it was."""
    with connection.transaction():
        _lock(connection, config, folded)
        evidence.hold(connection, config, folded, BUSY, problem)
        query = f"UPDATE {schema_of(config)}.watched SET digest = NULL WHERE type = %s AND digest IS NOT NULL"
        connection.execute(query, [folded])


def _mend(connection: Connection, config: Config, folded: str) -> None:
    due = connection.execute(
        f"UPDATE {schema_of(config)}.watched SET mend_at = now() + make_interval(secs => %s)"
        " WHERE type = %s AND mend_at <= now()",
        [MEND_PAUSE_SECONDS, folded],
    )
    if not due.rowcount:
        return
    try:
        with connection.transaction():
            _lock(connection, config, folded)
            connection.execute(f"SET LOCAL lock_timeout = {MEND_TIMEOUT_MS}")
            with changing(connection, config, folded):
                if kind := registry.stored(connection, config, folded).get(folded):
                    fit_triggers(connection, config, _move(connection, config, kind))
    except (*_LOCKED, errors.InsufficientPrivilege, errors.UndefinedTable, errors.UndefinedObject):
        pass  # It is held, with the command to run.


def _move(connection: Connection, config: Config, kind: Type) -> Type:
    """To each table that has taken the name of one of the type's, if that has the key."""
    for watch in watches.read(connection, config, kind.folded):
        table, obstacle = read_table(connection, watch.after.oid) if watch.after else (None, None)
        if table is None or obstacle or (watch.is_root and pins.lost_key(kind, table)):
            continue
        if table.oid != watch.installed:
            kind = point_at(connection, config, kind, watch, table)
            trigger_functions.drop(connection, config, watch.label, kind.joined)
        trigger_functions.define(connection, config, kind, watch.label)  # Someone may have dropped it.
    return kind
