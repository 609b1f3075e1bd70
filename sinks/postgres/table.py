"""The shape of the user's table, as the catalog has it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psycopg
from psycopg import sql

from ...runtime.postgres import RawCursor
from ..base import Unavailable

SQL_FOLDER = Path(__file__).parent / "sql"
Cursor = RawCursor

MAX_NAME_BYTES = 63


def clipped(name: str) -> str:
    """What Postgres makes of a longer name."""
    return name.encode()[:MAX_NAME_BYTES].decode(errors="ignore")


@cache
def sql_file(name: str) -> str:
    return (SQL_FOLDER / f"{name}.sql").read_text("utf-8").strip()


def quoted(*name: str) -> str:
    return sql.Identifier(*name).as_string()


def literal(text: str) -> str:
    return sql.Literal(text).as_string()


@dataclass(frozen=True)
class Column:
    name: str
    declared: str
    base: str
    """The type under any domains, such as numeric(10,2)."""
    bare: str
    """The same without its modifier, such as numeric."""
    default: str | None
    updatable: bool
    type: int
    required: bool
    loose: bool
    """Whether values that are equal can have texts that a fence takes for different keys."""


@dataclass(frozen=True)
class Table:
    name: str
    """Qualified and quoted."""
    oid: int
    columns: dict[str, Column]
    """Those that payload fields can fill."""
    key: tuple[Column, ...]
    tenant: Column | None
    index: Sequence[str]
    """The columns that identify a row, in the order of their unique index."""
    generated: Sequence[str]
    """The columns that Postgres computes."""

    @property
    def per_tenant(self) -> bool:
        """Whether the tenant is part of a row's identity, so that two tenants can use one key."""
        return self.tenant is not None and self.tenant.name in self.index


def find_table(cursor: Cursor, written: str) -> str:
    oid = 0
    with suppress(psycopg.errors.InvalidName, psycopg.errors.SyntaxError, psycopg.NotSupportedError):
        oid = cursor.execute("SELECT to_regclass($1)::oid", [written]).fetchall()[0][0] or 0
    for (name,) in cursor.execute(sql_file("find"), [written, oid]):
        return str(name)
    raise Unavailable(
        f"there is no table {written} in database '{cursor.connection.info.dbname}'; create it, or correct "
        "the target's table",
        code="missing_table",
    )


def require_rights(cursor: Cursor, table: str, rights: list[str]) -> None:
    query = "SELECT p FROM unnest($2::text[]) AS p WHERE NOT has_table_privilege($1::regclass, p)"
    if denied := [right for (right,) in cursor.execute(query, [table, rights])]:
        raise Unavailable(
            f"rights on {table} are missing; run GRANT {', '.join(denied)} ON {table} TO "
            f"{quoted(cursor.connection.info.user)}",
            code="permission_denied",
        )


def read_table(cursor: Cursor, name: str, key: Sequence[str], tenant: str | None) -> Table:
    """Raises `Unavailable` unless records with this key can be written to it."""
    require_rights(cursor, name, ["SELECT", "INSERT", "UPDATE", "DELETE"])
    oid = cursor.execute("SELECT $1::regclass::oid", [name]).fetchall()[0][0]
    columns = {row[0]: Column(*row) for row in cursor.execute(sql_file("columns"), [name])}
    if tenant in key:
        tenant = None
    for field in [*key, tenant] if tenant else key:
        if field not in columns:
            raise Unavailable(
                f"{name} has no writable column {quoted(field)} for the record's "
                f"{'tenant' if field == tenant else 'key'}; add it",
                code="missing_column",
            )
    index = _unique_index(cursor, name, key, tenant)
    key_columns = tuple(columns.pop(field) for field in sorted(key))
    query = "SELECT attname FROM pg_attribute WHERE attrelid = $1 AND attgenerated <> '' AND NOT attisdropped"
    generated = [column for (column,) in cursor.execute(query, [oid])]
    return Table(name, oid, columns, key_columns, columns.pop(tenant) if tenant else None, index, generated)


def _unique_index(cursor: Cursor, name: str, key: Sequence[str], tenant: str | None) -> Sequence[str]:
    indexes = cursor.execute(sql_file("indexes"), [name]).fetchall()
    for wanted in [{*key}, {*key, tenant}] if tenant else [{*key}]:
        found = [deferrable for columns, deferrable in indexes if set(columns) == wanted]
        if any(found):
            raise Unavailable(
                f"the constraint {next(filter(None, found))} of {name} is deferrable, so Postgres cannot "
                "upsert on it; drop it, and add it again without DEFERRABLE",
                code="missing_index",
            )
        if found:
            return next(list(columns) for columns, _ in indexes if set(columns) == wanted)
    columns = ", ".join(map(quoted, [tenant, *key] if tenant else key))
    hint = "" if tenant else ", or set tenant_column if keys are unique only within a tenant"
    raise Unavailable(
        f"{name} has no unique index on exactly the record's key (a partial one does not count); "
        f"run CREATE UNIQUE INDEX ON {name} ({columns}){hint}",
        code="missing_index",
    )
