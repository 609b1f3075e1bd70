"""Gives a test database the types and the triggers of laneway.toml, and nothing that needs Kafka.

Triggers stand in for every relay, since the WAL has nothing of a transaction that is never committed.
They are installed on a connection of our own and committed, so only the first test pays for them.
"""

from typing import Any, NamedTuple

from ..outbox.capture import install
from ..outbox.capture.patterns import Matched, match_tables
from ..outbox.queries import schema_of
from ..runtime.errors import LanewayError
from ..runtime.postgres import Connection, connect
from ..schemas.config import Config
from ..schemas.config.detached import Source, detached
from .databases import Borrowed, borrow

_SESSION = """
    SELECT concat(extract(epoch FROM pg_postmaster_start_time()), ' ', oid), current_user::text,
        current_setting('search_path'), pg_current_xact_id_if_assigned() IS NOT NULL
    FROM pg_database WHERE datname = current_database()
"""
_TABLES = """
    SELECT md5(string_agg(concat_ws(' ', c.oid, relname, attname, atttypid), ' ' ORDER BY c.oid, attnum))
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
    WHERE c.oid >= 16384 AND relkind IN ('r', 'p') AND relpersistence <> 't' AND NOT relispartition
"""
_IS_SOURCE = """
    SELECT FROM {}.source, pg_control_system(), pg_database d
    WHERE datname = current_database() AND database = concat(system_identifier, ' ', d.oid)
"""
_ADVICE = "call laneway.testing.prepare once the migrations are committed, and before a test writes"


class _Prepared(NamedTuple):
    settings: object
    tables: str
    matched: Matched


#: By database.
_prepared: dict[str, _Prepared] = {}


def prepare(database: Any, config: Source = None) -> None:
    """Call it on a test database that is migrated. It does nothing if no table has changed since."""
    with borrow(database) as borrowed:
        prepared(borrowed, config)


def prepared(borrowed: Borrowed, source: Source) -> Matched:
    config = detached(source)
    types = {name: it.model_dump() for name, it in config.declared_types.items()}
    settings = config.source, schema_of(config), config.max_event_bytes, config.capture, types
    [(database, role, path, has_written)], [(tables,)] = borrowed.rows(_SESSION), borrowed.rows(_TABLES)
    if (known := _prepared.get(database)) and (known.settings, known.tables) == (settings, tables):
        return known.matched
    if has_written:  # Our triggers would wait for its locks, or not find its tables.
        raise LanewayError(f"capture cannot be set up beside a transaction that has written; {_ADVICE}")
    with connect(borrowed.dsn, "tests", timeout=120, settings={"role": role, "search_path": path}) as own:
        if own.execute(_SESSION).fetchall()[0][0] != database:
            raise LanewayError("a second connection reached another database; connect to Postgres itself")
        _refuse_source(own, config)
        own.execute("SELECT pg_advisory_lock(%s)", [install.INSTALL_LOCK])
        matched = match_tables(own, config)
        install.apply(own, matched.config, install.resolve(own, matched.config))
        [(tables,)] = own.execute(_TABLES)
    if borrowed.rows(_TABLES) != [(tables,)]:
        raise LanewayError(f"the test's transaction is older than the tables; {_ADVICE}")
    _prepared[database] = _Prepared(settings, tables, matched)
    return matched


def _refuse_source(connection: Connection, config: Config) -> None:
    schema = schema_of(config)
    installed = connection.execute("SELECT to_regclass(%s)", [f"{schema}.source"]).fetchone() != (None,)
    if installed and connection.execute(_IS_SOURCE.format(schema)).fetchone() is not None:
        raise LanewayError(
            f"`laneway init` has made the database '{connection.info.dbname}' a deployment's source, whose "
            "capture no test may change; give the tests a database of their own"
        )
