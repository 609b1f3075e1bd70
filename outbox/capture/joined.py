"""Installs a joined type: its stored query, and the routes along which its triggers mark documents dirty."""

from psycopg.types.json import Jsonb

from ...runtime.postgres import Connection
from ...schemas.config import Config
from ..queries import schema_of
from . import trigger_functions
from .joined_query import documents_sql
from .plans import Plan
from .registry import Type
from .routes import ALL, root_of
from .tables import Table


def install(connection: Connection, config: Config, plan: Plan) -> None:
    """The type is stored already. Its triggers are left to the caller."""
    assert plan.table
    kind, routes, schema = plan.kind, plan.routes, schema_of(config)
    root = root_of(config, kind, plan.table)
    _forget(connection, config, kind.folded, keep=list(tables_of(config, plan)))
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
        table, marker = route.table, _marker(config, kind, route.table)
        columns = route.columns, route.watched, Jsonb(table.numbers), table.oid
        connection.execute(
            f"INSERT INTO {schema}.routes VALUES (%s, %s, %s::oid, %s, %s, %s, %s, %s::oid, %s)",
            [kind.folded, route.name, table.oid, marker, *columns, route.lookup],
        )
    connection.execute(
        f"WITH again AS (DELETE FROM {schema}.unsent WHERE type = %s RETURNING type, key, tenant, lane)"
        f" INSERT INTO {schema}.dirty (route, type, key, tenant, lane) SELECT 'root', * FROM again",
        [kind.folded],
    )
    replace_stale_marks(connection, config, kind.folded)


def replace_stale_marks(connection: Connection, config: Config, folded: str) -> None:
    """Marks of a route that has changed cannot be followed any more, so every document is refreshed."""
    schema = schema_of(config)
    connection.execute(
        f"WITH stale AS (DELETE FROM {schema}.dirty d WHERE type = %(type)s AND ("
        f"  NOT EXISTS (SELECT FROM {schema}.routes r WHERE (r.type, r.route) = (d.type, d.route))"
        f"  OR NOT reached -> 'key' ?& (SELECT key FROM {schema}.types WHERE folded = %(type)s)"
        " ) RETURNING coalesce(origin, id) AS origin, since)"
        f" INSERT INTO {schema}.dirty (type, route, key, origin, since)"
        f" SELECT %(type)s, '{ALL}', '[]', min(origin), min(since) FROM stale HAVING count(*) > 0",
        {"type": folded},
    )


def remove(connection: Connection, config: Config, folded: str) -> None:
    """Does nothing to a type that was not joined."""
    _forget(connection, config, folded, keep=[])
    for table in "dirty", "unsent":
        connection.execute(f"DELETE FROM {schema_of(config)}.{table} WHERE type = %s", [folded])


def tables_of(config: Config, plan: Plan) -> dict[str, Table]:
    """By the label of their triggers."""
    return {_marker(config, plan.kind, route.table): route.table for route in plan.routes}


def is_installed(connection: Connection, config: Config, plan: Plan) -> bool:
    query = f"SELECT route, relation::oid, lookup FROM {schema_of(config)}.routes WHERE type = %s"
    wanted = {(route.name, route.table.oid, route.lookup) for route in plan.routes}
    return set(connection.execute(query, [plan.kind.folded])) == wanted


def _forget(connection: Connection, config: Config, folded: str, keep: list[str]) -> None:
    schema = schema_of(config)
    connection.execute(f"DELETE FROM {schema}.queries WHERE type = %s", [folded])
    gone = connection.execute(f"DELETE FROM {schema}.routes WHERE type = %s RETURNING marker", [folded])
    for marker in sorted({marker for (marker,) in gone} - set(keep)):
        trigger_functions.drop(connection, config, marker, joined=True)


def _marker(config: Config, kind: Type, table: Table) -> str:
    return trigger_functions.label_of(config, kind.folded, f" {table.name}")
