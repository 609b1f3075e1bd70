"""Reads a stretch of the admin topic without Faust, which can drop records during a rebalance."""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

from confluent_kafka import OFFSET_STORED, KafkaError, TopicPartition

from ...schemas import kafka
from ...schemas.config import Config
from ...schemas.errors import LanewayError

_SETTINGS = {"auto.offset.reset": "earliest", "enable.partition.eof": True, "fetch.wait.max.ms": 10}


class Record(NamedTuple):
    offset: int
    #: None where the offset holds no command, as with a transaction's marker.
    value: bytes | None
    timestamp: float | None = None


def read_unanswered(config: Config, partition: int, end: int) -> Generator[Record, None, None]:
    """From the group's committed offset up to `end`, or up to a transaction that is still open."""
    with closing(kafka.consumer(config, config.group("_control"), _SETTINGS)) as consumer:
        consumer.assign([TopicPartition(config.admin_topic, partition, OFFSET_STORED)])
        while (message := consumer.poll(kafka.REQUEST_TIMEOUT_SECONDS)) is not None:
            error, offset = message.error(), message.offset() or 0
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise LanewayError(f"cannot read {config.admin_topic}: {error.str()}")
            if error or offset >= end:
                yield Record(min(offset, end) - 1, None)
                return
            yield Record(offset, message.value() or b"", message.timestamp()[1] / 1000)
        raise LanewayError(f"cannot read {config.admin_topic}: Kafka did not answer")
