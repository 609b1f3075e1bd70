"""Writers that meet, in an order that the test fixes with locks of its own."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from laneway.sinks.base import APPLIED, Unavailable
from laneway.sinks.postgres.sink import PostgresSink
from laneway.testing.contract import delete, put
from tests.support.waiting import until

# Holds a writer of n = 1 just after it has written its row, for as long as the test has lock 1.
GATE = """
CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
CREATE TRIGGER gate AFTER INSERT OR UPDATE ON t FOR EACH ROW WHEN (NEW.n = 1) EXECUTE FUNCTION gate();
SELECT pg_advisory_lock(1)
"""


@pytest.fixture(autouse=True)
def _writers_wait_for_the_test(monkeypatch):
    monkeypatch.setattr("laneway.sinks.postgres.sink.ROW_WAIT", 30)


def wait_for_blocked(db, count):
    query = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND wait_event_type = 'Lock'"
    until(lambda: db.execute(query, [db.info.dbname]).fetchone() == (count,))


@pytest.fixture(params=[[], [put("not an int", 1)]], ids=["whole", "sifted"])
def overlap(request, db, database, table, open_sink):
    """Writes the second event while the transaction of the first is open, and returns both outcomes."""
    sinks = table("id int PRIMARY KEY, n int"), open_sink(PostgresSink, dsn=database, table="t")
    sinks[0].write([put(0, 9)])  # The first event to carry a column would make the others wait.
    db.execute("DELETE FROM t")

    def run(*events):
        db.execute(GATE)
        with ThreadPoolExecutor(2) as pool:
            writes = []
            for sink, event in zip(sinks, events, strict=True):
                writes.append(pool.submit(sink.write, [event, *request.param]))
                wait_for_blocked(db, len(writes))
            db.execute("SELECT pg_advisory_unlock(1)")
            return [write.result()[0] for write in writes]

    return run


def test_a_delete_sees_the_insert_that_it_waited_for(overlap, rows):
    assert overlap(put(1, 1), delete(1, 2)) == [APPLIED, APPLIED]
    assert rows() == []


def test_of_two_tenants_that_insert_at_once_the_second_is_rejected(overlap, rows):
    first, second = overlap(put(1, 1, tenant="a"), put(1, 2, tenant="b"))
    assert (first, second.code, rows()) == (APPLIED, "collision", [(1, 1)])


def test_a_delete_spares_a_row_that_another_tenant_took_meanwhile(db, overlap, rows):
    db.execute("INSERT INTO t VALUES (1, 0)")
    assert overlap(put(1, 1, tenant="a"), delete(1, 2, tenant="b")) == [APPLIED, APPLIED]
    assert rows() == [(1, 1)]


def test_the_victim_of_a_deadlock_tries_again(db, database, table, rows):
    sink = table("id int PRIMARY KEY, n int")
    sink.write([put(1, 1), put(2, 1)])
    with ThreadPoolExecutor(1) as pool, psycopg.connect(database) as application:
        application.execute("SET deadlock_timeout = '1h'; SELECT FROM t WHERE id = 2 FOR UPDATE")
        with psycopg.connect(database) as delay:
            # The sink looks for a deadlock once per wait, so its wait must be the one that closes the ring.
            delay.execute("INSERT INTO t VALUES (3, 0)")
            write = pool.submit(sink.write, [put(1, 2), put(3, 2), put(2, 2)])
            wait_for_blocked(db, 1)
            application.pgconn.send_query(b"SELECT FROM t WHERE id = 1 FOR UPDATE; COMMIT")
            wait_for_blocked(db, 2)
        assert write.result() == [APPLIED] * 3
        while result := application.pgconn.get_result():
            assert not result.error_message
    assert rows() == [(1, 2), (2, 2), (3, 2)]


def test_a_lock_on_the_whole_table_blames_no_event(db, table):
    sink = table("id int PRIMARY KEY, n int", timeout=2)
    sink.write([put(1, 1)])
    with db.transaction():
        db.execute("LOCK t IN SHARE MODE")
        with pytest.raises(Unavailable, match="holds the lock"):
            sink.write([put("not an int", 1), put(1, 2)])
    assert sink.write([put(1, 2)]) == [APPLIED]
