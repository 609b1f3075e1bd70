"""Copies dead letters from the ledger to the DLQ topic, at least once."""

import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import structlog
from confluent_kafka import KafkaError, KafkaException, Producer
from psycopg.rows import namedtuple_row

from ...runtime import deadlines, kafka
from ...runtime.postgres import Connection
from ...schemas.config import Config
from ...schemas.events.event import Headers, unpack_headers
from ..ledger.publisher import LEASE_MARGIN, keep_publishing
from ..sources.records import stamp_of

PAGE_ROWS, PAGE_BYTES = 1000, 8_000_000
#: The broker judges the size, after compression: a foreign record may be far over our limit.
MAX_LETTER_BYTES = 100_000_000
log = structlog.get_logger()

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
    @cache
    def producer() -> Producer:
        settings = deadlines.patient(config, MAX_LETTER_BYTES) | {"message.max.bytes": MAX_LETTER_BYTES}
        return kafka.producer(config, settings)

    def page(connection: Connection) -> bool:
        lease, mark = partial(lease_letters, config, connection), partial(mark_letters, connection)
        return publish_page(config, lease, producer(), mark)

    keep_publishing(config, stop, page, producer.cache_clear, "dead letters", topic=config.dlq_topic)


def lease_letters(config: Config, connection: Connection) -> list[Any]:
    seconds = deadlines.delivery(config) + LEASE_MARGIN
    with connection.cursor(row_factory=namedtuple_row, binary=True) as cursor:
        return sorted(cursor.execute(_LEASE, [config.name, seconds]).fetchall())


def mark_letters(connection: Connection, sent: Sequence[Any]) -> None:
    ids = [letter.id for letter in sent]
    connection.execute("UPDATE dead_letters SET publish_at = NULL WHERE id = ANY (%s)", [ids])
    kinds: dict[tuple[str, str], list[int]] = {}
    for letter in sent:
        kinds.setdefault((letter.target, letter.error_code), []).append(letter.id)
    for (target, code), its in kinds.items():
        log.warning("dead letters", count=len(its), first=its[0], target=target, code=code)


def publish_page(
    config: Config, lease: Callable[[], list[Any]], producer: Producer, mark: Callable[[list[Any]], None]
) -> bool:
    """Whether there was a page. All its I/O goes through its arguments."""

    def record(letter: Any, whole: bool) -> dict[str, Any]:
        original = unpack_headers(letter.headers) if whole else [("laneway_truncated", b"true")]
        key, value = (letter.key or None, letter.value) if whole else (letter.link_key, b"")
        return {"key": key, "value": value, "headers": [*original, *_headers(config, letter)]}

    def send(letters: Sequence[Any], whole: bool) -> dict[int, KafkaError | None]:
        seconds = deadlines.delivery(config, sum(len(letter.value or b"") for letter in letters if whole))
        errors = kafka.send_all(
            producer, config.dlq_topic, (record(each, whole) for each in letters), seconds
        )
        return {letter.id: error for letter, error in zip(letters, errors, strict=True)}

    letters = lease()
    errors = send(letters, whole=True)
    large = {id for id, error in errors.items() if error and error.code() == KafkaError.MSG_SIZE_TOO_LARGE}
    errors |= send([each for each in letters if each.id in large], whole=False)  # The ledger has all of it.
    if sent := [letter for letter in letters if errors[letter.id] is None]:
        mark(sent)
    if error := next(filter(None, errors.values()), None):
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
