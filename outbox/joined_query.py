"""A joined type's query: how it is wrapped, and what `init` and `check` find out by trying it."""

from collections.abc import Iterator
from typing import Any

import psycopg

from ..schemas.config import Config
from ..schemas.joins import around_keys
from ..schemas.postgres import Connection, complaint
from .registry import Type, resolve
from .routes import Root, quoted, root_of, routes_of

_SETTINGS = (
    "SET TRANSACTION READ ONLY; SET LOCAL row_security = off; SET LOCAL standard_conforming_strings = on"
)


def rows_sql(config: Config, root: Root) -> str:
    """A FROM item called `q`. The line break ends a comment."""
    query = root.keys().join(around_keys(config.types[root.kind.name].query or ""))
    return f"({query}\n) q"


def examine(connection: Connection, config: Config, kind: Type) -> None:
    """Raise a ConfigError unless the query and the joins can run, and the query returns the key."""
    root = root_of(connection, config, kind)
    place, fields = f"types.{kind.name}.query", [*kind.key, *filter(None, [kind.tenant])]
    shape = ", ".join(root.columns)
    try:
        given = _try(connection, f"SELECT * FROM {rows_sql(config, root)} LIMIT 0", ["{}"]).description or []
    except psycopg.Error as error:
        raise config.error(place, f"{_cause(error)}; correct the query, where :keys has ({shape})") from None
    names = [column.name for column in given]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise config.error(place, f"it returns '{repeated[0]}' twice; give one another name with AS")
    own = connection.execute(f"SELECT {', '.join(map(quoted, fields))} FROM {root.table.name} LIMIT 0")
    for column in own.description or ():
        if (column.name, column.type_code) not in [(each.name, each.type_code) for each in given]:
            raise config.error(
                place, f"select '{column.name}' of {root.table.name} as it is: it names the document"
            )
    for route in routes_of(connection, config, root):
        if route.lookup:
            typed = f"WITH typed AS (SELECT $1::jsonb, $2::jsonb) {route.lookup}"
            try:
                _try(connection, typed, ["[]", None, 0])
            except psycopg.Error as error:
                problem = f"cannot follow {route.table.name}: {_cause(error)}; join columns of like types"
                raise config.error(f"types.{kind.name}.refresh_on", problem) from None


def unwatched(connection: Connection, config: Config, name: str) -> list[str]:
    """The tables that the query reads, also through views, and whose changes refresh nothing."""
    root = root_of(connection, config, resolve(connection, config, name))
    explain = f"EXPLAIN (VERBOSE, FORMAT JSON) SELECT * FROM {rows_sql(config, root)}"
    [(plan,)] = _try(connection, explain, ['{"{}"}'])
    rows = connection.execute(
        "SELECT DISTINCT root::text FROM unnest(%s::regclass[]) AS read,"
        " coalesce(pg_partition_root(read), read) AS root WHERE root <> ALL (%s::oid[]) ORDER BY 1",
        [list(_tables(plan)), [route.table.oid for route in routes_of(connection, config, root)]],
    )
    return [table for (table,) in rows]


def _tables(plan: Any) -> Iterator[str]:
    if isinstance(plan, dict):
        if "Relation Name" in plan:
            yield f"{quoted(plan['Schema'])}.{quoted(plan['Relation Name'])}"
        plan = list(plan.values())
    for part in plan if isinstance(plan, list) else ():
        yield from _tables(part)


def _try(connection: Connection, statement: str, values: list[Any]) -> psycopg.Cursor[Any]:
    with connection.transaction():
        connection.execute(_SETTINGS)
        return psycopg.RawCursor(connection).execute(statement, values)


def _cause(error: psycopg.Error) -> str:
    """Raises what is no fault of the configuration."""
    if isinstance(error, psycopg.OperationalError):
        raise error
    return complaint(error)
