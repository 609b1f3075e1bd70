"""A joined type's query: how it is wrapped, and what `init` and `check` find out by trying it."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import psycopg

from ...runtime.postgres import Connection, RawCursor, complaint
from ...schemas.config import Config
from ...schemas.config.joins import around_keys, has_inner_star
from ..queries import schema_of
from .registry import Type
from .routes import Root, Route, quoted

_SETTINGS = (
    "SET TRANSACTION READ ONLY; SET LOCAL row_security = off; SET LOCAL standard_conforming_strings = on"
)


class Returned(NamedTuple):
    type: int
    category: str
    modifier: int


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
        tried = _try(connection, f"SELECT * FROM {rows_sql(config, root)} LIMIT 0", ["{}"])
    except psycopg.Error as error:
        raise config.error(place, f"{_cause(error)}; correct the query, where :keys has ({shape})") from None
    given, result = tried.description or [], tried.pgresult
    names = [column.name for column in given]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise config.error(place, f"it returns '{repeated[0]}' twice; give one another name with AS")
    query = "SELECT oid, typcategory FROM pg_type WHERE oid = ANY (%s::oid[])"
    categories = dict[int, str](connection.execute(query, [[it.type_code for it in given]]).fetchall())
    assert result
    return {
        it.name: Returned(it.type_code, categories[it.type_code], result.fmod(n))
        for n, it in enumerate(given)
    }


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


def reads(connection: Connection, statement: str, search_path: str | None = None) -> tuple[list[Read], Any]:
    """The tables and views that a query reads, also through views, and its plan. Planning locks each."""
    held = "SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation'"
    with connection.transaction(force_rollback=True):
        connection.execute(_SETTINGS)
        if search_path:
            connection.execute("SELECT set_config('search_path', %s, true)", [search_path])
        before = [oid for (oid,) in connection.execute(held)]
        explain = f"EXPLAIN (VERBOSE, FORMAT JSON) {statement}"
        [(plan,)] = RawCursor(connection).execute(explain, ['{"{}"}'])
        rows = connection.execute(
            "SELECT DISTINCT c.oid, format('%%s.%%I', relnamespace::regnamespace, relname), relkind::text"
            f" FROM ({held}) l JOIN pg_class c ON c.oid = coalesce(pg_partition_root(l.relation), l.relation)"
            " WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND c.oid >= 16384 AND l.relation <> ALL (%s::oid[])"
            " ORDER BY 2",
            [before],
        )
        return [Read(*row) for row in rows], plan


def unwatched(connection: Connection, config: Config, folded: str) -> list[str]:
    """The tables that a stored query has come to read through a view. One that fails says so elsewhere."""
    schema = schema_of(config)
    for statement, path, watched in connection.execute(
        f"SELECT documents, search_path, ARRAY(SELECT relation::oid FROM {schema}.routes WHERE type = q.type)"
        f" FROM {schema}.queries q WHERE type = %s",
        [folded],
    ).fetchall():
        with suppress(psycopg.ProgrammingError, psycopg.DataError):
            found, _ = reads(connection, statement, path)
            return [each.name for each in found if each.kind != "v" and each.oid not in watched]
    return []


def refuse_whole_rows(config: Config, kind: Type, plan: Any) -> None:
    """Only a document's own fields can be pinned. A row inside one would take along every later column."""
    nodes = list(_nodes(plan))
    outputs = " ".join(each for node in nodes for each in node.get("Output", ()))
    whole = [
        node["Relation Name"]
        for node in nodes
        if "Relation Name" in node and re.search(rf'(?<![\w$])"?{re.escape(node["Alias"])}"?\.\*', outputs)
    ]
    if whole or (has_inner_star(kind.declared["query"]) and re.search(r"ROW\(|\.\*", outputs)):
        problem = (
            f"it puts whole rows of {whole[0] if whole else 'a `SELECT *`'} into a field, with any "
            "column that is added later; name the columns, as in jsonb_build_object('name', c.name)"
        )
        raise config.error(f"types.{kind.name}.query", problem)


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


def _nodes(plan: Any) -> Iterator[dict[str, Any]]:
    if isinstance(plan, dict):
        yield plan
    for part in plan.values() if isinstance(plan, dict) else plan if isinstance(plan, list) else ():
        yield from _nodes(part)


def _try(connection: Connection, statement: str, values: list[Any]) -> psycopg.Cursor[Any]:
    with connection.transaction(force_rollback=True):
        connection.execute(_SETTINGS)
        return RawCursor(connection).execute(statement, values)


def _cause(error: psycopg.Error) -> str:
    """Raises what is no fault of the configuration."""
    if isinstance(error, psycopg.OperationalError):
        raise error
    return complaint(error)
