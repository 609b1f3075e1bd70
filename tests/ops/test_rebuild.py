"""`laneway rebuild` of tables. That of an index is beside the tests of all sinks, which have its server."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from tests.sinks.backends.clickhouse import ClickHouseBackend
from tests.streams.doubts.steps import WAIT, doubts
from tests.streams.jobs.repair.steps import add_orders
from tests.support.waiting import until

REBUILD = ("rebuild", "--target=reporting")
TABLES = """
    SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'i')
    ORDER BY 1
"""


@contextmanager
def beside(*steps):
    """Repeats each on a thread of its own, and raises what any has raised."""
    done = threading.Event()

    def repeat(step):
        while not done.wait(0.01):
            step()

    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(repeat, step) for step in steps]
        try:
            yield
        finally:
            done.set()
    for future in futures:
        future.result()


@pytest.mark.slow
@pytest.mark.also_wal
def test_a_reader_misses_nothing_through_a_rebuild_and_a_kill(shop, laneway):
    shop.report("DROP TABLE order_view, history")
    target = {
        "sink": "postgres",
        "dsn": shop.reporting,
        "types": ["order"],
        "table": "{type}s",
        "manage": True,
    }
    shop.document["targets"] = {"reporting": target}
    shop.sql("ALTER TABLE orders ADD code text DEFAULT '7'; CREATE SEQUENCE more START 301")
    add_orders(shop, 300)
    shop.init().start("relay", "lanes")
    laneway(*WAIT)
    shop.report("""
        CREATE INDEX by_status ON orders (status); CREATE VIEW ids AS SELECT id FROM orders;
        GRANT SELECT ON orders TO PUBLIC; ALTER TABLE orders ADD mine int""")
    shop.sql("ALTER TABLE orders ALTER code DROP DEFAULT, ALTER code TYPE int USING code::int")
    [doubt] = until(lambda: [it for it in doubts(laneway, "reporting") or () if it["cause"] == "unfollowed"])
    laneway("wait", "--timeout=0", expect=1)
    assert "`laneway rebuild --target reporting --type order`" in doubt["detail"]
    assert "what is in mine" in shop.cli(*REBUILD, expect=2).stdout

    seen = set()
    with (
        psycopg.connect(shop.reporting, autocommit=True) as reader,
        psycopg.connect(shop.source, autocommit=True) as writer,
    ):

        def read():
            for name in ("orders", "ids"):
                now = {id for (id,) in reader.execute(f"SELECT id FROM {name}")}
                assert now >= seen
                seen.update(now)

        with beside(read, lambda: writer.execute("INSERT INTO orders VALUES (nextval('more'), 1, 'new', 1)")):
            slow = shop.spawn(*REBUILD, "--yes", "--rate=1")
            slow.logs("Filling")
            assert "another process" in shop.cli(*REBUILD, expect=1).stderr
            slow.kill()
            assert "a rebuild has not ended" in laneway("status").stdout
            shop.cli(*REBUILD, "--rate=0")
    laneway(*WAIT)
    assert len(seen) > 300
    assert shop.report("TABLE orders ORDER BY id") == shop.sql("TABLE orders ORDER BY id")
    assert shop.report(TABLES) == [("by_status",), ("orders",), ("orders_pkey",)]
    assert shop.report("SELECT has_table_privilege('public', 'orders', 'SELECT')") == [(True,)]
    assert shop.report("SELECT DISTINCT relation::text FROM laneway.fences") == [("orders",)]
    assert shop.ledger("SELECT name, hold FROM laneway.targets") == [("reporting", None)]


def test_what_a_rebuild_cannot_do_leaves_the_table_alone(shop):
    add_orders(shop, 3)
    shop.init().start("relay", "lanes")
    assert "cannot switch its readers" in shop.cli("rebuild", "--target=cache", expect=2).stderr
    assert "trigger remember" in shop.cli(*REBUILD, expect=1).stderr
    shop.report("DROP TABLE history; DROP FUNCTION remember CASCADE")
    shop.report("CREATE TABLE model (LIKE order_view INCLUDING ALL, CHECK (total < 3))")
    before = shop.report(TABLES)
    assert "it refuses 1 record(s)" in shop.cli(*REBUILD, "--like=model", expect=1).stderr
    shop.sql("DELETE FROM orders WHERE id = 1")
    assert "second copy" in shop.cli("erase", "--type=order", "--key=1", "--yes", expect=1).stdout
    assert "has ended" in shop.cli(*REBUILD, "--cancel").stdout
    assert (shop.report(TABLES), shop.ledger("TABLE laneway.dead_letters")) == (before, [])

    shop.cli(*WAIT)
    shop.report("DELETE FROM order_view WHERE id = 2")
    shop.hold_repairs()
    assert [it["drift"] for it in json.loads(shop.cli("verify", "--all", "--json", expect=1).stdout)] == [
        0,
        1,
    ]
    shop.cli("backfill", "--all")
    assert shop.reporting_is_equal()


def test_a_clickhouse_table_is_rebuilt(shop, tmp_path):
    engine = ClickHouseBackend(tmp_path / "clickhouse")
    target = {
        "sink": "clickhouse",
        "path": engine.folder,
        "types": ["order"],
        "table": "shop.orders",
        "manage": True,
    }
    shop.document["targets"] = {"reporting": target}
    add_orders(shop, 3)
    shop.cli("init")
    shop.start("relay")
    engine.sql("ALTER TABLE shop.orders ADD INDEX by_status status TYPE set(0)")
    shop.sql("ALTER TABLE orders ALTER status TYPE bool USING true")
    assert "laneway rebuild" in shop.cli("init").stderr
    shop.cli(*REBUILD)
    assert engine.rows("SELECT id, status FROM shop.orders FINAL ORDER BY id") == [
        (1, True),
        (2, True),
        (3, True),
    ]
    assert engine.rows("SHOW TABLES FROM shop") == [("orders",)]
    assert engine.rows("SELECT name FROM system.data_skipping_indices WHERE table = 'orders'") == [
        ("by_status",)
    ]


def test_a_new_key_waits_for_a_rebuild_and_holds_no_other_type_up(shop, laneway):
    target = {"sink": "postgres", "dsn": shop.reporting, "table": "{type}", "manage": True}
    shop.document |= {"types": {}, "capture": {"tables": ["public.*"]}, "targets": {"reporting": target}}
    shop.sql("CREATE TABLE others AS SELECT 1 AS id; ALTER TABLE others ADD PRIMARY KEY (id)")
    add_orders(shop, 3)
    shop.init().sql("UPDATE orders SET total = 0")
    shop.sql("ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (customer_id)")
    shop.sql("UPDATE orders SET id = 1")
    assert "another key" in laneway("init").stderr
    shop.start("relay", "lanes")
    until(lambda: {it["type"] for it in doubts(laneway, "reporting") or ()} == {"orders"})
    assert shop.report("TABLE others") == [(1,)]
    shop.cli(*REBUILD, "--type=orders")
    laneway(*WAIT)
    assert shop.report("TABLE orders ORDER BY 2") == shop.sql("TABLE orders ORDER BY 2")
    assert shop.ledger("TABLE laneway.dead_letters") == []
