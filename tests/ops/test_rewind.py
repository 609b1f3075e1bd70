from confluent_kafka.admin import NewPartitions

from laneway.runtime import kafka
from laneway.schemas.events.wire import make_event
from laneway.streams.topics.offsets import Offsets
from tests.ops.steps import expire, order, own_partitions, recreate_topic
from tests.support.waiting import until

OWNERS = "SELECT DISTINCT state, topic_id, next_offset FROM laneway.owners"


def notes(shop, count):
    shop.produce(make_event("note", {"id": n}, n + 1, link_key="one") for n in range(count))


def test_a_rewind_that_was_cut_short_leaves_the_halt_and_still_names_the_gap(shop, laneway):
    own_partitions(shop.init())
    notes(shop, 5)
    expire(shop)
    notes(shop, 2)
    shop.ledger("UPDATE laneway.owners SET state = 'halted', detail = 'a gap'")
    shop.ledger("ALTER TABLE laneway.owners ADD CONSTRAINT cut_short CHECK (state = 'halted')")
    laneway("rewind", "--target=cache", expect=1)
    offsets = Offsets(shop.config)
    assert sorted(offsets.committed("cache", offsets.topic()).values()) == [(0, 0)] * 3 + [(5, 0)]
    assert "halted" in laneway("status").stdout

    shop.ledger("ALTER TABLE laneway.owners DROP CONSTRAINT cut_short")
    said = laneway("rewind", "--target=Cache").stdout
    assert "2 offsets to read" in said
    assert "may be missing offsets 0 to 4 of partition" in said
    assert shop.ledger(OWNERS) == [("stopped", None, None)]
    assert shop.ledger("SELECT DISTINCT epoch FROM laneway.owners") == [(2,)]
    assert offsets.committed("reporting", offsets.topic()) == {}
    assert offsets.committed("cache", kafka.Topic("another id", 4)) == {}


def test_parked_lanes_still_drain_after_the_partition_count_has_changed(shop, laneway):
    worker = shop.init().start("relay", "lanes", targets=["reporting"])
    for customer in range(12):
        order(shop, customer, customer, total=-1)
    until(lambda: len(shop.dead()) == 12)
    assert "stop them" in laneway("rewind", "--target=reporting", expect=1).stderr
    worker.stop()

    recreate_topic(shop, partitions=1)
    assert "Raise the topic to 4 partitions" in laneway("rewind", "--target=reporting", expect=1).stderr
    admin, topic = kafka.admin(shop.config), shop.config.events_topic
    admin.create_partitions([NewPartitions(topic, 5)])[topic].result()
    until(lambda: Offsets(shop.config).topic().partitions == 5)
    assert "set partitions = 5" in laneway("rewind", "--target=reporting", expect=1).stderr
    shop.document["partitions"] = 5
    said = laneway("rewind", "--target=reporting").stdout
    assert "12 parked" in said
    assert "partition count has changed" in said
    assert "when the topic was deleted" in said

    shop.report("ALTER TABLE order_view DROP CONSTRAINT total_not_negative")
    shop.resolve("requeued")
    shop.start("lanes", targets=["reporting"])
    laneway("wait", "--target=reporting", "--timeout=60")
    assert shop.reporting_is_equal()


def test_partitions_that_are_gone_are_forgotten(shop, laneway):
    own_partitions(shop.init())
    recreate_topic(shop, partitions=2)
    assert "created again" in laneway("wait", "--target=cache", "--timeout=0", expect=1).stderr
    laneway("rewind", "--target=cache")
    assert shop.ledger("SELECT count(*), min(partitions) FROM laneway.owners, laneway.targets") == [(2, 2)]
