"""`laneway init --print`: what `init` would do, for a team's own tools. Nothing is changed."""

import json
import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, Self

import psycopg
from psycopg import sql

from ..outbox.capture import install as outbox
from ..outbox.capture.catalog import has_stream
from ..outbox.capture.patterns import matched
from ..outbox.capture.plans import Plan
from ..outbox.queries import schema_of
from ..outbox.relays.debezium import setup as debezium
from ..outbox.relays.debezium.properties import PASSWORD, connector_name, properties
from ..outbox.relays.debezium.tls import KEY_PASSWORD
from ..outbox.relays.wal import setup as wal
from ..runtime import postgres
from ..runtime.errors import LanewayError, redact
from ..schemas.config import Config
from ..streams import ledger
from ..streams.jobs import store as jobs
from .destinations import planned_changes
from .durability import MAX_REPLICAS, UNCLEAN, Cluster
from .target_checks import examine_targets
from .topics import plans

_READS = ("SELECT", "SHOW", "EXPLAIN", "SET")
_IN_ONE = "-- Run this in one transaction, as the role that Laneway connects as."
_TABLES = """
    SELECT oid::bigint, (pg_identify_object('pg_class'::regclass, oid, 0)).identity FROM pg_class
    WHERE oid IN (SELECT relation FROM {schema}.types UNION SELECT relation FROM {schema}.routes)
"""
_RENUMBER = """-- Columns are numbered differently in each database.
UPDATE {schema}.types t SET
    table_columns = (SELECT jsonb_object_agg(name, number) FROM {schema}.columns_of(t.relation)),
    column_numbers = (
        SELECT jsonb_object_agg(key, coalesce(number, 0))
        FROM jsonb_each_text(t.column_names) LEFT JOIN {schema}.columns_of(t.relation) ON name = value)
WHERE relation IS NOT NULL;
UPDATE {schema}.routes r
SET column_numbers = (SELECT jsonb_object_agg(name, number) FROM {schema}.columns_of(r.relation))"""


