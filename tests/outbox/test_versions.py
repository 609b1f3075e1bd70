"""Version order is commit order, for a lane and for a record."""

import psycopg
import pytest

from laneway.outbox import publish
from tests.support.waiting import until

pytestmark = pytest.mark.quick


@pytest.fixture(autouse=True)
def installed(source):
    source.sql("CREATE TABLE orders (id int PRIMARY KEY, customer int, n int)")
    source.install(order={"table": "orders", "link_key": "customer:{customer}"})


@pytest.mark.parametrize("isolation", [None, psycopg.IsolationLevel.SERIALIZABLE])
@pytest.mark.parametrize(("id", "lane"), [(2, "a"), (1, "b")], ids=["one lane", "one record"])
def test_a_version_is_drawn_only_after_the_lock(source, isolation, id, lane):
    one, two = source.connect(), source.connect()
    one.isolation_level = two.isolation_level = isolation
    publish(one, "note", {"id": 1}, link_key="a")
    waiting = source.blocked(two, lambda: publish(two, "note", {"id": id}, link_key=lane))
    last = publish(one, "note", {"id": 1}, link_key="a")
    one.commit()
    assert waiting.result() > last
    two.commit()
    assert source.sql("SELECT count(*) FROM laneway.lane_locks") == 0


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("lane", ["customer:7", "order:1"])
def test_capture_locks_the_lane_and_the_record_before_its_versions(source, rows, lane):
    one, two = source.connect(), source.connect()
    publish(one, "note", {"id": 1}, link_key=lane)
    insert = f"INSERT INTO orders SELECT generate_series(1, {rows}), 7"
    waiting = source.blocked(two, lambda: two.execute(insert))
    publish(one, "note", {"id": 1}, link_key=lane)
    one.commit()
    waiting.result()
    two.commit()
    assert [row.type for row in source.take()] == ["note"] * 2 + ["order"] * rows


def test_a_lock_that_a_savepoint_released_is_taken_again(source):
    one, two = source.connect(), source.connect()
    one.execute("SAVEPOINT s")
    publish(one, "note", {"id": 1})
    one.execute("ROLLBACK TO s")
    first = publish(one, "note", {"id": 1})
    waiting = source.blocked(two, lambda: publish(two, "note", {"id": 1}))
    one.commit()
    assert waiting.result() > first


def test_statements_that_meet_the_same_lanes_in_opposite_orders_do_not_deadlock(source):
    gate, one, two = source.connect(), source.connect(autocommit=True), source.connect(autocommit=True)
    publish(gate, "note", {"id": 1}, link_key="customer:25")
    insert = "INSERT INTO orders SELECT {0} + g, {1} FROM generate_series(1, 50) g"
    up = source.blocked(one, lambda: one.execute(insert.format(0, "g")))
    down = source.blocked(two, lambda: two.execute(insert.format(100, "51 - g")))
    gate.commit()
    assert (up.result().rowcount, down.result().rowcount) == (50, 50)


def test_a_bulk_statement_does_not_run_out_of_locks(source):
    source.sql("INSERT INTO orders SELECT g, g FROM generate_series(1, 40000) g")
    assert source.waiting() == 40000


def test_the_writer_can_learn_its_version(source):
    app = source.connect(autocommit=True)
    assert app.execute("SELECT laneway.last_version()").fetchone() == (None,)
    app.execute("INSERT INTO orders VALUES (1, 1), (2, 1)")
    source.sql("INSERT INTO orders VALUES (3, 1)")
    assert app.execute("SELECT laneway.last_version()").fetchone() == (source.take()[1].version,)


def test_a_new_database_continues_above_the_old_one(source):
    before = source.publish({"id": 1})
    source.sql("DROP SCHEMA laneway CASCADE")
    source.install()
    assert before < source.publish({"id": 1}) < 2**53


def test_a_restored_sequence_moves_up_to_the_clock(source, servers):
    """A copy of the database has both sequences as they were, as a restore has."""
    source.publish({"id": 1})
    original = source.db.info.dbname
    source.db.close()
    with psycopg.connect(servers.postgres, autocommit=True) as admin:
        sessions = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s"
        until(lambda: admin.execute(sessions, [original]).fetchone() == (0,))
        admin.execute(f"CREATE DATABASE {original}_copy TEMPLATE {original}")
        try:
            app = source.connect()
            lost = [publish(app, "note", {"id": 1}) for _ in range(5)]
            with psycopg.connect(source.dsn, dbname=f"{original}_copy") as restored:
                assert publish(restored, "note", {"id": 1}) > max(lost)
        finally:
            admin.execute(f"DROP DATABASE {original}_copy WITH (FORCE)")


def test_versions_move_up_to_the_clock_after_a_crash_without_an_unlogged_sequence(source):
    """Some releases of Postgres cannot read one after a promotion. A crash resets the statistics too."""
    unlogged = "SELECT count(*) FROM pg_class WHERE relkind = 'S' AND relpersistence = 'u'"
    assert source.sql(unlogged) == 0
    lost = source.publish({"id": 1})
    source.sql("SELECT setval('laneway.versions', 1), pg_stat_reset_shared('bgwriter')")
    assert source.publish({"id": 1}) > lost


@pytest.mark.parametrize("rows", [1, 2, 20])
def test_many_statements_on_one_lane_lock_it_once(source, rows):
    """Each further lock would leave an index entry that all later ones visit."""
    writer = source.connect()
    for first in range(0, 200 * rows, rows):
        writer.execute("INSERT INTO orders SELECT %s + n, 7 FROM generate_series(1, %s) n", [first, rows])
    locks = writer.execute("SELECT pg_stat_get_xact_tuples_inserted('laneway.lane_locks'::regclass)")
    assert locks.fetchone() == (200 * rows + 1,)
    writer.rollback()
