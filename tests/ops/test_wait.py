from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from laneway.outbox.relays.builtin.floor import OpenWriters
from laneway.runtime import kafka
from laneway.runtime.errors import LanewayError
from laneway.schemas.events.wire import make_event
from laneway.streams.barriers.barrier import Barrier
from laneway.streams.topics.offsets import Offsets
from laneway.streams.topics.topic import write_metadata
from tests.ops.steps import NOTE, expire, order, own_partitions, recreate_topic
from tests.support.waiting import until


def refusal(laneway, *arguments):
    return laneway("wait", "--timeout=0", *arguments, expect=1).stderr


def commit_ends(shop, topic_id=None, mark=0):
    offsets, admin = Offsets(shop.config), kafka.admin(shop.config)
    topic = offsets.topic()
    metadata = write_metadata(topic_id or topic.id, mark)
    places = [TopicPartition(shop.config.events_topic, *at, metadata) for at in offsets.ends(topic).items()]
    request = ConsumerGroupTopicPartitions(shop.config.group("cache"), places)
    [answer] = admin.alter_consumer_group_offsets([request]).values()
    answer.result()


def test_a_version_is_followed_from_the_outbox_to_the_sinks(relayed_shop, laneway):
    shop = relayed_shop.init()
    version, note = order(shop, 1, 1), shop.sql(NOTE)[0][0]
    unsent = "has not read the WAL" if shop.config.relay.kind == "wal" else "still in the outbox"
    assert unsent in refusal(laneway)
    laneway("wait", "--version", note, "--target=Reporting", "--timeout=0")  # It takes no notes.
    if shop.config.relay.kind != "debezium":
        assert unsent in refusal(laneway, "--version", version)
        shop.start("relay")
    # While its row is in the outbox, one look gives the topic only a moment, and may not get to the record.
    said = until(lambda: (said := refusal(laneway, "--version", version)).startswith("cache: lags") and said)
    assert "no worker has run it yet" in said

    shop.start("lanes")  # Under Debezium there is no sweeper, so the row is still in the outbox.
    laneway("wait", "--version", version, "--timeout=60")
    assert shop.cached(1)["total"] == 1
    assert shop.reporting_is_equal()


@pytest.mark.also_wal
def test_only_its_own_lane_and_transaction_hold_a_version_up(shop, laneway):
    shop.init().start("relay", "lanes")
    with psycopg.connect(shop.source) as unfinished:
        [(open_version,)] = unfinished.execute(NOTE)
        bad, follower, other = order(shop, 1, 7, total=-1), order(shop, 2, 7), order(shop, 3, 8)
        laneway("wait", "--version", other, "--timeout=60")
        laneway("wait", "--target=cache", "--timeout=60")
        assert shop.report("SELECT id FROM order_view") == [(3,)]
        assert "still open" in refusal(laneway, "--version", open_version)
    laneway("wait", "--version", open_version, "--timeout=60")
    assert shop.cached(1, "note")

    until(lambda: shop.held() == 2)
    shop.caught_up()
    [letter] = shop.dead()
    for arguments in ["--version", bad], ["--version", follower], []:
        said = refusal(laneway, *arguments)
        assert said.startswith("reporting: ")
        assert f"parked lane 'customer:7' by dead letter {letter} " in said

    shop.resolve("discarded")
    laneway("wait", "--version", follower, "--timeout=60")
    assert "was discarded" in laneway("wait", "--version", bad, "--timeout=9999", expect=1).stderr
    laneway("wait", "--timeout=60")

    order(shop, 5, 10, total=-1)
    shop.caught_up()
    with closing(Barrier(shop.config, ["reporting"])) as barrier:
        assert "customer:10" in barrier.look()[0].reason
        shop.resolve("discarded")
        healed = order(shop, 4, 9, total=-1)  # It comes after the barrier, so it does not count.
        until(shop.dead)
        assert barrier.wait(60) == []
    with ThreadPoolExecutor() as pool, closing(Barrier(shop.config, ["reporting"], healed)) as barrier:
        assert "parked lane" in barrier.look()[0].reason
        waited = pool.submit(barrier.wait, 60)
        order(shop, 4, 9, total=4)
        assert waited.result() == []
    assert shop.report("SELECT total FROM order_view WHERE id = 4") == [(4,)]

    broken = make_event("note", {"id": 2}, 42)
    shop.produce([(broken.lane, broken.payload, [*broken.headers, ("ce_specversion", b"9")])])
    shop.caught_up()
    assert "parked lane" in refusal(laneway, "--version=42")


