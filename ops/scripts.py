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
from ..outbox.queries import schema_of
from ..outbox.relays.debezium import setup as debezium
from ..outbox.relays.debezium.properties import PASSWORD, connector_name, properties
from ..outbox.relays.debezium.tls import KEY_PASSWORD
from ..runtime import postgres
from ..runtime.errors import redact
from ..schemas.config import Config
from ..streams import ledger
from ..streams.jobs import store as jobs
from .durability import MAX_REPLICAS, UNCLEAN, Cluster
from .target_checks import examine_targets
from .topics import plans

_READS = ("SELECT", "SHOW", "EXPLAIN", "SET")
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
    name, schema = config.postgres.schema_name, schema_of(config)
    with postgres.connect(config.source_dsn, "init", timeout=120) as connection:
        kinds = outbox.resolve(connection, config)
        with _rehearsal(connection) as statements:
            outbox.apply(connection, config, kinds, looking=False)
            if with_ledger:
                ledger.MIGRATIONS.apply(connection, name)
            jobs.MIGRATIONS.apply(connection, name)
            if config.relay.kind == "debezium":
                debezium.declare(connection, config)
            tables = dict[int, str](connection.execute(_TABLES.format(schema=schema)).fetchall())
    text = _script([*statements, _RENUMBER.format(schema=schema)])
    for oid, table in tables.items():  # So that it also fits a copy of this database.
        text = text.replace(f" {oid}::oid", f" {sql.quote(table)}::regclass::oid")
    return text


def _ledger(config: Config) -> str:
    with (
        postgres.connect(config.ledger_dsn, "init", timeout=120) as connection,
        _rehearsal(connection) as done,
    ):
        ledger.MIGRATIONS.apply(connection, config.postgres.schema_name)
    return _script(done)


def _script(statements: list[str]) -> str:
    head = "-- Run this in one transaction, as the role that Laneway connects as."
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
