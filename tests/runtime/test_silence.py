"""A silent server hangs no caller, and a slow or a busy one is not taken for silent."""

import time
from contextlib import closing

import psycopg
import pytest

from laneway.runtime import postgres, silence
from tests.ops.test_slow import _Slow
from tests.support.proxy import Proxy

LIMIT = 1


def connect(dsn):
    """Only its own limit is short, so that the server does not give up first."""
    connection = postgres.connect(dsn, "test")
    connection.silence.limit = LIMIT
    return closing(connection)


def statement(connection, fall_silent):
    fall_silent()
    connection.execute("SELECT 1")


def large_request(connection, fall_silent):
    fall_silent()
    postgres.RawCursor(connection).execute("SELECT length($1)", [bytes(10**7)])


def commit(connection, fall_silent):
    with connection.transaction():
        fall_silent()


def fetch(connection, fall_silent):
    with connection.cursor("rows", withhold=True) as cursor:
        cursor.execute("SELECT 1")
        fall_silent()
        cursor.fetchall()


@pytest.mark.parametrize("wait", [statement, large_request, commit, fetch])
def test_every_wait_for_a_silent_server_ends(database, wait):
    words = None if wait is fetch else "no reply from Postgres in 1 s"
    with Proxy(database) as proxy, connect(proxy.url) as connection:
        with pytest.raises(psycopg.OperationalError, match=words):
            wait(connection, proxy.hang)
        assert connection.closed


class SlowLink(Proxy):
    rate = 500_000

    def _relay(self, client, server, ended):
        super()._relay(client, _Slow(server, self), ended)


def test_a_large_value_on_a_slow_link_takes_as_long_as_it_takes(database):
    size = 3 * LIMIT * SlowLink.rate
    with SlowLink(database) as link, connect(link.url) as connection:
        assert connection.execute("SELECT repeat('a', %s)", [size]).fetchall() == [("a" * size,)]


def test_a_busy_or_an_idle_connection_is_left_alone_where_no_bytes_are_counted(database, monkeypatch):
    monkeypatch.setattr(silence, "_bytes_moved", lambda link: b"")
    with connect(database) as idle, connect(database) as busy:
        for _ in range(20):
            busy.execute("SELECT pg_sleep(0.1)")
        for _ in busy.cursor().stream("SELECT generate_series(1, 20)"):
            time.sleep(0.1)
        assert idle.execute("SELECT 1").fetchall() == busy.execute("SELECT 1").fetchall()
