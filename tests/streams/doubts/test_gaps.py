"""Kafka loses history, or a target's place in it."""

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from laneway.runtime import kafka
from tests.streams.doubts.steps import WAIT, decision, doubts, handler, publish
from tests.streams.jobs.repair.steps import add_orders
from tests.streams.jobs.steps import cache, orders
from tests.streams.lanes.test_halts import expire_everything, relay_only
from tests.support.waiting import until


def filled(shop, laneway):
    shop.document["partitions"] = 1
    del shop.document["targets"]["reporting"]
    heard = handler(shop)
    worker = shop.init().start("relay", "lanes")
    add_orders(shop, 3)
    laneway(*WAIT)
    assert worker.stop() == 0
    return heard


def test_a_delete_that_retention_took_unread(shop, laneway):
    heard = filled(shop, laneway)
    publish(shop, 1)
    relay_only(shop, "DELETE FROM orders WHERE id = 1")
    expire_everything(shop)
    for target in ("cache", "handler"):
        assert "'order' is in doubt" in laneway("rewind", "--target", target).stdout
    shop.init().start("relay", "lanes")

    # The table can make good its type. Only the application has the other.
    doubt, [accept] = decision(laneway, "cache")
    assert (doubt["type"], doubt["cause"], cache(shop)) == ("note", "gap", orders(shop))
    publish(shop, 1)
    laneway(*accept)
    laneway(*WAIT, "--target=cache")
    _, (_, accept) = decision(laneway, "handler")
    laneway(*accept)
    laneway(*WAIT)
    assert heard() == [1, 2, 3]


def test_a_topic_that_was_created_again_twice(shop, laneway):
    filled(shop, laneway)
    shop.delete_topics(shop.config.events_topic)
    relay_only(shop.init(), "INSERT INTO orders SELECT n, n, 'new', n FROM generate_series(4, 100) n")
    shop.delete_topics(shop.config.events_topic)
    shop.init()
    assert "No gap" not in laneway("rewind", "--target=cache").stdout
    shop.start("relay", "lanes")
    until(lambda: [each["type"] for each in doubts(laneway, "cache")] == ["note"], 100)
    assert cache(shop) == orders(shop)
    assert decision(laneway, "handler")[0]["cause"] == "gap"


def test_offsets_that_expired_or_were_moved_by_hand(shop, laneway):
    heard, admin = filled(shop, laneway), kafka.admin(shop.config)
    relay_only(shop, "INSERT INTO orders VALUES (4, 4, 'new', 4)")
    group = shop.config.group("handler")
    admin.delete_consumer_groups([group])[group].result()
    group, end = shop.config.group("cache"), TopicPartition(shop.config.events_topic, 0, 4)
    admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(group, [end])])[group].result()

    shop.start("relay", "lanes")
    laneway(*WAIT, "--target=handler")
    assert heard() == [1, 2, 3, 4]
    assert "moved by hand from 3 to 4" in decision(laneway, "cache")[0]["detail"]
    assert cache(shop) == orders(shop)


def test_a_target_that_retention_overtook_before_its_first_worker(shop, laneway):
    shop.document["partitions"] = 1
    del shop.document["targets"]["cache"]
    relay_only(shop.init(), "INSERT INTO orders VALUES (1, 1, 'new', 1)")
    expire_everything(shop)
    shop.start("relay", "lanes")
    laneway(*WAIT)
    assert shop.reporting_is_equal()
