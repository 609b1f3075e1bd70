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


def connect(config: Config, timeout: float | None = 30) -> postgres.Connection:
    """A connection to a ledger of this release's format, on which its tables need no schema name."""
    connection = postgres.connect(config.ledger_dsn, "ledger", timeout)
    try:
        MIGRATIONS.verify(connection, config.postgres.schema_name)
        # Offsets are committed on the strength of these writes, so they must survive a crash.
        connection.execute(
            "SELECT set_config('search_path', %s, false), set_config('synchronous_commit',"
            " replace(current_setting('synchronous_commit'), 'off', 'on'), false)",
            [sql.Identifier(config.postgres.schema_name).as_string()],
        )
    except BaseException:
        connection.close()
        raise
    return connection
