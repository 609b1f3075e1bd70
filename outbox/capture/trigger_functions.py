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
_UNKNOWN = "NULL::text"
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

    def events(change: str, rows: str, changed: str = _UNKNOWN, before: str = _UNKNOWN) -> str:
        """An update's rows are paired by their places. `history_sql` says why with a FULL JOIN."""
        deleted = change == "delete"
        alias = "was" if deleted else "wrote"
        states = (
            "(SELECT row_number() OVER () AS place, {subject} AS subject, {tenant} AS tenant,"
            " {own_lane} AS own_lane, {keys}, coalesce({link}, {own_lane}) AS link_key,"
            " {body} AS payload {carried} FROM {rows}) {alias}"
        ).format(**pieces, rows=rows, alias=alias, body=pieces["subject" if deleted else "payload"])
        if change == "update":
            states += f" FULL JOIN (SELECT row_number() OVER () AS place {pieces['carried']} FROM {old}) was"
            states += " USING (place)"
        keys = ", ".join(f"k{n + 1}" for n in range(len(kind.key)))
        return ask(
            "events_sql(t, %s)",
            f"SELECT subject, tenant, own_lane, {keys}, link_key, payload, {deleted} AS deleted,"
            f" '{change}'::text AS change, {changed} AS changed, {before} AS old_values FROM {states}",
        )

    def carried(rows: str, alias: str) -> str:
        return f"(SELECT NULL {pieces['carried']} FROM {rows}) {alias}"

    def present(change: str, rows: str, by_row: bool) -> str:
        """The record's row in the table, called r."""
        matches = [
            f"r.{column} {equals} " + (f"($1).{column}" if by_row else f"(SELECT r.{column} FROM {rows} r)")
            for column, equals in pieces["indexed"].items()
        ]
        subject, tenant = ("$2", "$3") if by_row else (f"{change}.subject", f"{change}.tenant")
        matches += [f"{pieces['subject']} = {subject}", f"{pieces['tenant']} IS NOT DISTINCT FROM {tenant}"]
        return f"{table} r WHERE {' AND '.join(matches)}"

    def reread(change: str, rows: str, by_row: bool) -> str:
        """A row trigger's is planned for its key, so that it touches no other partition."""
        query = f"SELECT {pieces['payload']}, {pieces['link']} FROM {present(change, rows, by_row)}"
        if by_row:
            values = f"{rows}, {change}.subject, {change}.tenant"
            return f"EXECUTE {sql.quote(query)} INTO present, lane USING {values}"
        return f"{query} INTO present, lane"

    def compare_again(by_row: bool) -> str:
        sides = ("(SELECT ($4).*) r", "(SELECT ($1).*) r") if by_row else (old, new)
        rows = ", ".join(map(carried, (*sides, present("kept", "new_rows", by_row)), ("was", "wrote", "o")))
        query = f"SELECT {pieces['still_changed']}, {pieces['still_before']} FROM {rows}"
        into = "INTO kept.changed, kept.old_values"
        if by_row:
            return f"EXECUTE {sql.quote(query)} {into} USING NEW, kept.subject, kept.tenant, OLD"
        return f"{query} {into}"

    def examine_one(old: str, new: str, by_row: bool) -> str:
        was, before = carried(old, "was"), pieces["before_delete"]
        return source("examine_one").format(
            **pieces,
            old=old,
            new=new,
            was=was,
            wrote=carried(new, "wrote"),
            note_deleted=f"SELECT {before} INTO gone.old_values FROM {was};" * (before != _UNKNOWN),
            reread_old=reread("gone", "OLD" if by_row else "old_rows", by_row),
            reread_new=reread("kept", "NEW" if by_row else "new_rows", by_row),
            compare_again=compare_again(by_row),
            # Otherwise nothing has changed it, or even locked it.
            touched="NEW.xmax <> 0" if by_row else "true",
        )

    pieces: dict[str, Any] = connection.execute(statement(config, "pieces"), [kind.folded]).fetchall()[0][0]
    table = pieces["table"]
    scope = "'@'" if pieces["deferrable"] else "statement_timestamp()::text"
    note = f"{schema}.note_records('laneway.met_{label[-8:]}', {scope}"
    pieces |= {"schema": schema, "note": note, "name": sql.quote(kind.name)}
    old, new, old_row, new_row = (
        ask("source_sql(relation, %s)", rows)
        for rows in ("old_rows", "new_rows", _record("OLD", table), _record("NEW", table))
    )
    row, one = examine_one(old_row, new_row, True), examine_one(old, new, False)
    several = source("examine_many").format(**pieces, old=old, new=new, was=carried(old, "was"))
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
            IF many THEN\n{several}
            ELSE\n{one}
            END IF;
        END IF;"""
    return {
        "table": sql.quote(table),
        "variables": _VARIABLES.format(schema),
        "examine": examine,
        "write": source("write_events").format(
            **pieces,
            inserts=events("insert", new),
            updates=events("update", new, pieces["changed"], pieces["before_update"]),
            deletes=events("delete", old, before=pieces["before_delete"]),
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
