"""What the tests of the commands do to a deployment."""

from confluent_kafka import TopicPartition

from laneway.ops.topics import create_topics
from laneway.runtime import kafka
from laneway.streams.topics.offsets import Offsets
from tests.support.waiting import until

NOTE = """SELECT laneway.publish('note', '{"id": 1}')"""


def order(shop, id, customer, total=1):
    """Insert or update an order, and return the version."""
    shop.sql(
        "CREATE OR REPLACE FUNCTION put(bigint, bigint, numeric) RETURNS bigint LANGUAGE plpgsql AS $$ BEGIN"
        " INSERT INTO orders VALUES ($1, $2, 'new', $3) ON CONFLICT (id) DO UPDATE SET total = $3;"
        " RETURN laneway.last_version(); END $$"
    )
    return shop.sql("SELECT put(%s, %s, %s)", id, customer, total)[0][0]


def expire(shop):
    """Delete every record, as retention would."""
    admin, offsets = kafka.admin(shop.config), Offsets(shop.config)
    ends = offsets.ends(offsets.topic())
    places = [TopicPartition(shop.config.events_topic, n, end) for n, end in ends.items()]
    for answer in admin.delete_records(places).values():
        answer.result()


def recreate_topic(shop, partitions):
    admin = kafka.admin(shop.config)
    admin.delete_topics([shop.config.events_topic])[shop.config.events_topic].result()
    until(lambda: Offsets(shop.config).describe() is None)
    shop.document["partitions"] = partitions
    create_topics(shop.config)


def own_partitions(shop, target="cache"):
    """Give a target the ledger rows that a worker leaves, without the cost of starting one."""
    count, topic = shop.config.partitions, Offsets(shop.config).topic()
    shop.ledger(
        "SELECT laneway.owner_claim(%s, %s, true, %s, %s::integer[], 'host:1')",
        *(shop.name, target, count, list(range(count))),
    )
    shop.ledger("UPDATE laneway.owners SET topic_id = %s, next_offset = 0", topic.id)
