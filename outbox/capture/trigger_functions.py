"""Writes the function behind a table's triggers, from what is stored. This locks nothing for its writers.

The function holds statements for the table as it is now, whose plans Postgres caches. Once they no longer
fit, it asks `capture_sql` or `mark_sql` on each write, which is slower, until it is written again.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from psycopg import sql

from ...runtime.postgres import Connection
from ...schemas.config import Config
from ..queries import schema_of, source, statement
from .registry import Type

_OPERATIONS = ("INSERT", "UPDATE", "DELETE")
_FIRING = "TG_OP, TG_RELID, TG_NAME, TG_LEVEL"
_VARIABLES = """gone {0}.change; kept {0}.change; present text; lane text;
    olds bigint[] := '{{}}'; news bigint[] := '{{}}'; many boolean := false; again boolean;"""
_STALE = "a TRUNCATE above READ COMMITTED may have removed rows that it could not see"


def label_of(config: Config, folded: str, more: str = "") -> str:
    """Short enough for an identifier, and different for two deployments that capture one table."""
    digest = hashlib.sha256(f"{config.postgres.schema_name} {folded}{more}".encode()).hexdigest()
    return f"{folded[:30]}_{digest[:8]}"


def function_of(config: Config, label: str, joined: bool) -> str:
    return sql.Identifier(
        config.postgres.schema_name, f"{'mark' if joined else 'capture'}_{label}"
    ).as_string()


def drop(connection: Connection, config: Config, label: str, joined: bool) -> None:
    """With its triggers. Unlike DROP TRIGGER, this needs no ownership of the tables."""
    connection.execute(f"DROP FUNCTION IF EXISTS {function_of(config, label, joined)} CASCADE")


def define(connection: Connection, config: Config, kind: Type, label: str) -> None:
    """Call it in a transaction."""
    with _qualifying(connection):
        parts = (_marking if kind.joined else _capturing)(connection, config, kind, label)
    body = source("trigger").format(schema=schema_of(config), label=sql.quote(label), **parts)
    function = function_of(config, label, kind.joined)
    connection.execute(source("trigger_function").format(function=function, body=sql.quote(body)))
    connection.execute(
        f"CALL {schema_of(config)}.allow_new_partitions({parts['table']}, {sql.quote(function)})"
    )


@contextmanager
def _qualifying(connection: Connection) -> Iterator[None]:
    """Postgres spells names here as the function has to."""
    with connection.transaction(force_rollback=True):
        connection.execute("SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL datestyle = 'ISO, YMD'")
        yield


def _record(name: str, table: str) -> str:
    """Naming the table has Postgres plan the statement again when a column changes its type."""
    return f"(SELECT {name}.* WHERE {sql.quote(table)}::regclass IS NOT NULL)"


def _capturing(connection: Connection, config: Config, kind: Type, label: str) -> dict[str, str]:
    schema, folded = schema_of(config), sql.quote(kind.folded)

    def ask(call: str, *values: str) -> str:
        query = f"SELECT {schema}.{call} FROM {schema}.types t WHERE folded = %s"
        return str(connection.execute(query, [*values, kind.folded]).fetchall()[0][0])

    def events(rows: str, deleted: bool) -> str:
        changes = (
            "SELECT {subject} AS subject, {tenant} AS tenant, {own_lane} AS own_lane, {keys},"
            " coalesce({link}, {own_lane}) AS link_key, {deleted} AS deleted, {body} AS payload FROM {rows}"
        )
        body = pieces["subject" if deleted else "payload"]
        return ask("events_sql(t, %s)", changes.format(**pieces, rows=rows, deleted=deleted, body=body))

    def reread(change: str, rows: str, by_row: bool) -> str:
        """A row trigger's is planned for its key, so that it touches no other partition."""
        matches = [
            f"r.{column} {equals} " + (f"($1).{column}" if by_row else f"(SELECT r.{column} FROM {rows} r)")
            for column, equals in pieces["indexed"].items()
        ]
        subject, tenant = ("$2", "$3") if by_row else (f"{change}.subject", f"{change}.tenant")
        matches += [f"{pieces['subject']} = {subject}", f"{pieces['tenant']} IS NOT DISTINCT FROM {tenant}"]
        query = f"SELECT {pieces['payload']}, {pieces['link']} FROM {table} r WHERE {' AND '.join(matches)}"
        if by_row:
            values = f"{rows}, {change}.subject, {change}.tenant"
            return f"EXECUTE {sql.quote(query)} INTO present, lane USING {values}"
        return f"{query} INTO present, lane"

    pieces: dict[str, Any] = connection.execute(statement(config, "pieces"), [kind.folded]).fetchall()[0][0]
    table = pieces["table"]
    scope = "'@'" if pieces["deferrable"] else "statement_timestamp()::text"
    note = f"{schema}.note_records('laneway.met_{label[-8:]}', {scope}"
    pieces |= {"schema": schema, "note": note, "name": sql.quote(kind.name)}
    old, new, old_row, new_row = (
        ask("source_sql(relation, %s)", rows)
        for rows in ("old_rows", "new_rows", _record("OLD", table), _record("NEW", table))
    )
    row = source("examine_one").format(
        **pieces,
        old=old_row,
        new=new_row,
        reread_old=reread("gone", "OLD", True),
        reread_new=reread("kept", "NEW", True),
        touched="NEW.xmax <> 0",  # Otherwise nothing has changed it, or even locked it.
    )
    one = source("examine_one").format(
        **pieces,
        old=old,
        new=new,
        reread_old=reread("gone", "old_rows", False),
        reread_new=reread("kept", "new_rows", False),
        touched="true",
    )
    shape = f"{schema}.shape({sql.quote(table)}::regclass, {folded})"
    examine = f"""
        -- Null if the writer's snapshot is older than the stored type.
        fits := ({shape} <> {sql.quote(pieces["shape"])}) IS NOT TRUE;
        IF fits AND TG_LEVEL = 'ROW' THEN\n{row}
        ELSIF fits THEN
            IF TG_OP = 'DELETE' THEN
                PERFORM FROM old_rows OFFSET 1 LIMIT 1;
            ELSE
                PERFORM FROM new_rows OFFSET 1 LIMIT 1;
            END IF;
            many := FOUND;
            IF many THEN\n{source("examine_many").format(**pieces, old=old, new=new)}
            ELSE\n{one}
            END IF;
        END IF;"""
    return {
        "table": sql.quote(table),
        "variables": _VARIABLES.format(schema),
        "examine": examine,
        "write": source("write_events").format(
            **pieces, deletes=events(old, True), upserts=events(new, False)
        ),
        "plan": f"PERFORM {note}, NULL, false);\nstatement := {schema}.capture_sql({folded}, {_FIRING});",
        "stale": sql.quote(_STALE),
    }


def _marking(connection: Connection, config: Config, kind: Type, label: str) -> dict[str, str]:
    schema = schema_of(config)
    [(table, columns, virtual, *marks)] = connection.execute(statement(config, "marks"), [label]).fetchall()
    by_row = f"WITH old_rows AS {_record('OLD', table)}, new_rows AS {_record('NEW', table)} "
    by_rows, by_statement = (
        "".join(
            f"\nIF TG_OP = '{operation}' THEN {head}{mark}; END IF;"
            for operation, mark in zip(_OPERATIONS, marks, strict=True)
        )
        for head in (by_row, "")
    )
    nothing = _record(f"(NULL::{table})", table)
    return {
        "table": sql.quote(table),
        "variables": "",
        # A virtual column may raise, and only the slower way survives that.
        "examine": f"PERFORM {columns} FROM {nothing} r WHERE false; fits := {not virtual};",
        "write": f"IF TG_LEVEL = 'ROW' THEN {by_rows}\nELSE {by_statement}\nEND IF;",
        "plan": f"statement := nullif({schema}.mark_sql({sql.quote(kind.folded)}, {_FIRING}), 'SELECT');",
        "stale": "NULL",  # `mark_sql` marks every document then, or raises.
    }
