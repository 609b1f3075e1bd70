"""What becomes of an event that fails, and of its lane."""

import psycopg
import pytest

from tests.streams.lanes.events import only, order, paused_for, written
from tests.support.waiting import until


def test_correcting_the_row_heals_its_lane_even_when_the_row_moves_to_another(shop):
    only(shop, "reporting").start("relay", "lanes")
    shop.sql("INSERT INTO orders VALUES (1, 1, 'new', -1), (11, 11, 'new', -1)")
    shop.sql("INSERT INTO orders VALUES (2, 1, 'new', 2), (12, 11, 'new', 2)")
    until(lambda: len(shop.dead()) == 2 and shop.held() == 4)
    assert written(shop) == []

    shop.sql("UPDATE orders SET total = -2 WHERE id = 1")  # no better, so it heals nothing
    until(lambda: shop.ledger("SELECT 1 FROM laneway.held WHERE healing"))
    assert (written(shop), len(shop.dead())) == ([], 2)

    shop.sql("UPDATE orders SET total = 1 WHERE id = 1")
    shop.sql("UPDATE orders SET total = 1, customer_id = 12 WHERE id = 11")
    until(lambda: shop.held() == 0)
    assert shop.reporting_is_equal()
    assert shop.ledger("SELECT status FROM laneway.dead_letters") == [("healed",)] * 2


def test_a_failure_that_a_later_version_has_ended_lets_nothing_go_ahead_when_it_comes_again(shop):
    shop.document["max_event_bytes"] = 2000
    only(shop, "reporting").start("lanes")
    shop.produce([order(1, 11, customer=2)])  # The correction moved the record to another lane.
    shop.caught_up()
    large = order(1, 10)
    shop.produce([(large.lane, b'{"id": 1, "status": "%s"}' % (b"x" * 3000), large.headers)])
    shop.produce([order(2, 12), order(1, 13)])
    shop.caught_up()
    until(lambda: shop.held() == 0)
    assert (written(shop), shop.ledger("SELECT status FROM laneway.dead_letters")) == ([1, 2, 1], [])


def test_a_row_that_waits_for_a_lock_is_not_healed_ahead_of_its_lane(shop):
    only(shop, "reporting", retry={"first_delay": "100ms"}).start("lanes")
    shop.produce([order(1, 10)])
    shop.caught_up()
    with psycopg.connect(shop.reporting) as reader:
        reader.execute("SELECT FROM order_view FOR UPDATE")
        shop.produce([order(1, 11), order(2, 12), order(1, 13)])
        until(lambda: shop.held() == 3 and shop.ledger("SELECT 1 FROM laneway.held WHERE attempts > 2"))
        assert shop.ledger("SELECT version FROM laneway.held WHERE attempts > 0") == [(11,)]
    until(lambda: shop.held() == 0)
    assert written(shop) == [1, 1, 2, 1]


def test_without_healing_a_correction_waits_its_turn_and_a_discard_outlives_redelivery(shop):
    worker = only(shop, "reporting", heal=False).start("lanes")
    bad = order(1, 10, total=-1)
    shop.produce([bad, order(2, 11), order(1, 12), discarded := order(5, 13, total=-1, customer=5)])
    shop.caught_up()
    assert (written(shop), shop.held()) == ([], 4)

    shop.resolve("discarded")
    until(lambda: shop.held() == 0)
    assert written(shop) == [2, 1]

    # Nothing is wrong with it any more, and the new worker never saw its lane parked.
    worker.stop()
    shop.report("ALTER TABLE order_view DROP CONSTRAINT total_not_negative")
    shop.produce([discarded, order(6, 14, customer=5)])
    shop.start("lanes")
    shop.caught_up()
    assert written(shop) == [2, 1, 6]


def test_attempts_survive_a_kill_and_the_fifth_of_nine_is_never_skipped(shop):
    shop.report("CREATE TABLE known (id bigint PRIMARY KEY); INSERT INTO known SELECT generate_series(1, 9)")
    shop.report(
        "DELETE FROM known WHERE id = 5; ALTER TABLE order_view ADD FOREIGN KEY (id) REFERENCES known"
    )
    worker = only(shop, "reporting", retry={"attempts": 2, "first_delay": "1h", "max_delay": "1h"}).start(
        "lanes"
    )
    shop.produce([order(n, n) for n in range(1, 10)])
    until(lambda: shop.held() == 5)
    worker.kill()

    shop.start("lanes")
    shop.produce([order(10, 10)])
    shop.caught_up()
    retrying = "SELECT attempts FROM laneway.held WHERE due_at > now() + interval '20 min'"
    assert (shop.ledger(retrying), shop.dead(), written(shop)) == ([(1,)], [], [1, 2, 3, 4])

    shop.ledger("UPDATE laneway.held SET due_at = now(); UPDATE laneway.lanes SET due_at = now()")
    [letter] = shop.read(shop.config.dlq_topic, 1)
    assert dict(letter.headers())["laneway_attempts"] == b"2"

    shop.report("INSERT INTO known VALUES (5), (10)")
    shop.resolve("requeued")
    until(lambda: shop.held() == 0)
    assert written(shop) == list(range(1, 11))


