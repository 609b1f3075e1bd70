"""Copies dead letters from the ledger to the DLQ topic, at least once. Any number of processes may."""

import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import psycopg
import structlog
from confluent_kafka import KafkaError, KafkaException, Producer
from psycopg.rows import namedtuple_row

from ..schemas import deadlines, kafka
from ..schemas.config import Config
from ..schemas.errors import LanewayError, describe
from ..schemas.event import Headers, unpack_headers
from ..schemas.postgres import Connection
from . import ledger
from .sources.records import stamp_of

POLL_INTERVAL, LEASE_MARGIN = 0.5, 5
PAGE_ROWS, PAGE_BYTES = 1000, 8_000_000
#: The broker judges the size, after compression: a foreign record may be far over our limit.
MAX_LETTER_BYTES = 100_000_000
log = structlog.get_logger()

# A lease instead of a held lock, so that a frozen process delays its page and no more.
_LEASE = f"""
    WITH due AS (
        SELECT d.id, octet_length(d.value) AS size, t.name
        FROM dead_letters d JOIN targets t ON t.id = d.target_id
        WHERE d.publish_at <= now() AND t.deployment = %s
        ORDER BY d.id LIMIT {PAGE_ROWS} FOR UPDATE OF d SKIP LOCKED
    ), page AS (
        SELECT id, name, coalesce(sum(size) OVER (), 0) AS bytes
        FROM (SELECT *, sum(size) OVER (ORDER BY id) - size AS bytes_before FROM due) due
        WHERE coalesce(bytes_before, 0) < {PAGE_BYTES}
    )
    UPDATE dead_letters d SET publish_at = now() + (%s + bytes / {deadlines.SLOWEST_LINK}) * interval '1 s'
    FROM page WHERE d.id = page.id
    RETURNING d.id, page.name AS target, d.link_key, d.partition, d.kafka_offset, d.key, d.value, d.headers,
              d.attempts, d.error_code, d.error
"""


def run_dlq_publisher(config: Config, stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            settings = deadlines.patient(config, MAX_LETTER_BYTES) | {"message.max.bytes": MAX_LETTER_BYTES}
            producer = kafka.producer(config, settings)
            with closing(ledger.connect(config)) as connection:
                lease, mark = partial(lease_letters, config, connection), partial(mark_letters, connection)
                while publish_page(config, lease, producer, mark) or not stop.wait(POLL_INTERVAL):
                    if stop.is_set():
                        return
                publish_page(config, lease, producer, mark)
        except (psycopg.Error, KafkaException, LanewayError) as error:
            log.warning("dead letters wait in the ledger", topic=config.dlq_topic, reason=describe(error))
            stop.wait(2)


def lease_letters(config: Config, connection: Connection) -> list[Any]:
    seconds = deadlines.delivery(config) + LEASE_MARGIN
    with connection.cursor(row_factory=namedtuple_row, binary=True) as cursor:
        return sorted(cursor.execute(_LEASE, [config.name, seconds]).fetchall())


def mark_letters(connection: Connection, sent: Sequence[Any]) -> None:
    ids, first = [letter.id for letter in sent], sent[0]
    connection.execute("UPDATE dead_letters SET publish_at = NULL WHERE id = ANY (%s)", [ids])
    log.warning("dead letters", count=len(sent), first=first.id, target=first.target, code=first.error_code)


def publish_page(
    config: Config, lease: Callable[[], list[Any]], producer: Producer, mark: Callable[[list[Any]], None]
) -> bool:
    """Whether there was a page. All its I/O goes through its arguments."""
    letters = lease()
    results: dict[int, KafkaError | None] = {}

    def delivered(id: int, error: KafkaError | None, _: object) -> None:
        results[id] = error

    def send(letter: Any, whole: bool) -> None:
        original = unpack_headers(letter.headers) if whole else [("laneway_truncated", b"true")]
        kafka.produce(
            producer,
            config.dlq_topic,
            key=(letter.key or None) if whole else letter.link_key,
            value=letter.value if whole else b"",
            headers=[*original, *_headers(config, letter)],
            on_delivery=partial(delivered, letter.id),
        )

    def flush(size: int) -> None:
        if producer.flush(deadlines.delivery(config, size)):
            producer.purge()
            producer.poll(0)
            timed_out = KafkaError(KafkaError._MSG_TIMED_OUT)
            results.update({letter.id: timed_out for letter in letters if results.get(letter.id, timed_out)})

    for letter in letters:
        send(letter, whole=True)
    flush(sum(len(letter.value or b"") for letter in letters))
    for letter in letters:
        if (error := results.get(letter.id)) and error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            send(letter, whole=False)  # The ledger still has all of it.
    flush(0)

    if sent := [letter for letter in letters if letter.id in results and results[letter.id] is None]:
        mark(sent)
    if error := next(filter(None, results.values()), None):
        raise KafkaException(error)
    return bool(letters)


def _headers(config: Config, letter: Any) -> Headers:
    stamp = stamp_of(unpack_headers(letter.headers))
    added = {
        "laneway_dlq_id": letter.id,
        "laneway_target": letter.target,
        "laneway_error_code": letter.error_code,
        "laneway_error": letter.error,
        "laneway_attempts": letter.attempts,
        "laneway_origin_topic": stamp.topic if stamp else config.events_topic,
        "laneway_origin_partition": letter.partition,
        "laneway_origin_offset": letter.kafka_offset,
    }
    return [(name, str(value).encode()) for name, value in added.items()]
