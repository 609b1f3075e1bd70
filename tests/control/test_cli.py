"""`laneway dlq`, as the engineer on call uses it."""

from tests.support.waiting import until


def test_a_requeue_drains_a_lane_in_order_and_a_discard_skips_its_head(shop):
    shop.init()
    worker = shop.start()
    shop.sql("INSERT INTO orders VALUES (1, 7, 'new', -5), (4, 8, 'new', -1)")
    for id, customer in [(2, 7), (3, 7), (5, 8)]:
        shop.sql("INSERT INTO orders VALUES (%s, %s, 'new', 1)", id, customer)
    until(lambda: shop.held() == 5 and len(shop.dead()) == 2)

    [letter] = shop.json("dlq", "list", "--link-key", "customer:7", "--type", "ORDER")
    assert (letter["target"], letter["error_code"], letter["waiting"]) == ("reporting", "check_violation", 2)
    shown = shop.json("dlq", "show", letter["id"])
    assert shown["payload"]["total"] == -5
    assert [event["subject"] for event in shown["behind"]] == ['{"id":2}', '{"id":3}']

    assert "matched 2 dead letters; a dry run" in shop.cli("dlq", "discard", "--all", "--dry-run").stdout
    assert shop.json("dlq", "discard", "--link-key", "customer:8", "--actor", "on call")["matched"] == 1
    until(lambda: shop.held() == 3)
    shop.report("ALTER TABLE order_view DROP CONSTRAINT total_not_negative")
    assert "done: requeue matched 1" in shop.cli("dlq", "requeue", "--target", "Reporting").stdout
    until(lambda: shop.held() == 0)
    assert shop.report("SELECT id FROM history ORDER BY n") == [(5,), (1,), (2,), (3,)]
    ended = {each["status"]: each["resolved_by"] for each in shop.json("dlq", "list", "--all")}
    assert ended.keys() == {"requeued", "discarded"}
    assert ended["discarded"] == "on call"

    refused = shop.cli("dlq", "requeue", "--target", "reportin", expect=1).stdout
    assert "refused: there is no target 'reportin'; did you mean 'reporting'?" in refused
    assert worker.stop() == 0
