"""The sink's own tables in the user's database: see the numbered files in `sql/`."""

import psycopg

from ...runtime.errors import LanewayError
from ...runtime.migrations import Migrations
from ...runtime.postgres import Connection
from ..base import Unavailable
from .table import SQL_FOLDER, Cursor, quoted, require_rights

_MIGRATIONS = Migrations("postgres sink", SQL_FOLDER)
OWN_TABLES = ("fences", "fence_owners", "carried_columns", "row_columns", "waiting")


def install(connection: Connection, schema: str) -> None:
    """Create or migrate the tables, unless they are current."""
    try:
        try:
            _MIGRATIONS.verify(connection, schema)  # Unlike applying, it needs no right to create.
        except LanewayError:
            _MIGRATIONS.apply(connection, schema)
        tables = [quoted(schema, name) for name in OWN_TABLES]
        for table in tables:
            rights = ["SELECT", "INSERT", "UPDATE", *(["DELETE"] if table == tables[-1] else [])]
            require_rights(Cursor(connection), table, rights)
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
