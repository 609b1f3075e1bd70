"""A joined type's query: how it is wrapped, and what `init` and `check` find out by trying it."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import psycopg

from ..schemas.config import Config
from ..schemas.joins import around_keys
from ..schemas.postgres import Connection, complaint
from .registry import Type
from .routes import Root, Route, quoted

_SETTINGS = (
    "SET TRANSACTION READ ONLY; SET LOCAL row_security = off; SET LOCAL standard_conforming_strings = on"
)


class Returned(NamedTuple):
    type: int
    category: str


class Read(NamedTuple):
    oid: int
    name: str
    kind: str
    """Its `relkind`."""


def rows_sql(config: Config, root: Root) -> str:
    """A FROM item called `q`. The line break ends a comment."""
    query = root.keys().join(around_keys(config.types[root.kind.name].query or ""))
    return f"({query}\n) q"


def documents_sql(config: Config, root: Root) -> str:
    """Only the pinned fields, since a `*` in the query takes in whatever is added to its table."""
    fields = ", ".join(f"{root.value('q', field)} AS {quoted(field)}" for field in root.kind.outputs or ())
    payload = f"(SELECT to_json(p.*)::text FROM (SELECT {fields}) p)"
    return f"SELECT {root.identity('q')}, {payload} FROM {rows_sql(config, root)}"


def describe(connection: Connection, config: Config, root: Root) -> dict[str, Returned]:
    """The query's columns. Raises a ConfigError unless it can run."""
    place, shape = f"types.{root.kind.name}.query", ", ".join(root.columns)
    try:
        given = _try(connection, f"SELECT * FROM {rows_sql(config, root)} LIMIT 0", ["{}"]).description or []
    except psycopg.Error as error:
        raise config.error(place, f"{_cause(error)}; correct the query, where :keys has ({shape})") from None
    names = [column.name for column in given]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise config.error(place, f"it returns '{repeated[0]}' twice; give one another name with AS")
    query = "SELECT oid, typcategory FROM pg_type WHERE oid = ANY (%s::oid[])"
    categories = dict[int, str](connection.execute(query, [[it.type_code for it in given]]).fetchall())
    return {it.name: Returned(it.type_code, categories[it.type_code]) for it in given}


def outputs(
    connection: Connection,
    config: Config,
    root: Root,
    returned: Mapping[str, Returned],
    left_out: Collection[str],
) -> dict[str, str]:
    """The query's column behind each field. A field of the key keeps its name if its column is renamed."""
    kind, fields = root.kind, {}
    listed = ", ".join(root.value("r", field) for field in kind.identity)
    own = connection.execute(f"SELECT {listed} FROM {root.table.name} r LIMIT 0").description or []
    for field, column in zip(kind.identity, own, strict=True):
        name = field if field in returned else column.name
        if name not in returned or name in left_out or returned[name].type != column.type_code:
            problem = f"select '{column.name}' of {root.table.name} as it is: it names the document"
            raise config.error(f"types.{kind.name}.query", problem)
        fields[name] = field
    return {fields.get(name, name): name for name in returned if name not in left_out}


def mentions(kind: Type, column: str) -> bool:
    """Whether the query spells this name out, and so does not just take it in through a `*`."""
    return bool(re.search(rf"(?i)(?<!\w){re.escape(column)}(?!\w)", kind.declared["query"]))


def try_routes(connection: Connection, config: Config, kind: Type, routes: Iterable[Route]) -> None:
    for route in routes:
        if route.lookup:
            typed = f"WITH typed AS (SELECT $1::jsonb, $2::jsonb) {route.lookup}"
            try:
                _try(connection, typed, ["[]", None, 0])
            except psycopg.Error as error:
                problem = f"cannot follow {route.table.name}: {_cause(error)}; join columns of like types"
                raise config.error(f"types.{kind.name}.refresh_on", problem) from None


def reads(connection: Connection, config: Config, root: Root) -> list[Read]:
    """The tables and views that the query reads, also through views. Planning it locks each of them."""
    held = "SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation'"
    with connection.transaction(force_rollback=True):
        connection.execute(_SETTINGS)
        psycopg.RawCursor(connection).execute(f"EXPLAIN SELECT * FROM {rows_sql(config, root)}", ['{"{}"}'])
        rows = connection.execute(
            "SELECT DISTINCT c.oid, format('%s.%I', relnamespace::regnamespace, relname), relkind::text"
            f" FROM ({held}) l JOIN pg_class c ON c.oid = coalesce(pg_partition_root(l.relation), l.relation)"
            " WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND c.oid >= 16384 ORDER BY 2"
        )
        return [Read(*row) for row in rows]


def require_watched(config: Config, kind: Type, read: Iterable[Read], routes: Iterable[Route]) -> None:
    watched = {route.table.oid for route in routes}
    unwatched = [each for each in read if each.kind != "v" and each.oid not in watched]
    for each in unwatched:
        if each.kind in "mf":
            problem = f"it reads {each.name}, whose changes no trigger sees; read plain tables in its place"
            raise config.error(f"types.{kind.name}.query", problem)
    if unwatched:
        names = [json.dumps(each.name) for each in unwatched]
        problem = (
            f"the query reads tables that nothing watches, so documents would go stale; "
            f"add {', '.join(names)}. "
            f"If no join leads from one to its documents, write {{ on = {names[0]}, all = true }}"
        )
        raise config.error(f"types.{kind.name}.refresh_on", problem)


def _try(connection: Connection, statement: str, values: list[Any]) -> psycopg.Cursor[Any]:
    with connection.transaction(force_rollback=True):
        connection.execute(_SETTINGS)
        return psycopg.RawCursor(connection).execute(statement, values)


def _cause(error: psycopg.Error) -> str:
    """Raises what is no fault of the configuration."""
    if isinstance(error, psycopg.OperationalError):
        raise error
    return complaint(error)