def render(config: Config, parts: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each part's heading, as a comment in its language, and its text."""
    apart = config.ledger_dsn != config.source_dsn
    if "sql" in parts or "destinations" in parts or ("connector" in parts and config.relay.kind == "wal"):
        config = matched(config).config
    if "sql" in parts:
        examine_targets(config)
    if "topics" in parts:
        yield "# Topics", _topics(config)
    if "sql" in parts:
        yield "-- The source database", _source(config, with_ledger=not apart)
    if "ledger" in parts or (apart and "sql" in parts and len(parts) > 1):
        yield "-- The ledger's database", _ledger(config)
    if "connector" in parts and config.relay.kind == "debezium":
        yield f"# The body of PUT /connectors/{connector_name(config)}/config", _connector(config)
    if "connector" in parts and config.relay.kind == "wal":
        yield "-- The switch to the WAL relay, once the source's part is committed", _switch(config)
    for target, text in planned_changes(config) if "destinations" in parts else ():
        yield f"-- The destinations of {target}", text


def _topics(config: Config) -> str:
    replicas, lines = config.replication_factor or MAX_REPLICAS, []
    for plan in plans(config):
        words = ["--create", "--if-not-exists", "--topic", plan.name, "--partitions", str(plan.partitions)]
        words += ["--replication-factor", str(replicas)]
        for setting in (plan.configuration(Cluster(replicas, 1), replicas) | {UNCLEAN: "false"}).items():
            words += ["--config", "=".join(setting)]
        lines.append(f'kafka-topics.sh "$@" {shlex.join(words)}')
    return "\n".join(lines)


def _connector(config: Config) -> str:
    with postgres.connect(config.source_dsn, "init") as connection:
        found = properties(connection, config)
    if "database.password" not in config.relay.connector:
        found["database.password"] = PASSWORD
    if "database.sslpassword" in found.keys() - config.relay.connector.keys():
        found["database.sslpassword"] = KEY_PASSWORD
    # A reference to one of Connect's config providers is no secret.
    shown = {key: it if re.fullmatch(r"\$\{[^}]*\}", it) else redact(it) for key, it in found.items()}
    return json.dumps(shown, indent=2)


def _source(config: Config, with_ledger: bool) -> str:
    schema = schema_of(config)
    with postgres.connect(config.source_dsn, "init", timeout=120) as connection:
        plans = outbox.resolve(connection, config)
        with _rehearsal(connection) as statements:
            _install(connection, config, plans, with_ledger)
            tables = dict[int, str](connection.execute(_TABLES.format(schema=schema)).fetchall())
            statements.append(_RENUMBER.format(schema=schema))
            for plan in plans if has_stream(connection, config) else ():
                connection.execute(f"CALL {schema}.announce(%s)", [plan.kind.folded])
    text = _script(statements)
    for oid, table in tables.items():  # So that it also fits a copy of this database.
        text = text.replace(f" {oid}::oid", f" {sql.quote(table)}::regclass::oid")
    return text


def _install(connection: postgres.Connection, config: Config, plans: list[Plan], with_ledger: bool) -> None:
    outbox.apply(connection, config, plans, looking=False)
    if with_ledger:
        ledger.MIGRATIONS.apply(connection, config.postgres.schema_name)
    jobs.MIGRATIONS.apply(connection, config.postgres.schema_name)
    if config.relay.kind == "wal":
        wal.declare(connection, config)
    elif has_stream(connection, config):
        if config.relay.kind == "debezium":
            raise LanewayError("a script cannot switch from the WAL relay to Debezium; go by way of builtin")
        wal.ask_to_close(connection, config, looking=False)
    elif config.relay.kind == "debezium":
        debezium.declare(connection, config)


def _switch(config: Config) -> str:
    name = wal.slot_name(config)
    with postgres.connect(config.source_dsn, "init", timeout=120) as connection:
        plans, failover = outbox.resolve(connection, config), connection.info.server_version >= 170000
        with _rehearsal(connection) as statements:
            _install(connection, config, plans, with_ledger=False)
            query = f"SELECT FROM {schema_of(config)}.relay WHERE kind = 'debezium'"
            if connection.execute(query).fetchone() is not None:
                raise LanewayError(
                    "a script cannot switch from Debezium to the WAL relay; go by way of builtin"
                )
            guard = wal.left_to_administrators(connection, config)
            statements.clear()
            wal.switch(connection, config, looking=False)
    slot = (
        f"SELECT pg_create_logical_replication_slot('{name}', 'pgoutput'{', failover => true' * failover})\n"
        f"WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = '{name}')"
    )
    head = "-- Run this outside a transaction, as the role that Laneway connects as."
    if guard:
        head += f"\n-- First have an administrator run the next line, and print this again.\n-- {guard[0]};"
    return _script(
        [slot, "BEGIN", f"SET LOCAL lock_timeout = {outbox.LOCK_TIMEOUT_MS}", *statements, "COMMIT"], head
    )


def _ledger(config: Config) -> str:
    with (
        postgres.connect(config.ledger_dsn, "init", timeout=120) as connection,
        _rehearsal(connection) as done,
    ):
        ledger.MIGRATIONS.apply(connection, config.postgres.schema_name)
    return _script(done)


def _script(statements: list[str], head: str = _IN_ONE) -> str:
    return "\n\n".join([head, *(each.strip().removesuffix(";") + ";" for each in statements)])


@contextmanager
def _rehearsal(connection: postgres.Connection) -> Iterator[list[str]]:
    """Notes each statement that changes something, and rolls them all back.

    They have to run: the database itself writes the triggers, with functions that the first ones create.
    """
    statements: list[str] = []

    class Noting(psycopg.ClientCursor[Any]):
        def execute(self, query: Any, params: Any = None, **_: Any) -> Self:
            super().execute(query, params)
            if not (self.statusmessage or "").startswith(_READS):
                statements.append(self.mogrify(query, params))
            return self

    connection.cursor_factory = Noting
    with connection.transaction(force_rollback=True):
        yield statements