def test_a_receipt_from_after_the_commit_stands_for_all_before_it(wal_shop, laneway):
    shop = wal_shop.init()
    shop.sql("INSERT INTO orders VALUES (1, 1, 'new', -1)")
    [(receipt,)] = shop.sql("SELECT laneway.last_version()")
    shop.start("relay", "lanes")
    laneway("wait", "--version", receipt, "--target=cache", "--timeout=60")
    assert shop.cached(1)
    until(lambda: "parked lane" in refusal(laneway, "--version", receipt))

    # An event whose version is the number of another's receipt is not that one.
    with psycopg.connect(shop.source) as undone:
        [(receipt,)] = undone.execute(NOTE)
        undone.rollback()
    shop.produce([make_event("note", {"id": 2}, receipt)])
    assert "never committed" in laneway("wait", "--version", receipt, "--target=cache", expect=1).stderr


@pytest.mark.parametrize("for_version", [True, False])
def test_an_event_that_moves_between_two_reads_is_not_missed(shop, monkeypatch, for_version):
    version = order(shop.init(), 1, 1, total=-1)
    ends, committed = Offsets.ends, Offsets.committed

    def relayed_just_after(offsets, topic, stable=False):
        found = ends(offsets, topic, stable)
        if not stable and not shop.workers:
            shop.start("relay")
            until(lambda: shop.sql("TABLE laneway.outbox") == [])
        return found

    def parked_just_before(offsets, *arguments):
        if armed and len(shop.workers) == 1:
            shop.start("lanes", targets=["reporting"])
            shop.caught_up("reporting")
        return committed(offsets, *arguments)

    monkeypatch.setattr(Offsets, "ends", relayed_just_after)
    monkeypatch.setattr(Offsets, "committed", parked_just_before)
    arguments = (shop.config, ["reporting"])
    with closing(Barrier(*arguments, version if for_version else None)) as barrier:
        armed = False
        assert "still in the outbox" in barrier.look()[0].reason
        relayed_just_after(Offsets(shop.config), Offsets(shop.config).topic())
        armed = True
        assert "parked lane" in barrier.look()[0].reason

    for worker in shop.workers:
        worker.kill()
    recreate_topic(shop, shop.config.partitions)  # The parked event's offset now lies past the end.
    with closing(Barrier(*arguments, version if for_version else None)) as barrier:
        assert "parked lane" in barrier.look()[0].reason


def test_a_version_that_was_never_committed_is_refused_without_waiting(shop, laneway):
    shop.init()
    with psycopg.connect(shop.source) as doomed, psycopg.connect(shop.source) as later:
        [(version,)] = doomed.execute(NOTE)
        with closing(Barrier(shop.config, ["cache"], version)) as barrier:
            assert not barrier.look()[0].final
            doomed.rollback()
            later.execute(NOTE)
            [obstacle] = barrier.wait(9999)
    assert "rolled back" in obstacle.reason
    assert "never issued" in laneway("wait", "--version", version + 99, "--timeout=9999", expect=1).stderr


def test_a_version_far_from_the_end_is_found_and_offsets_are_believed_only_if_sound(shop, laneway):
    shop.init()
    shop.produce(make_event("note", {"id": n}, n, link_key="one") for n in range(1, 6000))
    shop.sql(NOTE)
    shop.sql("DELETE FROM laneway.outbox")

    def searched(*arguments):
        return until(lambda: "searches on" not in (said := refusal(laneway, *arguments)) and said)

    for arguments in ["--version=1"], []:
        commit_ends(shop, topic_id="another")
        assert "lags" in searched("--target=cache", *arguments)
        commit_ends(shop, mark=3)
        assert "the ledger has lost" in searched("--target=cache", *arguments)
        commit_ends(shop)
        laneway("wait", "--target=cache", *arguments)
    assert "rolled back" in searched("--version=7000")
    expire(shop)
    assert "older than what Kafka has retained" in refusal(laneway, "--version=1")


