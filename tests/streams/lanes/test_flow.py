"""From a transaction to both targets, under each relay."""

from decimal import Decimal

import psycopg
import pytest

from tests.support.waiting import until


def test_committed_changes_reach_both_targets(relayed_shop):
    shop = relayed_shop
    shop.cli("init")
    worker = shop.start("relay", "lanes")
    exact = Decimal("123456789012345678901234567890.000000000000000000000000000001")
    with psycopg.connect(shop.source) as late, psycopg.connect(shop.source) as undone:
        late.execute("INSERT INTO orders VALUES (1, 1, 'late', 1)")
        undone.execute("INSERT INTO orders VALUES (2, 2, 'undone', 2)")
        shop.sql("INSERT INTO orders SELECT n, 3 + n %% 7, 'new', %s FROM generate_series(3, 200) n", exact)
        until(lambda: shop.cached(200))
        undone.rollback()
    shop.sql("UPDATE orders SET status = 'paid' WHERE id % 2 = 0")
    shop.sql("UPDATE orders SET id = id + 1000, customer_id = 99 WHERE id % 5 = 0")
    shop.sql("DELETE FROM orders WHERE id % 3 = 0")
    shop.sql("""SELECT laneway.publish('NOTE', '{"id": 7, "tags": []}')""")
    shop.caught_up()

    assert shop.reporting_is_equal()
    assert shop.report("SELECT total FROM order_view WHERE id = 4") == [(exact,)]
    cached = {int(key.rsplit(b":")[-1]) for key in shop.redis.scan_iter(f"{shop.name}:order:*", 10_000)}
    assert cached == {id for (id,) in shop.sql("SELECT id FROM orders")}
    assert shop.cached(1)["status"] == "late"
    assert shop.cached(7, "note") == {"id": 7, "tags": []}
    assert shop.ledger("SELECT sum(writes) FROM laneway.owners") == [(0,)]

    shop.sql("TRUNCATE orders")
    until(lambda: shop.report("TABLE order_view") == [] and shop.cached(1) is None)
    assert worker.stop() == 0


@pytest.mark.matrix
def test_a_bad_row_parks_its_lane_alone_and_a_requeue_resumes_it_in_order(relayed_shop):
    shop = relayed_shop.init()
    shop.start()
    for id, customer, total in [(1, 1, 10), (2, 1, -5), (3, 1, 30), (4, 2, 40), (5, 1, 50)]:
        shop.sql("INSERT INTO orders VALUES (%s, %s, 'new', %s)", id, customer, total)
    shop.caught_up()

    assert shop.report("SELECT id FROM order_view ORDER BY 1") == [(1,), (4,)]
    assert all(shop.cached(id) for id in range(1, 6))
    [letter] = shop.read(shop.config.dlq_topic, 1)
    original = next(each for each in shop.read(shop.config.events_topic, 5) if b"-5" in each.value())
    assert (letter.key(), letter.value()) == (b"customer:1", original.value())
    assert letter.headers()[: len(original.headers())] == original.headers()
    added = dict(letter.headers())
    assert [int(added["laneway_dlq_id"])] == shop.dead()
    assert (added["laneway_target"], added["laneway_error_code"]) == (b"reporting", b"check_violation")
    assert b"total_not_negative" in added["laneway_error"]
    assert int(added["laneway_origin_offset"]) == original.offset()

    shop.report("ALTER TABLE order_view DROP CONSTRAINT total_not_negative")
    shop.cli("dlq", "requeue", "--target", "reporting")
    until(shop.reporting_is_equal)
    assert shop.report("SELECT id FROM history WHERE id <> 4 ORDER BY n") == [(1,), (2,), (3,), (5,)]
    until(lambda: shop.held() == 0)
