"""Partitions change hands, politely or not."""

import signal
import threading

import pytest
from confluent_kafka import Producer

from tests.streams.lanes.events import only, order, paused_for, states, written
from tests.support.proxy import Proxy
from tests.support.waiting import until


def owners(shop):
    return {int(worker.rsplit(":")[-1]) for (worker,) in shop.ledger("SELECT worker FROM laneway.owners")}


@pytest.mark.matrix
def test_workers_come_and_go_under_load_and_every_lane_keeps_its_order(shop):
    first = only(shop, "reporting", batch_size=20).start("lanes")
    done, sent = threading.Event(), []

    def produce():
        while not done.is_set():
            batch = [order(n, n, customer=n % 16) for n in range(len(sent) + 1, len(sent) + 41)]
            shop.produce(batch)
            sent.extend(event.version for event in batch)

    producer = threading.Thread(target=produce)
    producer.start()
    try:
        until(lambda: written(shop))
        second = shop.start("lanes")
        until(lambda: owners(shop) == {first.process.pid, second.process.pid})
        assert first.stop() == 0
        until(lambda: owners(shop) == {second.process.pid})
    finally:
        done.set()
        producer.join()
    shop.caught_up()
    history = written(shop)
    for lane in range(16):
        assert [id for id in history if id % 16 == lane] == [id for id in sent if id % 16 == lane]

    assert second.stop() == 0
    assert states(shop) == {("stopped", None)}


def test_a_partition_that_is_lost_and_regained_while_paused_resumes_in_order(shop):
    with Proxy(shop.reporting) as proxy:
        proxy.refuse()
        first = only(shop, "reporting", dsn=proxy.url, batch_size=5).start("lanes")
        shop.produce(order(n, n, customer=n % 16) for n in range(1, 401))
        until(lambda: paused_for(shop, ""))
        second = shop.start("lanes")
        until(lambda: len(owners(shop)) == 2)
        second.stop()
        until(lambda: owners(shop) == {first.process.pid})
        proxy.restore()
        shop.caught_up()
    history = written(shop)
    assert sorted(history, key=lambda id: id % 16) == sorted(range(1, 401), key=lambda id: id % 16)


@pytest.mark.matrix
def test_a_frozen_worker_wakes_with_old_work_and_changes_nothing(shop):
    shop.document["partitions"] = 1
    shop.document["kafka"]["session.timeout.ms"] = 3000
    with Proxy(shop.reporting) as proxy:
        frozen = only(shop, "reporting", dsn=proxy.url).start("lanes")
        until(lambda: states(shop) == {("running", None)})
        proxy.hang()
        shop.produce([order(1, 1), order(2, 2, total=-1, customer=2)])
        until(lambda: proxy.swallowed_bytes)
        frozen.send(signal.SIGSTOP)
        proxy.restore()

        heir = shop.start("lanes")
        shop.produce([order(1, 3), order(3, 4, customer=2)])
        shop.caught_up()
        ledger = "SELECT * FROM laneway.held h JOIN laneway.dead_letters d ON d.id = h.dead_letter_id"
        until(lambda: shop.ledger(f"{ledger} WHERE publish_at IS NULL"))
        before = shop.ledger(ledger), shop.report("TABLE history")

        frozen.send(signal.SIGCONT)
        frozen.logs("partitions released")
        heir.stop()
        shop.produce([order(5, 5, customer=5)])
        shop.caught_up()
    assert (shop.ledger(ledger), shop.report("SELECT * FROM history WHERE id <> 5")) == before
    assert shop.report("SELECT id, status FROM order_view ORDER BY 1") == [(1, "v3"), (5, "v5")]


def test_an_owner_that_is_fenced_while_it_still_has_the_partition_claims_again(shop):
    only(shop, "reporting").start("lanes")
    until(lambda: states(shop) == {("running", None)})
    shop.ledger("UPDATE laneway.owners SET epoch = 100")
    shop.produce([order(1, 1, total=-1), order(2, 2)])
    shop.caught_up()
    assert (shop.held(), written(shop)) == (2, [])
    assert shop.ledger("SELECT min(epoch) > 100 FROM laneway.owners") == [(True,)]


def test_gaps_in_the_offsets_are_committed_past_and_aborted_records_are_never_seen(shop, kafka):
    only(shop, "reporting").start("lanes")
    producer = Producer({"bootstrap.servers": kafka, "transactional.id": shop.name})
    producer.init_transactions(60)
    for n, end in [(1, producer.commit_transaction), (2, producer.abort_transaction)] * 2:
        event = order(n, n)
        producer.begin_transaction()
        producer.produce(shop.config.events_topic, event.payload, event.lane, headers=event.headers)
        producer.flush(30)
        end(30)
    shop.caught_up()
    assert written(shop) == [1]
