"""The trigger function of each captured type, and its triggers on the table and every partition."""

import hashlib

from psycopg import sql

from ..schemas.config import Config
from ..schemas.postgres import Connection
from .queries import schema_of, source
from .registry import Type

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
        f"SELECT {schema}.probe_sql(folded), {schema}.shape(relation, folded),"
        " (pg_identify_object('pg_class'::regclass, relation, 0)).identity,"
        + ", ".join(
            f"{schema}.shortcut_sql(folded, '{op}') || {schema}.capture_sql(folded, '{op}', relation, '')"
            for op in ("INSERT", "UPDATE", "DELETE")
        )
        + f" FROM {schema}.types WHERE folded = %s"
    )
    probe, shape, table, *statements = connection.execute(query, [kind.folded]).fetchall()[0]
    function = _function(config, kind.folded)
    fits = f"{schema}.shape({sql.quote(table)}::regclass, {sql.quote(kind.folded)}) = {sql.quote(shape)}"
    write(connection, function, f"{schema}.capture_sql", kind.folded, table, probe, fits, statements)


def write(
    connection: Connection,
    function: str,
    planner: str,
    folded: str,
    table: str,
    probe: str,
    fits: str,
    pasted: list[str],
) -> None:
    """It runs the `pasted` insert, update or delete while `probe` works, or else asks `planner`."""
    insert, update, delete = pasted
    body = source("trigger").format(
        planner=planner,
        type=sql.quote(folded),
        table=sql.quote(table),
        probe=probe,
        fits=fits,
        insert=insert,
        update=update,
        delete=delete,
    )
    connection.execute(source("trigger_function").format(function=function, body=sql.quote(body)))


def changes(connection: Connection, config: Config, kind: Type) -> list[tuple[str, str]]:
    return repairs(connection, _function(config, kind.folded), label_of(config, kind.folded), kind.relation)


def repairs(connection: Connection, function: str, label: str, relation: int | None) -> list[tuple[str, str]]:
    """For each trigger that is missing, disabled or left over: the problem, and SQL that ends it."""
    tables = connection.execute(
        "SELECT oid::regclass::text FROM pg_class"
        " WHERE oid = %(oid)s::oid OR oid IN (SELECT relid FROM pg_partition_tree(%(oid)s::oid))",
        {"oid": relation},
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
            name = f"laneway_{label}_{event}"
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


def remove(connection: Connection, config: Config, folded: str) -> None:
    """Unlike DROP TRIGGER, this needs no ownership of the tables."""
    connection.execute(f"DROP FUNCTION IF EXISTS {_function(config, folded)} CASCADE")


def _function(config: Config, folded: str) -> str:
    return sql.Identifier(config.postgres.schema_name, f"capture_{label_of(config, folded)}").as_string()


def label_of(config: Config, folded: str, more: str = "") -> str:
    """Short enough for an identifier, and different for two deployments that capture one table."""
    digest = hashlib.sha256(f"{config.postgres.schema_name} {folded}{more}".encode()).hexdigest()
    return f"{folded[:30]}_{digest[:8]}"
