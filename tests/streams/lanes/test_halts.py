"""Where a promise cannot be kept the target stops, names the cause, and the repair that it names works."""

from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from laneway.runtime import kafka
from tests.streams.lanes.events import only, order, states, written
from tests.support.waiting import until


def halts(shop, worker, *phrases):
    assert worker.process.wait(90) == 1
    [(state, reason)] = states(shop)
    assert state == "halted"
    for phrase in (*phrases, "laneway rewind --target reporting"):
        assert phrase in reason
        assert phrase in worker.log


def read_one_and_stop(shop):
    shop.document["partitions"] = 1
    worker = only(shop, "reporting").start("relay", "lanes")
    shop.sql("INSERT INTO orders VALUES (1, 1, 'new', 1)")
    shop.caught_up()
    assert worker.stop() == 0


def relay_only(shop, statement):
    relay = shop.start("relay")
    shop.sql(statement)
    shop.relayed()
    relay.stop()


def expire_everything(shop):
    admin = kafka.admin(shop.config)
    [deleted] = admin.delete_records([TopicPartition(shop.config.events_topic, 0, -1)]).values()
    deleted.result()


def repairs(shop):
    shop.cli("rewind", "--target", "reporting")
    shop.start("relay", "lanes")
    shop.sql("UPDATE orders SET status = 'again'")
    until(shop.reporting_is_equal)


def test_retention_that_overran_the_target(shop):
    read_one_and_stop(shop)
    relay_only(shop, "INSERT INTO orders VALUES (2, 1, 'new', 1)")
    expire_everything(shop)
    halts(shop, shop.start("lanes"), "retention", "in doubt")

    # Kafka forgets the offsets of a group that stays empty. The ledger does not.
    admin = kafka.admin(shop.config)
    admin.delete_consumer_groups([shop.config.group("reporting")])[shop.config.group("reporting")].result()
    halts(shop, shop.start("lanes"), "retention deleted offsets")
    repairs(shop)


def test_a_halt_shows_also_in_a_ledger_from_before_the_target(shop):
    read_one_and_stop(shop)
    relay_only(shop, "INSERT INTO orders VALUES (2, 1, 'new', 1)")
    expire_everything(shop)
    shop.ledger("DELETE FROM laneway.targets")
    halts(shop, shop.start("lanes"), "retention")
    repairs(shop)


def test_a_topic_that_is_recreated_under_a_target_that_had_read_it_all(shop):
    shop.document["partitions"] = 1
    only(shop, "reporting").start("relay", "lanes")
    shop.sql("INSERT INTO orders SELECT n, 1, 'old', 1 FROM generate_series(1, 5) n")
    shop.caught_up()
    shop.delete_topics(shop.config.events_topic)
    shop.init()
    shop.sql("UPDATE orders SET status = 'newer'")
    shop.sql("INSERT INTO orders SELECT n, 1, 'new', 1 FROM generate_series(6, 20) n")
    until(shop.reporting_is_equal, timeout=120)


def test_a_topic_that_is_recreated_with_events_unread(shop):
    read_one_and_stop(shop)
    relay_only(shop, "INSERT INTO orders VALUES (2, 1, 'new', 1)")
    shop.delete_topics(shop.config.events_topic)
    shop.init()
    halts(shop, shop.start("lanes"), "deleted and created again")
    repairs(shop)


def test_a_changed_partition_count(shop):
    read_one_and_stop(shop)
    worker = shop.start("lanes")
    until(lambda: states(shop) == {("running", None)})
    admin = kafka.admin(shop.config)
    admin.create_partitions([NewPartitions(shop.config.events_topic, 3)])[shop.config.events_topic].result()
    halts(shop, worker, "has 3 partitions")

    shop.document["partitions"] = 3  # Agreeing with it does not undo the move of the lanes.
    halts(shop, shop.start("lanes"), "went from 1 to 3")
    repairs(shop)


def test_a_ledger_that_is_restored_to_before_an_event_was_parked(shop):
    read_one_and_stop(shop)
    worker = shop.start("lanes")
    shop.produce([order(2, 2, total=-1), order(3, 3)])
    shop.caught_up()
    shop.ledger(
        "UPDATE laneway.owners SET writes = 0, held = 0; DELETE FROM laneway.lanes;"
        " DELETE FROM laneway.dead_letters"
    )
    shop.produce([order(4, 4)])
    halts(shop, worker, "the ledger has lost events")
    halts(shop, shop.start("lanes"), "the ledger has lost events")
    assert written(shop) == [1]

    shop.report("ALTER TABLE order_view DROP CONSTRAINT total_not_negative")
    shop.cli("rewind", "--target", "reporting")
    shop.start("lanes")
    until(lambda: written(shop) == [1, 2, 3, 4])


def test_a_source_that_is_dropped_and_created_again_still_reaches_the_sinks(shop):
    read_one_and_stop(shop)
    shop.sql("DROP SCHEMA laneway CASCADE; TRUNCATE orders")
    shop.init().start("relay", "lanes")
    shop.sql("INSERT INTO orders VALUES (1, 1, 'reborn', 1)")
    until(shop.reporting_is_equal)


def test_run_refuses_a_schema_that_is_missing_or_newer(shop):
    assert "laneway init" in shop.cli("run", expect=1).stderr
    shop.init().ledger("INSERT INTO laneway.migrations VALUES ('ledger', 999)")
    assert "format version 999" in shop.cli("run", expect=1).stderr
