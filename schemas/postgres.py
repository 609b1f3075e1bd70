"""How every part of Laneway connects to Postgres: with a bound on each wait, and no secret in an error."""

import time
from collections.abc import Generator
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import TupleRow

from .errors import LanewayError, describe

CONNECT_TIMEOUT_SECONDS = 5
Result = TypeVar("Result")


class Unreachable(LanewayError, psycopg.OperationalError):
    """No connection could be made. It is caught wherever a broken connection is."""


class Connection(psycopg.Connection[TupleRow]):
    """Closes itself when a reply is overdue.

    `statement_timeout` needs a server that still runs, and TCP timeouts need one that is gone. Neither
    ends the wait for a server that is frozen, or for a proxy that swallows the reply.
    """

    reply_timeout: float | None = None

    def wait(self, gen: Generator[Any, Any, Result], *args: Any, **kwargs: Any) -> Result:
        return super().wait(gen if self.reply_timeout is None else self._bounded(gen), *args, **kwargs)

    def _bounded(self, gen: Generator[Any, Any, Result]) -> Generator[Any, Any, Result]:
        deadline = time.monotonic() + (self.reply_timeout or 0)
        try:
            wanted = next(gen)
            while True:
                ready = yield wanted  # psycopg wakes us several times a second, ready or not.
                if not ready and time.monotonic() > deadline:
                    self.close()
                    raise psycopg.OperationalError(f"no reply from Postgres in {self.reply_timeout:g} s")
                wanted = gen.send(ready)
        except StopIteration as end:
            result: Result = end.value
            return result


def address(dsn: str) -> str:
    """Where a DSN points, for messages."""
    options = conninfo_to_dict(dsn)
    return f"{options.get('host', 'localhost')}:{options.get('port', 5432)}/{options.get('dbname', '')}"


def connect(dsn: str, purpose: str, timeout: float | None = 30) -> Connection:
    """An autocommit connection at READ COMMITTED. `timeout` bounds each reply, in seconds."""
    defaults: dict[str, Any] = {
        "connect_timeout": CONNECT_TIMEOUT_SECONDS,
        "application_name": f"laneway {purpose}",
        "keepalives_idle": 30,
    }
    options: dict[str, Any] = defaults | conninfo_to_dict(dsn) | {"client_encoding": "utf8"}
    try:
        connection = Connection.connect(autocommit=True, **options)
    except psycopg.OperationalError as error:
        raise Unreachable(
            f"cannot connect to Postgres at {address(dsn)} ({purpose}): {describe(error)}"
        ) from None
    connection.reply_timeout = timeout
    # The server gives up as well, or an abandoned statement would keep its locks.
    limit = str(int((timeout or 0) * 1000))
    connection.execute(
        "SELECT set_config('default_transaction_isolation', 'read committed', false),"
        " set_config('statement_timeout', %s, false),"
        " set_config('idle_in_transaction_session_timeout', %s, false)",
        [limit, limit],
    )
    return connection
