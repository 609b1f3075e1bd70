"""Reads a stretch of the admin topic without Faust, which can drop records during a rebalance."""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

from confluent_kafka import OFFSET_STORED, KafkaException

from ...runtime import kafka
from ...runtime.errors import LanewayError
from ...runtime.reader import Reader
from ...schemas.config import Config


class Record(NamedTuple):
    offset: int
    #: None where the offset holds no command, as with a transaction's marker.
    value: bytes | None
    timestamp: float | None = None


def read_unanswered(config: Config, partition: int, end: int) -> Generator[Record, None, None]:
    """From the group's committed offset up to `end`, or up to a transaction that is still open."""
    with closing(Reader(config, config.group("_control"), config.admin_topic)) as reader:
        reader.begin({partition: range(OFFSET_STORED, end)})
        while reader.unread:
            try:
                page = reader.page(1, kafka.REQUEST_TIMEOUT_SECONDS)
            except KafkaException as error:
                raise LanewayError(f"cannot read {config.admin_topic}: {kafka.reason(error)}") from None
            if not page and reader.unread:
                raise LanewayError(f"cannot read {config.admin_topic}: Kafka did not answer")
            yield from (Record(it.offset(), it.value() or b"", it.timestamp()[1] / 1000) for it in page)
        yield Record(reader.reached[partition] - 1, None)
