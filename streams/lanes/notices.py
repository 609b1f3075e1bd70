"""Tells a topic of each dead letter that was healed, requeued or discarded, at least once."""

import threading
from functools import cache, partial
from typing import Any

import msgspec
from confluent_kafka import KafkaException, Producer
from psycopg.rows import dict_row

from ...runtime import deadlines, kafka
from ...runtime.postgres import Connection
from ...schemas.config import Config
from ..ledger.publisher import LEASE_MARGIN, keep_publishing

FORMAT = 1
PAGE_ROWS = 1000

# A notice waits until the DLQ topic has its letter.
_LEASE = f"""
    WITH due AS (
        SELECT d.id, t.name FROM dead_letters d JOIN targets t ON t.id = d.target_id
        WHERE d.notice_at <= now() AND d.publish_at IS NULL AND t.deployment = %s
        ORDER BY d.id LIMIT {PAGE_ROWS} FOR UPDATE OF d SKIP LOCKED
    )
    UPDATE dead_letters d SET notice_at = now() + %s * interval '1 s'
    FROM due WHERE d.id = due.id
    RETURNING d.id, d.status, due.name AS target, d.type, left(d.link_key, 1024) AS link_key, d.version,
              d.error_code, left(d.resolved_by, 256) AS actor,
              to_char(d.resolved_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"') AS time
"""


def run_notices(config: Config, stop: threading.Event) -> None:
    # Most workers never have a notice to send, and so need no client.
    producer = cache(partial(kafka.producer, config, deadlines.expiring(deadlines.delivery(config))))

    def page(connection: Connection) -> bool:
        if notices := lease(config, connection):
            publish(config, connection, producer(), notices)
        return bool(notices)

    keep_publishing(config, stop, page, producer.cache_clear, "notices", topic=config.resolved_topic)


def lease(config: Config, connection: Connection) -> list[dict[str, Any]]:
    with connection.cursor(row_factory=dict_row) as cursor:
        rows = cursor.execute(_LEASE, [config.name, deadlines.delivery(config) + LEASE_MARGIN])
        return sorted(rows, key=lambda notice: notice["id"])


def publish(
    config: Config, connection: Connection, producer: Producer, notices: list[dict[str, Any]]
) -> None:
    def record(notice: dict[str, Any]) -> dict[str, Any]:
        key = b"%d" % notice["id"]
        headers = [("laneway_dlq_id", key), ("content-type", b"application/json")]
        return {"key": key, "value": msgspec.json.encode({"format": FORMAT, **notice}), "headers": headers}

    errors = kafka.send_all(producer, config.resolved_topic, map(record, notices), deadlines.delivery(config))
    if sent := [notice["id"] for notice, error in zip(notices, errors, strict=True) if error is None]:
        connection.execute("UPDATE dead_letters SET notice_at = NULL WHERE id = ANY (%s)", [sent])
    if error := next(filter(None, errors), None):
        raise KafkaException(error)
