"""The sink's own tables in the user's database: see `001_fences.sql`."""

from collections.abc import Iterable

import psycopg

from ..schemas.errors import LanewayError
from ..schemas.migrations import Migrations
from ..schemas.postgres import Connection
from .base import Unavailable
from .postgres_table import SQL_FOLDER, Cursor, Table, quoted, require_rights

_MIGRATIONS = Migrations("postgres sink", SQL_FOLDER)


def install(connection: Connection, schema: str) -> None:
    """Create or migrate the tables, unless they are current."""
    try:
        try:
            _MIGRATIONS.verify(connection, schema)  # Unlike applying, it needs no right to create.
        except LanewayError:
            _MIGRATIONS.apply(connection, schema)
        tables = [quoted(schema, name) for name in ("fences", "fence_owners", "carried_columns")]
        for table in tables:
            require_rights(Cursor(connection), table, ["SELECT", "INSERT", "UPDATE"])
    except LanewayError as error:
        raise Unavailable(str(error), code="newer_format") from None
    except psycopg.errors.InsufficientPrivilege as error:
        raise Unavailable(
            f"cannot keep fences in schema '{schema}': {error.diag.message_primary}; run CREATE SCHEMA "
            f"{schema} AUTHORIZATION {quoted(connection.info.user)}, or set fence_schema to another",
            code="permission_denied",
        ) from None
    except psycopg.errors.UndefinedTable as error:
        raise Unavailable(
            f"{error.diag.message_primary}; restore it, or to go on without the old fences run DROP TABLE "
            f"IF EXISTS {', '.join(tables)}; DELETE FROM {quoted(schema, 'migrations')} "
            f"WHERE component = '{_MIGRATIONS.component}'",
            code="missing_fences",
        ) from None


def carry(cursor: Cursor, schema: str, table: Table, columns: Iterable[str]) -> set[str]:
    """Note that events carry these columns, and return all that any event has carried."""
    carried, new = quoted(schema, "carried_columns"), sorted(columns)
    rows = cursor.execute(
        f"WITH added AS (INSERT INTO {carried} SELECT $1::oid, unnest($2::text[]) ON CONFLICT DO NOTHING)"
        f" SELECT name FROM {carried} WHERE relation = $1::oid",
        [table.oid, new],
    )
    return {*new, *(name for (name,) in rows)}


def carried_columns(cursor: Cursor, schema: str, table: Table) -> set[str]:
    query = f"SELECT name FROM {quoted(schema, 'carried_columns')} WHERE relation = $1::oid"
    return {name for (name,) in cursor.execute(query, [table.oid])}