def test_a_rewind_past_an_expired_version_does_not_make_it_visible(shop, laneway):
    shop.init().produce([make_event("note", {"id": 1}, 5)])
    with closing(Barrier(shop.config, ["cache"], 5)) as barrier:
        assert "lags" in barrier.look()[0].reason
        expire(shop)
        laneway("rewind", "--target=cache")
        assert "retention removed" in barrier.look()[0].reason


def test_an_open_or_aborted_kafka_transaction_shows_nothing(shop, monkeypatch):
    shop.init().sql(NOTE)
    shop.sql("DELETE FROM laneway.outbox")
    monkeypatch.setattr("laneway.streams.barriers.version.FIRST_SEARCH_SECONDS", 0.3)
    producer = kafka.producer(shop.config, {"transactional.id": shop.name})
    producer.init_transactions(60)
    for version, end, said in (
        (5, producer.abort_transaction, "never"),
        (6, producer.commit_transaction, "lags"),
    ):
        event = make_event("note", {"id": 1}, version)
        producer.begin_transaction()
        producer.produce(shop.config.events_topic, event.payload, event.lane, headers=event.headers)
        producer.flush()
        with closing(Barrier(shop.config, ["cache"])) as barrier:
            assert "lags" in barrier.look()[0].reason
        with closing(Barrier(shop.config, ["cache"], version)) as barrier:
            assert not barrier.look()[0].final
            end(60)
            until(lambda said=said: said in barrier.look()[0].reason)


def test_a_commit_between_two_reads_is_not_taken_for_a_rollback(shop, monkeypatch):
    open_writers = OpenWriters.look
    with psycopg.connect(shop.init().source) as writer:
        [(version,)] = writer.execute(NOTE)

        def committed_just_before(*arguments):
            writer.commit()
            return open_writers(*arguments)

        monkeypatch.setattr(OpenWriters, "look", committed_just_before)
        with closing(Barrier(shop.config, ["cache"], version)) as barrier:
            assert "still in the outbox" in barrier.look()[0].reason


def test_a_place_in_a_deleted_topic_is_not_compared_with_offsets_in_the_new_one(shop):
    earlier, awaited = (make_event("note", {"id": 1}, version) for version in (4, 5))
    shop.init().produce([awaited])
    arguments = (shop.config, ["cache"])
    with closing(Barrier(*arguments)) as whole, closing(Barrier(*arguments, 5)) as single:
        until(lambda: all("lags" in barrier.look()[0].reason for barrier in (whole, single)))
        recreate_topic(shop, shop.config.partitions)
        shop.produce([earlier])
        commit_ends(shop)
        shop.produce([awaited])
        until(lambda: all("lags" in barrier.look()[0].reason for barrier in (whole, single)))
        commit_ends(shop)
        assert [whole.look(), single.look()] == [[], []]


def test_a_halted_target_does_not_pass_for_having_no_lag(shop, laneway):
    own_partitions(shop.init())
    laneway("wait", "--target=cache", "--timeout=0")
    shop.ledger("UPDATE laneway.owners SET state = 'halted', detail = 'events are missing'")
    assert "halted: events are missing" in refusal(laneway, "--target=cache")


def test_a_server_that_fails_is_an_error_at_first_and_is_waited_for_later(shop, monkeypatch):
    shop.init().produce([make_event("note", {"id": 1}, 5)])
    committed, answers = Offsets.committed, iter([False, True, False])

    def unsteady(*arguments):
        if (answer := next(answers, None)) is False:
            raise LanewayError("no answer from Kafka")
        if answer is None:
            commit_ends(shop)
        return committed(*arguments)

    monkeypatch.setattr(Offsets, "committed", unsteady)
    with closing(Barrier(shop.config, ["cache"])) as barrier:
        with pytest.raises(LanewayError, match="no answer"):
            barrier.wait(60)
        assert barrier.wait(60) == []


def test_a_version_is_still_followed_after_the_source_has_cut_the_connection(shop):
    version = order(shop.init(), 1, 1)
    with closing(Barrier(shop.config, ["cache"], version)) as barrier:
        assert "still in the outbox" in barrier.look()[0].reason
        shop.sql(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND application_name = 'laneway source'"
        )
        with pytest.raises(psycopg.OperationalError):
            barrier.look()
        assert "still in the outbox" in barrier.look()[0].reason
