"""What the tests of sources share."""

import json

from confluent_kafka.cimpl import NewTopic

from laneway.runtime import kafka
from laneway.schemas.config import Config
from laneway.streams.sources.decoder import SourceDecoder
from laneway.streams.sources.records import Record
from tests.support.waiting import until

UNCHANGED = "__debezium_unavailable_value"


def config_for(dsn="postgresql://127.0.0.1/unused", **source):
    return Config(
        {
            "name": "shop",
            "postgres": {"dsn": dsn},
            "sources": {"item": {"topic": "items", "format": "json", "key": ["id"], **source}},
            "targets": {"cache": {"sink": "redis", "types": ["item"]}},
        }
    )


def raw(value):
    return value if value is None or isinstance(value, bytes) else json.dumps(value).encode()


def record(value, key=b"k", offset=0, partition=0, **headers):
    named = [(name.replace("content_type", "content-type"), text.encode()) for name, text in headers.items()]
    return Record(raw(key) or b"", raw(value), named, partition, offset, 1_700_000_000_000, 0)


def read(one, partitions=2, **source):
    [event] = SourceDecoder(config_for(**source), "cache", partitions).read([one])
    return event


def create_topic(shop, topic, partitions):
    admin = kafka.admin(shop.config)
    admin.create_topics([NewTopic(topic, partitions, 1)])[topic].result()
    until(lambda: kafka.describe_topic(shop.config, admin, topic))
