"""The ledger: Postgres tables for parked events, dead letters and commands."""

from pathlib import Path

from psycopg import sql

from ...schemas import postgres
from ...schemas.config import Config
from ...schemas.migrations import Migrations

MIGRATIONS = Migrations("ledger", Path(__file__).with_name("sql"))


def install(config: Config) -> int:
    with postgres.connect(config.ledger_dsn, "ledger", timeout=None) as connection:
        return MIGRATIONS.apply(connection, config.postgres.schema_name)


def connect(config: Config, timeout: float | None = 30, poolable: bool = False) -> postgres.Connection:
    """A connection to a ledger of this release's format, on which its tables need no schema name."""
    schema = config.postgres.schema_name
    # Offsets are committed on the strength of these writes, so they must survive a crash.
    settings = {"search_path": sql.Identifier(schema).as_string(), "synchronous_commit": "on"}
    dsn = (config.ledger.dsn or config.postgres.dsn) if poolable else config.ledger_dsn
    connection = postgres.connect(dsn, "ledger", timeout, settings=settings, poolable=poolable)
    try:
        MIGRATIONS.verify(connection, schema)
    except BaseException:
        connection.close()
        raise
    return connection
