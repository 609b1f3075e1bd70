"""Installs a joined type: its stored query, its routes, and the triggers that mark documents dirty."""

from psycopg import sql
from psycopg.types.json import Jsonb

from ..schemas.config import Config
from ..schemas.postgres import Connection
from . import triggers
from .joined_query import documents_sql
from .plans import Plan
from .queries import schema_of
from .registry import Type
from .routes import ALL, Route, quoted, root_of
from .tables import Table


def install(connection: Connection, config: Config, plan: Plan) -> None:
    """The type is stored already. With its triggers in place, this locks none of the application's tables."""
    assert plan.table
    kind, routes, schema = plan.kind, plan.routes, schema_of(config)
    root = root_of(config, kind, plan.table)
    markers = {_marker(config, kind, route.table): route.table for route in routes}
    _forget(connection, config, kind.folded, keep=list(markers))
    [(lane,)] = connection.execute(
        f"SELECT {schema}.link_sql(t) FROM {schema}.types t WHERE folded = %s", [kind.folded]
    )
    connection.execute(
        f"INSERT INTO {schema}.queries SELECT %s, concat_ws(', ', string_agg(quote_ident(name), ', '),"
        " 'pg_temp'), %s, %s FROM unnest(current_schemas(false)) AS name",
        [
            kind.folded,
            f"SELECT {root.identity('r')}, {lane} FROM {root.table.name} r"
            f" WHERE ({root.listed('r')}) IN {root.keys()}",
            documents_sql(config, root),
        ],
    )
    for route in routes:
        connection.execute(
            f"INSERT INTO {schema}.routes VALUES (%s, %s, %s::oid, %s, %s, %s, %s, %s::oid, %s)",
            [
                *(
                    kind.folded,
                    route.name,
                    route.table.oid,
                    _marker(config, kind, route.table),
                    route.columns,
                ),
                *(route.watched, Jsonb(route.table.numbers), route.table.oid, route.lookup),
            ],
        )
    for marker, table in markers.items():
        _define(connection, config, kind, marker, [route for route in routes if route.table == table])
        for _, repair in triggers.repairs(connection, _function(config, marker), marker, table.oid):
            connection.execute(repair)
    connection.execute(
        f"WITH again AS (DELETE FROM {schema}.unsent WHERE type = %s RETURNING type, key, tenant, lane)"
        f" INSERT INTO {schema}.dirty (route, type, key, tenant, lane) SELECT 'root', * FROM again",
        [kind.folded],
    )
    adopt_strays(connection, config, kind.folded)


def adopt_strays(connection: Connection, config: Config, folded: str) -> None:
    """Marks of a route that has changed cannot be followed any more, so every document is refreshed."""
    schema = schema_of(config)
    connection.execute(
        f"WITH strays AS (DELETE FROM {schema}.dirty d WHERE type = %(type)s AND ("
        f"  NOT EXISTS (SELECT FROM {schema}.routes r WHERE (r.type, r.route) = (d.type, d.route))"
        f"  OR NOT reached -> 'key' ?& (SELECT key FROM {schema}.types WHERE folded = %(type)s)"
        " ) RETURNING coalesce(origin, id) AS origin, since)"
        f" INSERT INTO {schema}.dirty (type, route, key, origin, since)"
        f" SELECT %(type)s, '{ALL}', '[]', min(origin), min(since) FROM strays HAVING count(*) > 0",
        {"type": folded},
    )


def remove(connection: Connection, config: Config, folded: str) -> None:
    """Does nothing to a type that was not joined."""
    _forget(connection, config, folded, keep=[])
    for table in "dirty", "unsent":
        connection.execute(f"DELETE FROM {schema_of(config)}.{table} WHERE type = %s", [folded])


def problems(connection: Connection, config: Config, plan: Plan) -> list[str]:
    """What `install` has to repair."""
    kind, routes = plan.kind, plan.routes
    query = f"SELECT route, relation::oid, lookup FROM {schema_of(config)}.routes WHERE type = %s"
    if set(connection.execute(query, [kind.folded])) != {(r.name, r.table.oid, r.lookup) for r in routes}:
        return [f"the tables or the joins of '{kind.name}' are not those that were installed"]
    markers = {_marker(config, kind, route.table): route.table.oid for route in routes}
    return [
        problem
        for marker, oid in markers.items()
        for problem, _ in triggers.repairs(connection, _function(config, marker), marker, oid)
    ]


def _forget(connection: Connection, config: Config, folded: str, keep: list[str]) -> None:
    schema = schema_of(config)
    connection.execute(f"DELETE FROM {schema}.queries WHERE type = %s", [folded])
    gone = connection.execute(f"DELETE FROM {schema}.routes WHERE type = %s RETURNING marker", [folded])
    for marker in sorted({marker for (marker,) in gone} - set(keep)):
        connection.execute(f"DROP FUNCTION IF EXISTS {_function(config, marker)} CASCADE")


def _define(connection: Connection, config: Config, kind: Type, marker: str, routes: list[Route]) -> None:
    schema, table = schema_of(config), routes[0].table
    fields = {field for route in routes for field in [*route.columns, *(route.watched or ())]}
    if table.oid == kind.relation:
        fields |= set((kind.column_names or {}).values())
    probe = f"{', '.join(f'r.{quoted(field)}' for field in sorted(fields))} FROM {table.name} r WHERE false"
    query = (
        f"SELECT {schema}.mark_sql(%s, op, %s::oid, '') FROM unnest(ARRAY['INSERT', 'UPDATE', 'DELETE']) op"
    )
    statements = [statement for (statement,) in connection.execute(query, [kind.folded, table.oid])]
    triggers.write(
        connection,
        _function(config, marker),
        f"{schema}.mark_sql",
        kind.folded,
        table.name,
        probe,
        "true",
        statements,
    )


def _marker(config: Config, kind: Type, table: Table) -> str:
    return triggers.label_of(config, kind.folded, f" {table.name}")


def _function(config: Config, marker: str) -> str:
    return sql.Identifier(config.postgres.schema_name, f"mark_{marker}").as_string()
