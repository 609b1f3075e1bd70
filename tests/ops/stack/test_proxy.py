"""Fault tests elsewhere are only as good as the proxy's faults."""

import psycopg
import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.proxy import Proxy
from tests.support.waiting import until

pytestmark = pytest.mark.quick


@pytest.fixture
def proxy(redis_url):
    with Proxy(redis_url) as proxy:
        yield proxy


@pytest.fixture
def direct(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        yield client


@pytest.fixture
def connection(proxy):
    connection = redis.Connection(port=proxy.port, host="127.0.0.1", retry=Retry(NoBackoff(), 0))
    connection.connect()
    yield connection
    connection.disconnect()


def test_passes_large_values_both_ways(database):
    text = "x" * 5_000_000
    with Proxy(database) as proxy, psycopg.connect(proxy.url) as connection:
        assert connection.execute("SELECT %s::text", [text]).fetchone() == (text,)
        assert proxy.connections == 1


def test_hang_keeps_the_request_from_the_server(proxy, connection, direct, name):
    proxy.hang()
    connection.send_command("SET", name, "1")
    until(lambda: proxy.swallowed_bytes)
    assert not connection.can_read()
    proxy.restore()
    with pytest.raises(redis.ConnectionError):
        connection.read_response()
    assert direct.get(name) is None


def test_a_dropped_reply_still_takes_effect(proxy, connection, direct, name):
    proxy.drop_replies()
    connection.send_command("SET", name, "1")
    until(lambda: proxy.swallowed_bytes)
    assert not connection.can_read()
    assert direct.getdel(name) == b"1"


def test_cut_ends_open_connections_only(proxy, connection):
    proxy.cut()
    with pytest.raises(redis.ConnectionError):
        connection.read_response()
    connection.send_command("PING")
    assert connection.read_response() == b"PONG"


def test_refuse_lasts_until_restored(database):
    with Proxy(database) as proxy:
        proxy.refuse()
        with pytest.raises(psycopg.OperationalError, match="refused"):
            psycopg.connect(proxy.url)
        proxy.restore()
        with psycopg.connect(proxy.url) as connection:
            assert connection.execute("SELECT 1").fetchone() == (1,)
