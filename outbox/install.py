"""Puts the write side into the source database, and tells whether it is there."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from psycopg import errors

from ..schemas.config import Config
from ..schemas.errors import ConfigError, LanewayError
from ..schemas.migrations import Migrations
from ..schemas.postgres import Connection, address, connect
from . import evidence, joined, registry, triggers
from .plans import Plan, plan_type
from .queries import FOLDER, schema_of

MIGRATIONS = Migrations("outbox", FOLDER / "migrations")
MIN_POSTGRES = 15
#: While we wait for a table's lock, the application's writes wait behind us. So we ask briefly, and again.
LOCK_TIMEOUT_MS = 500
LOCK_ATTEMPTS = 10
_INSTALL_LOCK = 0x6C616E66


def examine(config: Config) -> None:
    """Raise whatever `install` would refuse the configuration for, and change nothing."""
    with connect(config.source_dsn, "init") as connection:
        resolve(connection, config)


def install(config: Config) -> None:
    """Migrate the schema, and make the stored types and their triggers match. Safe to repeat."""
    with connect(config.source_dsn, "init", timeout=120) as connection:
        connection.execute("SELECT pg_advisory_lock(%s)", [_INSTALL_LOCK])
        apply(connection, config, resolve(connection, config))


def apply(connection: Connection, config: Config, plans: list[Plan]) -> None:
    connection.execute(f"SET lock_timeout = {LOCK_TIMEOUT_MS}")
    step = partial(_patiently, connection)
    step("migrate the outbox", lambda: MIGRATIONS.apply(connection, config.postgres.schema_name))
    step("record the deployment", lambda: _claim(connection, config))
    for plan in plans:
        step(f"set up the type '{plan.kind.name}'", partial(_add, connection, config, plan))
    for folded in _stored(connection, config):
        if all(plan.kind.folded != folded for plan in plans):
            step(f"remove the type '{folded}'", partial(_remove, connection, config, folded))


def remove_triggers(config: Config) -> None:
    """The types stay, so that an application that still publishes does not fail."""
    with connect(config.source_dsn, "uninstall", timeout=120) as connection:
        connection.execute("SELECT pg_advisory_lock(%s)", [_INSTALL_LOCK])
        connection.execute(f"SET lock_timeout = {LOCK_TIMEOUT_MS}")
        for folded in _stored(connection, config):
            release = partial(_release, connection, config, folded)
            _patiently(connection, f"remove the triggers of '{folded}'", release)


def verify(config: Config) -> None:
    """Raise a LanewayError unless the database was set up for this configuration."""
    with connect(config.source_dsn, "outbox") as connection:
        verify_schema(connection, config)
        schema = schema_of(config)
        limit = connection.execute(f"SELECT max_event_bytes FROM {schema}.deployment").fetchall()[0][0]
        kinds = registry.stored(connection, config).values()
    stored = {kind.name: kind.declared for kind in kinds if kind.column_names or kind.relation is None}
    wanted = {name: registry.declared(config, name) for name in config.types}
    changed = [f"types.{name}" for name in sorted(stored | wanted) if stored.get(name) != wanted.get(name)]
    if limit != config.max_event_bytes:
        changed.append("max_event_bytes")
    if changed:
        raise LanewayError(
            f"{config.source} and the database differ in {', '.join(changed)}; run `laneway init`"
        )


def verify_triggers(connection: Connection, config: Config) -> None:
    """Raise a LanewayError if `install` has anything to repair."""
    stored = registry.stored(connection, config)
    problems = []
    for name, settings in config.types.items():
        plan = plan_type(connection, config, name, stored.get(name.lower()), secrets_too=True)
        kind, before = plan.kind, plan.before
        if not before or (before.relation, before.key) != (kind.relation, kind.key):
            problems.append(f"the table or the key of '{name}' is not the one that was installed")
        elif settings.query:
            problems += joined.problems(connection, config, plan)
        elif kind.relation is not None:
            problems += [problem for problem, _ in triggers.changes(connection, config, kind)]
    if problems:
        more = f" (and {len(problems) - 1} more)" if problems[1:] else ""
        raise LanewayError(f"{problems[0]}{more}; run `laneway init`. Writes since then may not be captured")


def verify_schema(connection: Connection, config: Config) -> None:
    """The schema is of this release, and belongs to this deployment."""
    MIGRATIONS.verify(connection, config.postgres.schema_name)
    if not _claimed(connection, config):
        raise LanewayError("the outbox is only partly installed; run `laneway init`")


def type_keys(config: Config) -> dict[str, tuple[str, ...]]:
    """The key fields of each declared type. The database is asked only for a table's primary key."""
    keys = {name: settings.key for name, settings in config.all_types.items() if settings.key}
    if implied := [name for name in config.types if name not in keys]:
        with connect(config.source_dsn, "outbox") as connection:
            verify_schema(connection, config)
            rows = connection.execute(f"SELECT folded, key FROM {schema_of(config)}.types")
            stored = {folded: tuple(key) for folded, key in rows}
        for name in implied:
            if name.lower() not in stored:
                raise LanewayError(f"the type '{name}' is not installed; run `laneway init`")
            keys[name] = stored[name.lower()]
    return keys


