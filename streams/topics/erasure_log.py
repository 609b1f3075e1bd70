"""Erasures are logged in a topic as well as in the ledger, since a restore can take the ledger back."""

import time

import msgspec
from confluent_kafka import KafkaException

from ...runtime import deadlines, kafka
from ...runtime.errors import Halt, LanewayError
from ...runtime.postgres import Connection
from ...schemas.config import Config
from ..ledger.erasures import Erasures, note_erasure, purge_record
from .offsets import Offsets

FORMAT = 1
PAGE_RECORDS, PAGE_SECONDS = 1000, 30.0
_REPLAYED = "SELECT next_offset FROM erasure_log WHERE (deployment, topic_id) = (%s, %s)"
_ADVANCE = """
    INSERT INTO erasure_log VALUES (%s, %s, %s)
    ON CONFLICT (deployment) DO UPDATE SET topic_id = excluded.topic_id, next_offset = excluded.next_offset
"""


class _Header(msgspec.Struct):
    laneway: int


class Entry(_Header):
    name: str
    below: int
    record: str | None
    """Set if `below` is a version of this record, and not an offset."""


def log_erasure(ledger: Connection, config: Config, name: str, below: int, record: str | None = None) -> None:
    entry = {"value": msgspec.json.encode(Entry(FORMAT, name, below, record)), "partition": 0}
    _log(config).topic()
    seconds = deadlines.delivery(config, least=PAGE_SECONDS)
    [error] = kafka.send_all(kafka.producer(config), config.erasures_topic, [entry], seconds)
    if error:
        raise kafka.unreachable(config, KafkaException(error))
    note_erasure(ledger, config, name, below)


def read_erasures(ledger: Connection, config: Config) -> Erasures:
    """First gives the ledger back those that it has lost."""
    log = _log(config)
    if topic := log.describe():
        end = log.ends(topic, stable=True)[0]
        [at] = ledger.execute(_REPLAYED, [config.name, topic.id]).fetchone() or [0]
        seconds = deadlines.delivery(config, least=PAGE_SECONDS)
        while at < end:
            page, deadline = range(at, min(at + PAGE_RECORDS, end)), time.monotonic() + seconds
            for message in list(log.records({0: page}, deadline)):
                _replay(ledger, config, message.value())
            if time.monotonic() > deadline:
                raise LanewayError(f"Kafka is too slow to send {log.name}")
            ledger.execute(_ADVANCE, [config.name, topic.id, at := page.stop])
    return Erasures(config, ledger)


def _log(config: Config) -> Offsets:
    return Offsets(config, name=config.erasures_topic)


def _replay(ledger: Connection, config: Config, value: bytes | None) -> None:
    try:
        if (found := msgspec.json.decode(value or b"", type=_Header).laneway) > FORMAT:
            raise Halt(
                f"{config.erasures_topic} has a record in format {found}, and this release knows up to "
                f"{FORMAT}; upgrade Laneway"
            )
        entry = msgspec.json.decode(value or b"", type=Entry)
    except msgspec.DecodeError:
        return  # Someone else's.
    with ledger.transaction():
        if note_erasure(ledger, config, entry.name, entry.below) and entry.record:
            purge_record(ledger, config, entry.record, entry.below, "laneway")
