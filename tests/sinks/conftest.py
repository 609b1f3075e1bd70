from contextlib import ExitStack

import psycopg
import pytest
import redis

from laneway.ops.stack import Stack
from laneway.sinks.base import SinkContext
from laneway.sinks.postgres.sink import PostgresSink
from tests.outbox.conftest import source  # noqa: F401


@pytest.fixture(scope="module")
def private_stack():
    """Like `own_stack`, but started once for the tests of a file."""
    with Stack.temporary() as stack:
        yield stack


@pytest.fixture(scope="module")
def own_redis(private_stack):
    """Listing keys takes as long as a server is full, and other tests fill the shared one."""
    private_stack.up(["redis"])
    return private_stack.env()["REDIS_URL"]


@pytest.fixture
def client(own_redis):
    with redis.from_url(own_redis) as client:
        client.flushall()
        yield client


@pytest.fixture
def open_sink():
    with ExitStack() as cleanup:

        def make(kind, keys=("id",), timeout=30, **options):
            context = SinkContext("shop", "target", {"order": keys, "invoice": keys}, timeout)
            sink = kind(kind.Options.model_validate(options), context)
            cleanup.callback(sink.close)
            sink.open()
            return sink

        yield make


@pytest.fixture
def db(database):
    with psycopg.connect(database, autocommit=True) as connection:
        yield connection


@pytest.fixture
def table(db, database, open_sink):
    """`table(columns)` creates the table `t` and returns an open sink for it."""

    def make(columns, **options):
        db.execute(f"CREATE TABLE t ({columns})")
        return open_sink(PostgresSink, dsn=database, table="t", **options)

    return make


@pytest.fixture
def rows(db):
    return lambda columns="*": db.execute(f"SELECT {columns} FROM t ORDER BY 1").fetchall()
