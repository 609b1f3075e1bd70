"""How every part of Laneway connects to Postgres: with a bound on each wait, and no secret in an error."""

import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, TypeVar

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import TupleRow

from .errors import LanewayError, describe

CONNECT_TIMEOUT_SECONDS = 5
Result = TypeVar("Result")
_session_poolers: set[str] = set()


class Unreachable(LanewayError, psycopg.OperationalError):
    """No connection could be made. It is caught wherever a broken connection is."""


class Connection(psycopg.Connection[TupleRow]):
    """Closes itself when the server has been silent for too long.

    `statement_timeout` needs a server that still runs, and TCP timeouts need one that is gone. Neither
    ends the wait for a server that is frozen, or for a proxy that swallows the reply.
    """

    reply_timeout: float | None = None
    #: Behind a pooler, the statements that must open each transaction, in place of a session's settings.
    preamble = ""

    def alone(self, query: str, arguments: Sequence[object], **settings: str) -> list[Any]:
        """The rows of one statement that is its own transaction, also behind a pooler."""
        preamble = self.preamble + (_set(settings, True) if settings else "")
        if not preamble:
            return self.execute(query, arguments, binary=True).fetchall()
        # One message, so that a process that freezes leaves no transaction open.
        cursor = psycopg.ClientCursor(self).execute(f"{preamble} {query}", arguments)
        while cursor.nextset():
            pass
        return cursor.fetchall()

    def abandon(self) -> None:
        """Close it, whoever else uses it."""
        psycopg.Connection.close(self)

    def wait(self, gen: Generator[Any, Any, Result], *args: Any, **kwargs: Any) -> Result:
        return super().wait(gen if self.reply_timeout is None else self._bounded(gen), *args, **kwargs)

    def _bounded(self, gen: Generator[Any, Any, Result]) -> Generator[Any, Any, Result]:
        deadline = time.monotonic() + (self.reply_timeout or 0)
        try:
            wanted = next(gen)
            while True:
                ready = yield wanted  # psycopg wakes us several times a second, ready or not.
                if ready:  # A large value on a slow link takes as long as it takes.
                    deadline = time.monotonic() + (self.reply_timeout or 0)
                elif time.monotonic() > deadline:
                    self.abandon()
                    raise psycopg.OperationalError(f"no reply from Postgres in {self.reply_timeout:g} s")
                wanted = gen.send(ready)
        except StopIteration as end:
            result: Result = end.value
            return result


def address(dsn: str) -> str:
    """Where a DSN points, for messages."""
    options = conninfo_to_dict(dsn)
    return f"{options.get('host', 'localhost')}:{options.get('port', 5432)}/{options.get('dbname', '')}"


def complaint(error: psycopg.Error) -> str:
    """Only the server's first line: the rest can quote a row, or a statement's arguments."""
    return describe(error.diag.message_primary or error)


def connect(
    dsn: str,
    purpose: str,
    timeout: float | None = 30,
    *,
    settings: Mapping[str, str] | None = None,
    poolable: bool = False,
    kind: type[Connection] = Connection,
) -> Connection:
    """An autocommit connection at READ COMMITTED. `timeout` bounds each reply, in seconds.

    A caller that is `poolable` keeps nothing in the session, and honours the connection's `preamble`.
    """
    connection = _open(dsn, purpose, timeout, kind)
    # The server gives up as well, or an abandoned statement would keep its locks.
    limit = str(int((timeout or 0) * 1000))
    wanted = {"statement_timeout": limit, "idle_in_transaction_session_timeout": limit, **(settings or {})}
    try:
        # A pooler makes up the process id that it announces.
        if _pid(connection) != connection.info.backend_pid:
            if poolable:
                connection.prepare_threshold = None
                connection.preamble = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; " + _set(wanted, True)
                return connection
            _require_session(connection, dsn, purpose)
        connection.execute(_set({"default_transaction_isolation": "read committed", **wanted}, False))
    except BaseException:
        connection.abandon()
        raise
    return connection


def _open(dsn: str, purpose: str, timeout: float | None, kind: type[Connection] = Connection) -> Connection:
    defaults: dict[str, Any] = {
        "connect_timeout": CONNECT_TIMEOUT_SECONDS,
        "application_name": f"laneway {purpose}",
        "keepalives_idle": 30,
    }
    options: dict[str, Any] = defaults | conninfo_to_dict(dsn) | {"client_encoding": "utf8"}
    try:
        connection = kind.connect(autocommit=True, **options)
    except psycopg.OperationalError as error:
        raise Unreachable(
            f"cannot connect to Postgres at {address(dsn)} ({purpose}): {describe(error)}"
        ) from None
    connection.reply_timeout = timeout
    return connection


def _set(settings: Mapping[str, str], local: bool) -> str:
    """Each value is text, except that of `synchronous_commit`, which stands in for `off` alone."""
    values = {name: sql.quote(value) for name, value in settings.items()}
    if durable := values.get("synchronous_commit"):
        values["synchronous_commit"] = f"replace(current_setting('synchronous_commit'), 'off', {durable})"
    return f"SELECT {', '.join(f'set_config({sql.quote(n)}, {v}, {local})' for n, v in values.items())};"


def _pid(connection: Connection) -> int:
    return int(connection.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0])


def _require_session(connection: Connection, dsn: str, purpose: str) -> None:
    """Our settings would leak into the application's transactions, and our locks would hold nothing.

    A pooler in session mode is fine. There, each client keeps one server process to itself.
    """
    if dsn in _session_poolers:
        return
    ours, others = {_pid(connection)}, set()
    with suppress(psycopg.OperationalError), closing(_open(dsn, purpose, 2)) as second:  # The pool is full.
        for _ in range(5):
            others.add(_pid(second))
            ours.add(_pid(connection))
    if len(ours) > 1 or len(others) > 1 or ours & others:
        raise LanewayError(
            f"{address(dsn)} is a pooler in transaction mode, and this connection ({purpose}) needs a "
            "session; set direct_dsn, beside that dsn, to Postgres itself"
        )
    _session_poolers.add(dsn)
