"""What a release stored opens, whole, in this one.

Each pair of dumps is a `shop` as that release left it: order 1 is a dead letter with order 2 behind it,
order 3 is applied, order 4 is discarded, and order 5 and a note are still in the outbox.
"""

from pathlib import Path

import pytest

from tests.support.waiting import until

HERE = Path(__file__).parent


@pytest.mark.parametrize("release", ["0.1.0"])
def test_a_released_deployment_goes_on_after_init(shop, release):
    shop.sql("DROP TABLE orders")
    shop.report("DROP TABLE order_view, history; DROP FUNCTION remember")
    for run, part in (shop.sql, "source"), (shop.report, "reporting"):
        run((HERE / f"{release}-{part}.sql").read_text().replace("'released'", f"'{shop.name}'"))
    assert "run `laneway init`" in shop.cli("run", expect=1).stderr
    shop.cli("init")
    assert shop.sql("SELECT cause FROM laneway.evidence WHERE token::text !~ '^[0-]*$'") == []
    pinned = shop.sql("SELECT columns FROM laneway.types WHERE folded = 'order'")
    assert pinned == [(["id", "customer_id", "status", "total"],)]
    letters = shop.json("dlq", "list", "--all")
    assert [(each["link_key"], each["status"]) for each in letters] == [
        ("customer:3", "discarded"),
        ("customer:1", "dead"),
    ]
    [(first,)] = shop.sql("SELECT version FROM laneway.idempotency_keys")
    assert shop.sql("""SELECT laneway.publish('note', '{"id": 7}', idempotency_key => 'once')""") == [
        (first,)
    ]

    shop.start("relay", "lanes")
    shop.sql("UPDATE orders SET status = 'upgraded' WHERE id = 3")
    until(lambda: shop.cached(7, "note") and shop.held() == 3)
    shop.report("ALTER TABLE order_view DROP CONSTRAINT total_not_negative")
    shop.resolve("requeued")
    kept = shop.sql("SELECT * FROM orders WHERE id <> 4 ORDER BY id")
    until(lambda: shop.report("TABLE order_view ORDER BY id") == kept)
    assert shop.report("SELECT id FROM history WHERE id <> 3 ORDER BY n") == [(1,), (2,), (5,)]