def resolve(connection: Connection, config: Config) -> list[Plan]:
    if connection.info.server_version < MIN_POSTGRES * 10_000:
        raise LanewayError(f"Laneway needs Postgres {MIN_POSTGRES} or later; upgrade the server")
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        raise LanewayError(f"the database's encoding is {encoding}; Laneway needs one created as UTF8")
    _claimed(connection, config)
    stored, plans, refusals = registry.stored(connection, config), [], []
    for name in config.types:
        try:
            plan = plan_type(connection, config, name, stored.get(name.lower()))
            plans.append(plan._replace(kind=replace(plan.kind, declared=registry.declared(config, name))))
        except ConfigError as refusal:
            refusals.append(refusal)
    if refusals:
        raise ConfigError("\n".join(map(str, refusals))) if refusals[1:] else refusals[0]
    return plans


def _claimed(connection: Connection, config: Config) -> bool:
    """Whether the schema serves this deployment yet. Raises if it serves another."""
    table = f"{schema_of(config)}.deployment"
    try:
        owner = connection.execute(f"SELECT name FROM {table}").fetchone()
    except errors.UndefinedTable:
        return False
    except errors.InsufficientPrivilege:
        raise LanewayError(f"this role may not read {table}; connect as the owner of the schema") from None
    if owner and owner[0] != config.name:
        raise LanewayError(
            f"schema '{config.postgres.schema_name}' of {address(config.source_dsn)} serves the deployment "
            f"'{owner[0]}'; correct the name '{config.name}', or give it a postgres.schema of its own"
        )
    return owner is not None


def _patiently(connection: Connection, purpose: str, action: Callable[[], object]) -> None:
    for _ in range(LOCK_ATTEMPTS):
        try:
            with connection.transaction():
                action()
        except (errors.LockNotAvailable, errors.DeadlockDetected):
            time.sleep(LOCK_TIMEOUT_MS / 1000)
        except errors.InsufficientPrivilege as error:
            raise LanewayError(
                f"cannot {purpose}: {error.diag.message_primary}; grant that right to this role"
            ) from None
        else:
            return
    oldest = connection.execute(
        "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        " AND backend_type = 'client backend' AND xact_start IS NOT NULL ORDER BY xact_start LIMIT 1"
    ).fetchone()
    suspect = f" (the oldest has the process id {oldest[0]})" if oldest else ""
    raise LanewayError(
        f"cannot {purpose}: an open transaction holds a lock on its table{suspect}; "
        "run this again when that has ended"
    )


def _claim(connection: Connection, config: Config) -> None:
    connection.execute(
        f"INSERT INTO {schema_of(config)}.deployment VALUES (true, %s, %s) ON CONFLICT (singleton)"
        " DO UPDATE SET max_event_bytes = excluded.max_event_bytes",
        [config.name, config.max_event_bytes],
    )


def _add(connection: Connection, config: Config, plan: Plan) -> None:
    kind = plan.kind
    for cause, detail in plan.changes():
        evidence.note(connection, config, kind.folded, cause, detail)
    registry.store(connection, config, kind)
    if config.types[kind.name].query:
        triggers.remove(connection, config, kind.folded)
        joined.install(connection, config, plan)
        return
    joined.remove(connection, config, kind.folded)
    if kind.relation is None:
        triggers.remove(connection, config, kind.folded)
        return
    triggers.define(connection, config, kind)
    for _, repair in triggers.changes(connection, config, kind):
        connection.execute(repair)


def _stored(connection: Connection, config: Config) -> list[str]:
    return [folded for (folded,) in connection.execute(f"SELECT folded FROM {schema_of(config)}.types")]


def _release(connection: Connection, config: Config, folded: str) -> None:
    triggers.remove(connection, config, folded)
    joined.remove(connection, config, folded)


def _remove(connection: Connection, config: Config, folded: str) -> None:
    _release(connection, config, folded)
    connection.execute(f"DELETE FROM {schema_of(config)}.types WHERE folded = %s", [folded])
