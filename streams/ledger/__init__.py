"""The ledger: Postgres tables for parked events, dead letters and commands."""

from functools import partial
from pathlib import Path

from psycopg import sql

from ...runtime import postgres, sharing
from ...runtime.migrations import Migrations
from ...schemas.config import Config

FOLDER = Path(__file__).with_name("sql")
_SUBJECTS = ("lanes", "owners", "hand_over", "effects", "dead_letters", "erasure", "large_values")
MIGRATIONS = Migrations("ledger", FOLDER / "migrations", _SUBJECTS)
#: For all the lanes of a worker. A healthy batch needs none, and with two a call that hangs stops no other.
LANE_CONNECTIONS = 2


def install(config: Config) -> None:
    with postgres.connect(config.ledger_dsn, "ledger", timeout=None) as connection:
        MIGRATIONS.apply(connection, config.postgres.schema_name)


def connect(config: Config, timeout: float | None = 30) -> postgres.Connection:
    """A connection to a ledger of this release's format, on which its tables need no schema name.

    In a worker it is the one that all chores share.
    """
    return _verified(
        config, sharing.connect(config.ledger_dsn, "ledger", timeout, settings=_settings(config))
    )


def lanes_pool(config: Config) -> sharing.Pool:
    """Its connections may lead through a pooler, so every call is made with `alone`."""
    return sharing.Pool.of("lanes", partial(_connect_for_lanes, config), LANE_CONNECTIONS)


def _connect_for_lanes(config: Config) -> postgres.Connection:
    dsn = config.ledger.dsn or config.postgres.dsn
    return _verified(config, postgres.connect(dsn, "ledger", settings=_settings(config), poolable=True))


def _settings(config: Config) -> dict[str, str]:
    # Offsets are committed on the strength of these writes, so they must survive a crash.
    return {
        "search_path": sql.Identifier(config.postgres.schema_name).as_string(),
        "synchronous_commit": "on",
    }


def _verified(config: Config, connection: postgres.Connection) -> postgres.Connection:
    try:
        MIGRATIONS.verify(connection, config.postgres.schema_name)
    except BaseException:
        connection.close()
        raise
    return connection
