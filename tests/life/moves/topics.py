"""Kafka loses history."""

from contextlib import suppress

from confluent_kafka import OFFSET_END, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import NewTopic

from tests.life import application
from tests.life.shop import PARTITIONS, briefly
from tests.support.deployment import UNRELAYED
from tests.support.waiting import until


def _has_topic(shop):
    return shop.topic in shop.admin.list_topics(timeout=30).topics


def _leave_unread(shop, source, random):
    shop.processes.stop("lanes")
    with suppress(*application.INTERRUPTIONS):  # Laneway's schema may be gone.
        for table in ("items", "readings", "orders", "app.notes"):
            application.write_some(source, table, random)
        source.execute("SELECT laneway.signal()")
        briefly(lambda: source.execute(UNRELAYED).fetchall() == [(0,)])


def _succeeds(futures, *passing):
    try:
        for future in futures.values():
            future.result()
    except KafkaException as error:
        if error.args[0].code() not in passing:
            raise
        return False
    return True


def recreate_topic(shop, source, random):
    if not _has_topic(shop):
        return None
    if unread := random.random() < 0.5:
        _leave_unread(shop, source, random)
    shop.require_no_leak()
    _succeeds(shop.admin.delete_topics([shop.topic]))
    until(lambda: not _has_topic(shop))
    if by_hand := random.random() < 0.5:
        topic = NewTopic(shop.topic, PARTITIONS)
        until(lambda: _succeeds(shop.admin.create_topics([topic]), KafkaError.TOPIC_ALREADY_EXISTS))
        until(lambda: _has_topic(shop))
    return ("by hand" if by_hand else "left to the operator") + ", with events unread" * unread


def delete_unread_records(shop, source, random):
    if not _has_topic(shop):
        return None
    _leave_unread(shop, source, random)
    shop.require_no_leak()
    ends = [TopicPartition(shop.topic, n, OFFSET_END) for n in range(PARTITIONS)]
    until(lambda: _succeeds(shop.admin.delete_records(ends), KafkaError.NOT_LEADER_FOR_PARTITION))
    return ""


def delete_offsets(shop, source, random):
    """As when they expire. A killed worker stays in its groups for a while."""
    _leave_unread(shop, source, random)
    targets = random.sample(sorted(shop.copies), random.randint(1, len(shop.copies)))
    groups = {f"{shop.name}.{target}" for target in targets}
    groups &= {group.group_id for group in shop.admin.list_consumer_groups().result().valid}
    for group in groups:
        until(lambda: _succeeds(shop.admin.delete_consumer_groups([group]), KafkaError.NON_EMPTY_GROUP))  # noqa: B023
    shop.figures["consumer groups deleted"] += len(groups)
    return ", ".join(targets)
