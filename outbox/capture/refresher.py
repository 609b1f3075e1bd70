"""Turns dirty marks into events. Every process with the relay role does, side by side.

The work is in the SQL function `refresh`. This gives each route its turn, and backs off from a broken one.
"""

import threading
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field

import psycopg
import structlog
from psycopg import errors

from ...runtime.backoff import Backoff
from ...runtime.errors import ConfigError, LanewayError, describe
from ...runtime.postgres import Connection, connect
from ...schemas.config import Config
from ..queries import schema_of
from .install import verify_schema
from .joined import replace_stale_marks

PAGE_DOCUMENTS = 1000
#: A turn that takes longer is followed by a smaller one, since the other routes wait for it.
TURN_SECONDS = 0.5
#: A turn is cancelled after this, and a single document that needs longer parks its lane.
QUERY_SECONDS = 10.0
MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.002, 0.05
FIRST_DELAY_SECONDS, MAX_DELAY_SECONDS = 0.1, 5.0
STALE_MARKS_SECONDS = 60

log = structlog.get_logger()


@dataclass
class _Pace:
    page: int
    backoff: Backoff = field(default_factory=lambda: Backoff(FIRST_DELAY_SECONDS, MAX_DELAY_SECONDS))
    resume_at: float = 0.0


class Refresher:
    def __init__(self, config: Config) -> None:
        self._config, self._schema = config, schema_of(config)
        self._paces: defaultdict[tuple[str, str], _Pace] = defaultdict(lambda: _Pace(PAGE_DOCUMENTS))
        self._stale_marks_at = 0.0
        self.connection: Connection = connect(config.source_dsn, "documents", QUERY_SECONDS + 20)
        try:
            verify_schema(self.connection, config)
            # The queue is usually empty when it is analysed, and plans made for that would crawl through it.
            self.connection.execute(
                f"SET statement_timeout = {QUERY_SECONDS * 1000:.0f}; SET enable_seqscan = off; SET jit = off"
            )
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.connection.close()

    def round(self, stop: threading.Event | None = None) -> bool:
        """Give a turn to each route that has marks due. Returns whether any had one."""
        if (
            time.monotonic() >= self._stale_marks_at
        ):  # A transaction that outlasted `init` may have left some.
            for (folded,) in self.connection.execute(f"SELECT type FROM {self._schema}.queries").fetchall():
                replace_stale_marks(self.connection, self._config, folded)
            self._stale_marks_at = time.monotonic() + STALE_MARKS_SECONDS
        due = self.connection.execute(
            f"SELECT type, route FROM {self._schema}.routes r, LATERAL (SELECT FROM {self._schema}.dirty d"
            " WHERE (d.type, d.route) = (r.type, r.route) AND due <= now() ORDER BY due LIMIT 1) mark"
        ).fetchall()
        ready = [route for route in due if self._paces[route].resume_at <= time.monotonic()]
        for folded, route in ready:
            if not (stop and stop.is_set()):
                self._turn(folded, route, self._paces[folded, route])
        return bool(ready)

    def _turn(self, folded: str, route: str, pace: _Pace) -> None:
        started = time.monotonic()
        try:
            query = f"SELECT {self._schema}.refresh(%s, %s, %s::integer)"
            [(written,)] = self.connection.execute(query, [folded, route, pace.page])
        except psycopg.Error as error:
            if self.connection.closed:
                raise
            if isinstance(error, errors.QueryCanceled) and pace.page > 1:
                pace.page = max(pace.page // 32, 1)
            else:
                self._back_off(folded, route, pace, error)
            return
        pace.backoff.reset()
        if not written:  # Another process has these marks, or their lanes.
            pace.resume_at = time.monotonic() + 5 * MIN_PAUSE_SECONDS
        elif time.monotonic() - started > TURN_SECONDS:
            # Not down to nothing: a lookup or a query may cost the same for ten records as for a thousand.
            pace.page = max(pace.page // 2, min(pace.page, PAGE_DOCUMENTS // 10))
        else:
            pace.page = min(pace.page * 2, PAGE_DOCUMENTS)

    def _back_off(self, folded: str, route: str, pace: _Pace, error: psycopg.Error) -> None:
        pace.resume_at = time.monotonic() + pace.backoff.next()
        if isinstance(error, errors.LockNotAvailable) and pace.backoff.last < MAX_DELAY_SECONDS:
            return  # We give way to ALTER TABLE and TRUNCATE, which is news only if it lasts.
        cause = _explain(error)
        log.error("documents cannot be refreshed; their marks wait", type=folded, error=cause)
        self.connection.execute(
            f"UPDATE {self._schema}.routes SET error = %s WHERE type = %s AND route = %s",
            [cause, folded, route],
        )


def run_refresher(config: Config, stop: threading.Event) -> None:
    """Refresh documents until `stop` is set, through any outage."""
    backoff = Backoff(FIRST_DELAY_SECONDS, MAX_DELAY_SECONDS)
    while not stop.is_set():
        try:
            with closing(Refresher(config)) as refresher:
                worked_at = time.monotonic()
                while not stop.is_set():
                    if refresher.round(stop):
                        worked_at = time.monotonic()
                        backoff.reset()
                    else:
                        idle = time.monotonic() - worked_at
                        stop.wait(min(max(idle / 100, MIN_PAUSE_SECONDS), MAX_PAUSE_SECONDS))
        except ConfigError:
            raise
        except (LanewayError, psycopg.Error) as error:
            log.warning("refreshing interrupted; marks wait in the source", error=_explain(error))
            stop.wait(backoff.next())


def _explain(error: Exception) -> str:
    """The detail of a server's error may quote a row."""
    return describe((isinstance(error, psycopg.Error) and error.diag.message_primary) or error)
