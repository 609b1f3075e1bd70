"""The trigger function of each captured type, and its triggers on the table and every partition."""

import hashlib

from psycopg import sql

from ..schemas.config import Config
from ..schemas.errors import LanewayError
from ..schemas.postgres import Connection
from .queries import schema_of, source
from .registry import Type, resolve

_EVENTS = {
    "insert": "AFTER INSERT ON {} REFERENCING NEW TABLE AS new_rows",
    "update": "AFTER UPDATE ON {} REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows",
    "delete": "AFTER DELETE ON {} REFERENCING OLD TABLE AS old_rows",
    "truncate": "BEFORE TRUNCATE ON {}",
}


def define(connection: Connection, config: Config, kind: Type) -> None:
    """Write the function from the stored type. This locks none of the application's tables."""
    schema = schema_of(config)
    query = (
        f"SELECT {schema}.probe_sql(folded),"
        " (pg_identify_object('pg_class'::regclass, relation, 0)).identity,"
        + ", ".join(
            f"{schema}.capture_sql(folded, '{op}', relation, '')" for op in ("INSERT", "UPDATE", "DELETE")
        )
        + f" FROM {schema}.types WHERE folded = %s"
    )
    probe, table, insert, update, delete = connection.execute(query, [kind.folded]).fetchall()[0]
    body = source("trigger").format(
        schema=schema,
        type=sql.quote(kind.folded),
        table=sql.quote(table),
        probe=probe,
        insert=insert,
        update=update,
        delete=delete,
    )
    function = _function(config, kind.folded)
    connection.execute(source("trigger_function").format(function=function, body=sql.quote(body)))


def changes(connection: Connection, config: Config, kind: Type) -> list[tuple[str, str]]:
    """For each trigger that is missing, disabled or left over: the problem, and SQL that ends it."""
    function = _function(config, kind.folded)
    tables = connection.execute(
        "SELECT oid::regclass::text FROM pg_class"
        " WHERE oid = %(oid)s::oid OR oid IN (SELECT relid FROM pg_partition_tree(%(oid)s::oid))",
        {"oid": kind.relation},
    ).fetchall()
    present = connection.execute(
        "SELECT tgrelid::regclass::text, tgname, tgenabled IN ('O', 'A') FROM pg_trigger"
        " WHERE tgfoid = to_regproc(%s)",
        [function],
    )
    enabled = {(table, name): state for table, name, state in present}
    found = []
    for (table,) in tables:
        for event, clause in _EVENTS.items():
            name = f"laneway_{_label(config, kind.folded)}_{event}"
            state, quoted = enabled.pop((table, name), None), sql.Identifier(name).as_string()
            if state is None:
                create = (
                    f"CREATE OR REPLACE TRIGGER {quoted} {clause.format(table)} EXECUTE FUNCTION {function}()"
                )
                found.append((f"{table} has no {event} trigger", create))
            elif not state:
                enable = f"ALTER TABLE ONLY {table} ENABLE TRIGGER {quoted}"
                found.append((f"the {event} trigger of {table} is disabled", enable))
    for table, name in enabled:
        drop = f"DROP TRIGGER {sql.Identifier(name).as_string()} ON {table}"
        found.append((f"{table} is no longer captured, but has the trigger {name}", drop))
    return found


def verify(connection: Connection, config: Config) -> None:
    """Raise a LanewayError if `install` has anything to repair."""
    rows = connection.execute(f"SELECT folded, relation::oid, key FROM {schema_of(config)}.types")
    stored = {folded: (relation, key) for folded, relation, key in rows}
    problems = []
    for name in config.types:
        kind = resolve(connection, config, name)
        if stored.get(kind.folded) != (kind.relation, kind.key):
            problems.append(f"the table or the key of '{name}' is not the one that was installed")
        elif kind.relation is not None:
            problems += [problem for problem, _ in changes(connection, config, kind)]
    if problems:
        more = f" (and {len(problems) - 1} more)" if problems[1:] else ""
        raise LanewayError(f"{problems[0]}{more}; run `laneway init`. Writes since then may not be captured")


def remove(connection: Connection, config: Config, folded: str) -> None:
    """Unlike DROP TRIGGER, this needs no ownership of the tables."""
    connection.execute(f"DROP FUNCTION IF EXISTS {_function(config, folded)} CASCADE")


def _function(config: Config, folded: str) -> str:
    return sql.Identifier(config.postgres.schema_name, f"capture_{_label(config, folded)}").as_string()


def _label(config: Config, folded: str) -> str:
    """Short enough for an identifier, and different for two deployments that capture one table."""
    digest = hashlib.sha256(f"{config.postgres.schema_name} {folded}".encode()).hexdigest()
    return f"{folded[:30]}_{digest[:8]}"