def test_each_unreadable_record_parks_one_lane_and_keeps_its_bytes_through_ten_requeues(shop):
    shop.document["max_event_bytes"] = 2000
    only(shop, "cache").start("lanes")

    def spoilt(n, payload=None, **headers):
        event = order(n, n, customer=n)
        return event.lane, payload or event.payload, list((dict(event.headers) | headers).items())

    records = [
        (b"\xff\x00", b"\x00\xfe junk", None),
        (None, None, [("ce_type", b"order"), ("empty", None)]),
        spoilt(1, b'{"id": 1, "text": "\\u0000"}'),
        spoilt(2, b'{"id": 2, "text": "\\ud800"}'),
        spoilt(3, b'{"id": 3, "text": "%s"}' % (b"x" * 3000)),
        spoilt(4, ce_sequence=b"soon"),
        spoilt(5, ce_specversion=b"2.0"),
    ]
    shop.produce([*records, order(21, 21, customer=1), order(22, 22, customer=22)])
    shop.caught_up()
    assert (shop.cached(21), shop.cached(22)["status"]) == (None, "v22")
    codes = shop.ledger("SELECT error_code, count(*) FROM laneway.dead_letters GROUP BY 1 ORDER BY 1")
    assert codes == [("oversized", 1), ("undecodable", 6)]

    for _ in range(10):
        shop.resolve("requeued")
        until(lambda: len(shop.dead()) == len(records))
    letters = shop.read(shop.config.dlq_topic, 11 * len(records))
    originals = [[h for h in each.headers() if not h[0].startswith("laneway_")] for each in letters]
    seen = {(each.key(), each.value(), tuple(h)) for each, h in zip(letters, originals, strict=True)}
    assert seen == {(key, value, tuple(headers or ())) for key, value, headers in records}
    assert len({len(each.headers()) - len(h) for each, h in zip(letters, originals, strict=True)}) == 1

    shop.resolve("discarded")
    until(lambda: shop.cached(21))


def test_a_header_whose_name_is_not_text_stops_no_other_lane(shop):
    only(shop, "cache").start("lanes")
    odd = order(1, 1)
    shop.produce([(odd.lane, odd.payload, [*odd.headers, (b"\xff", b"1")]), order(2, 2, customer=2)])
    shop.caught_up()
    assert shop.cached(2)
    assert shop.cached(1) or shop.dead()


def test_a_captured_row_over_the_limit_parks_its_lane_until_it_shrinks(shop):
    shop.document["max_event_bytes"] = 2000
    only(shop, "cache").start("relay", "lanes")
    shop.sql("INSERT INTO orders VALUES (1, 1, repeat('x', 5000), 1)")
    until(shop.dead)
    [(error,)] = shop.ledger("SELECT error FROM laneway.dead_letters WHERE error_code = 'oversized'")
    assert "has 50" in error
    shop.sql("UPDATE orders SET status = 'small'")
    until(lambda: shop.held() == 0)
    assert shop.cached(1)["status"] == "small"


def test_past_max_parked_the_target_pauses_and_names_its_largest_lanes(shop):
    only(shop, "reporting", max_parked=20, batch_size=5).start("lanes")
    shop.produce([order(1, 1, total=-1), *(order(n, n) for n in range(2, 101))])
    until(lambda: paused_for(shop, "customer:1 (2"))
    assert 20 <= shop.held() < 25
    assert shop.lag("reporting") > 70

    shop.resolve("discarded")
    shop.caught_up()
    until(lambda: written(shop) == list(range(2, 101)))


def test_the_ledger_can_live_in_another_database(shop, make_database):
    shop.document["ledger"] = {"dsn": make_database()}
    only(shop, "reporting").start("relay", "lanes")
    shop.sql("INSERT INTO orders VALUES (1, 1, 'new', -1)")
    until(shop.dead)
    assert shop.sql("SELECT to_regclass('laneway.held')") == [(None,)]


def test_dead_letters_wait_in_the_ledger_while_their_topic_is_missing(shop):
    worker = only(shop, "reporting").start("lanes")
    shop.delete_topics(shop.config.dlq_topic)
    shop.produce([order(1, 1, total=-1), order(2, 2, customer=2)])
    shop.caught_up()
    worker.logs("dead letters wait in the ledger")
    shop.init()
    assert shop.read(shop.config.dlq_topic, 1)[0].key() == b"customer:1"


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_140_000_rejected_events_drain_after_a_repair_and_a_restart(shop):
    count = 140_000
    shop.report("DROP TRIGGER remember ON order_view")
    shop.document["partitions"] = 1
    worker = only(shop, "reporting").start("lanes")
    shop.produce(order(n, n, total=-1, customer=n % 20_000) for n in range(1, count + 1))
    until(lambda: shop.held() == count, timeout=300)
    assert worker.stop() == 0

    shop.report("ALTER TABLE order_view DROP CONSTRAINT total_not_negative")
    assert shop.resolve("requeued") == [(20_000,)]
    shop.start("lanes")
    until(lambda: shop.held() == 0, timeout=300)
    assert shop.report("SELECT count(*) FROM order_view") == [(count,)]
