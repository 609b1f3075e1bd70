"""The configured types, checked against the database and stored where SQL can read them."""

from dataclasses import astuple, dataclass, replace
from typing import Any

import psycopg
from psycopg.types.json import Jsonb

from ..schemas.config import Config
from ..schemas.errors import suggest
from ..schemas.postgres import Connection
from ..schemas.template import Template
from .queries import schema_of, source


@dataclass(frozen=True)
class Type:
    """A row of the table `types`."""

    folded: str
    name: str
    declared: dict[str, Any]
    key: list[str]
    tenant: str | None
    link_literals: list[str] | None
    link_fields: list[str] | None
    columns: list[str] | None
    relation: int | None = None
    column_numbers: dict[str, int] | None = None


def declared(config: Config, name: str) -> dict[str, Any]:
    """Without defaults, so that a setting added by a later release does not look like a change."""
    found = config.types[name].model_dump(mode="json", exclude_defaults=True, exclude={"schema_file"})
    if schema := config.schema(name):
        found["schema"] = {"digest": schema.digest, "text": schema.text}
    return found


def resolve(connection: Connection, config: Config, name: str) -> Type:
    settings = config.types[name]
    link = Template(settings.link_key) if settings.link_key else None
    kind = Type(
        folded=name.lower(),
        name=name,
        declared=declared(config, name),
        key=sorted(settings.key or ()),
        tenant=settings.tenant,
        link_literals=link.literals if link else None,
        link_fields=link.fields if link else None,
        columns=list(settings.columns) if settings.columns else None,
    )
    return kind if settings.table is None else _captured(connection, config, kind, settings.table)


def store(connection: Connection, config: Config, kind: Type) -> None:
    values = [Jsonb(value) if isinstance(value, dict) else value for value in astuple(kind)]
    connection.execute(f"DELETE FROM {schema_of(config)}.types WHERE folded = %s", [kind.folded])
    connection.execute(
        f"INSERT INTO {schema_of(config)}.types"
        " VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s::oid, %s, %s::oid)",
        [*values, kind.relation],
    )


def find_table(
    connection: Connection, config: Config, place: str, written: str
) -> tuple[int, str, dict[str, Any], list[dict[str, Any]]]:
    """The oid, name, columns and unique indexes of a table that can have our triggers."""
    try:
        found = connection.execute(source("table"), {"table": written}).fetchone()
    except (psycopg.ProgrammingError, psycopg.NotSupportedError) as error:
        problem = f"{error.diag.message_primary}; name it as SQL does: public.orders"
        raise config.error(place, problem) from None
    if found is None:
        raise config.error(place, f"no table {written}; {suggest(written, _tables(connection, config))}")
    oid, table, problem, columns, indexes = found
    if problem:
        raise config.error(place, f"{table} {problem}")
    return oid, table, columns or {}, indexes or []


def _captured(connection: Connection, config: Config, kind: Type, written: str) -> Type:
    def refuse(setting: str, problem: str) -> Exception:
        return config.error(f"types.{kind.name}.{setting}", problem)

    oid, table, columns, indexes = find_table(connection, config, f"types.{kind.name}.table", written)
    key = kind.key or next((sorted(index["columns"]) for index in indexes if index["primary"]), [])
    if not key:
        raise refuse("key", f"{table} has no primary key; add one, or name unique columns here")
    tenant = [kind.tenant] if kind.tenant else []
    links = [
        kind.tenant if field == "tenant" and field not in columns and kind.tenant else field
        for field in kind.link_fields or ()
    ]
    used = {"columns": kind.columns or [], "key": key, "tenant": tenant, "link_key": links}
    for setting, fields in used.items():
        for field in fields:
            if field not in columns:
                raise refuse(setting, f"{table} has no column '{field}'; {suggest(field, columns)}")
            if kind.columns and field not in kind.columns:
                raise refuse("columns", f"add '{field}': as part of the {setting} it leaves the database")
            if setting != "columns" and not columns[field]["scalar"]:
                raise refuse(setting, f"'{field}' is not a string, a number or a boolean; choose another")
    if nullable := [field for field in key if not columns[field]["required"]]:
        raise refuse("key", f"'{nullable[0]}' may be null, which names no record; make it NOT NULL")
    identity = {field for field in key + tenant if columns[field]["required"]}
    if not any(identity.issuperset(index["columns"]) for index in indexes):
        raise refuse("key", f"two rows of {table} could share it; add a unique index on ({', '.join(key)})")
    numbers = {field: columns[field]["number"] for fields in used.values() for field in fields}
    return replace(kind, key=key, link_fields=links or kind.link_fields, relation=oid, column_numbers=numbers)


def _tables(connection: Connection, config: Config) -> list[str]:
    query = (
        "SELECT format('%%I.%%I', schemaname, tablename) FROM pg_tables"
        " WHERE schemaname NOT IN ('pg_catalog', 'information_schema', %s)"
    )
    return [table for (table,) in connection.execute(query, [config.postgres.schema_name])]
