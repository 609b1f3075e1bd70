"""A repair that nobody asked for loses no data."""

from contextlib import closing

import pytest

from laneway.schemas.events.wire import make_event
from laneway.sinks.registry import sink_factory
from tests.streams.doubts.steps import WAIT, decision
from tests.streams.jobs.repair.steps import add_orders
from tests.streams.jobs.steps import cache, orders
from tests.support.waiting import until


def partitioned(shop):
    shop.sql(
        "DROP TABLE orders; CREATE TABLE orders (id bigint PRIMARY KEY, customer_id bigint, status text,"
        " total numeric) PARTITION BY RANGE (id)"
    )
    for n in range(3):
        shop.sql(f"CREATE TABLE orders_{n} PARTITION OF orders FOR VALUES FROM ({n * 10}) TO ({n * 10 + 10})")


def unseen(shop, statement):
    off, on = (f"ALTER TABLE orders {verb} TRIGGER USER" for verb in ("DISABLE", "ENABLE"))
    if shop.sql("SELECT 1 FROM laneway.watched WHERE streamed"):
        off, on = (f"ALTER PUBLICATION {shop.name}_wal {verb} TABLE orders" for verb in ("DROP", "ADD"))
    shop.sql(f"{off}; {statement}; {on}")


def reported(shop):
    return {id for (id,) in shop.report("SELECT id FROM order_view")}


@pytest.mark.also_wal
def test_rows_that_left_by_drop_or_detach_wait_for_a_decision(shop, laneway):
    partitioned(shop)
    shop.init().start("relay", "lanes")
    add_orders(shop, 29)
    laneway(*WAIT)
    shop.report("INSERT INTO order_view (id) VALUES (1000)")  # Laneway never wrote it.
    shop.sql("DROP TABLE orders_0")
    assert "is in doubt" in laneway("wait", "--timeout=0", expect=1).stderr
    doubt, (remove, _) = decision(laneway, "cache")
    assert "9 record(s) whose rows left by DROP or DETACH" in doubt["detail"]
    _, (_, keep) = decision(laneway, "reporting")
    assert len(cache(shop)) == len(reported(shop)) - 1 == 29
    laneway(*remove)
    laneway(*keep)
    laneway(*WAIT)
    assert cache(shop) == orders(shop)

    # What was kept stays kept through later repairs, which still remove what a delete should have.
    unseen(shop, "DELETE FROM orders WHERE id = 15")
    laneway(*WAIT)
    assert reported(shop) == {*range(1, 30), 1000} - {15}
    assert laneway("verify", "--target=reporting", "--repair", "--json").json["counts"]["kept"] == 9
    assert reported(shop) == set(range(1, 30)) - {15}
    laneway("verify", "--target=reporting", "--repair", "--remove-kept")
    assert shop.reporting_is_equal()


def test_a_setting_makes_that_decision_for_good(shop, laneway):
    partitioned(shop)
    shop.document["targets"]["cache"]["on_removal"] = "remove"
    shop.document["targets"]["reporting"]["on_removal"] = "keep"
    shop.init().start("relay", "lanes")
    add_orders(shop, 29)
    laneway(*WAIT)
    shop.sql("ALTER TABLE orders DETACH PARTITION orders_0; DROP TABLE orders_1")
    unseen(shop, "UPDATE orders SET status = 'unseen'")
    laneway(*WAIT)
    assert cache(shop) == orders(shop)
    assert shop.report("SELECT status, count(*) FROM order_view GROUP BY 1 ORDER BY 1") == [
        ("new", 19),
        ("unseen", 10),
    ]


@pytest.mark.parametrize("statement", ["DELETE FROM orders", "UPDATE orders SET total = 0"])
def test_a_large_share_waits_for_a_decision(shop, laneway, statement):
    del shop.document["targets"]["reporting"]
    shop.document["targets"]["cache"]["where"] = "total > 0"
    shop.document["targets"]["cache"]["types"] = "order"
    shop.init().start("relay", "lanes")
    add_orders(shop, 40)
    laneway(*WAIT)
    unseen(shop, f"{statement} WHERE id > 38")
    laneway(*WAIT)
    assert len(cache(shop)) == 38

    unseen(shop, f"{statement} WHERE id > 20; UPDATE orders SET status = 'unseen' WHERE id = 1")
    doubt, (remove, _) = decision(laneway, "cache")
    assert "18 record(s)" in doubt["detail"]
    assert (len(cache(shop)), shop.cached(1)["status"]) == (38, "unseen")
    laneway(*remove)
    laneway(*WAIT)
    assert len(cache(shop)) == 20


def test_a_parked_event_does_not_undo_a_repair(shop, laneway):
    partitioned(shop)
    del shop.document["targets"]["cache"]
    shop.init().start("relay", "lanes")
    shop.sql("INSERT INTO orders VALUES (11, 7, 'new', -1); INSERT INTO orders VALUES (1, 7, 'new', 1)")
    unseen(shop, "INSERT INTO orders VALUES (12, 7, 'new', 1), (13, 8, 'new', 1)")
    shop.sql("DROP TABLE orders_0")
    until(lambda: "is in doubt" not in laneway("wait", "--timeout=0", expect=1).stderr, 100)
    assert reported(shop) == {13}
    shop.report("ALTER TABLE order_view DROP CONSTRAINT total_not_negative")
    shop.resolve("requeued")
    laneway(*WAIT)
    assert shop.reporting_is_equal()


def test_another_deployments_records_in_the_same_table_are_not_removed_unasked(shop, laneway):
    del shop.document["targets"]["cache"]
    shop.init().start("relay", "lanes")
    add_orders(shop, 20)
    laneway(*WAIT)
    with closing(sink_factory(shop.config, "reporting", {"order": ["id"]})()) as theirs:
        theirs.open()
        theirs.write(
            [make_event("order", {"id": 100}, 1, {"customer_id": 1, "status": "theirs", "total": 1})]
        )
    shop.report("ALTER TABLE order_view ADD note text")
    laneway("wait", "--timeout=0", expect=1)
    doubt, (_, keep) = decision(laneway, "reporting")
    assert "cannot be shown to have written" in doubt["detail"]
    laneway(*keep)
    unseen(shop, "UPDATE orders SET status = 'unseen'")
    laneway(*WAIT)
    assert 100 in reported(shop)
