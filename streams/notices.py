"""Tells a topic of each dead letter that was healed, requeued or discarded, at least once.

The letter's row is the outbox. Any number of processes may publish.
"""

import threading
from contextlib import closing
from functools import cache, partial
from typing import Any

import msgspec
import psycopg
import structlog
from confluent_kafka import KafkaError, KafkaException, Producer
from psycopg.rows import dict_row

from ..schemas import deadlines, kafka
from ..schemas.config import Config
from ..schemas.errors import LanewayError, describe
from ..schemas.postgres import Connection
from . import ledger

FORMAT = 1
POLL_INTERVAL, LEASE_MARGIN, PAGE_ROWS = 0.5, 5, 1000
log = structlog.get_logger()

# A notice waits until the DLQ topic has its letter. With a lease, a frozen process only delays its page.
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
    while not stop.is_set():
        # Most workers never have a notice to send, and so need no client.
        producer = cache(partial(kafka.producer, config, deadlines.expiring(deadlines.delivery(config))))
        try:
            with closing(ledger.connect(config)) as connection:
                while not stop.is_set():
                    if notices := lease(config, connection):
                        publish(config, connection, producer(), notices)
                    else:
                        stop.wait(POLL_INTERVAL)
        except (psycopg.Error, KafkaException, LanewayError) as error:
            log.warning("notices wait in the ledger", topic=config.resolved_topic, reason=describe(error))
            stop.wait(2)


def lease(config: Config, connection: Connection) -> list[dict[str, Any]]:
    with connection.cursor(row_factory=dict_row) as cursor:
        rows = cursor.execute(_LEASE, [config.name, deadlines.delivery(config) + LEASE_MARGIN])
        return sorted(rows, key=lambda notice: notice["id"])


def publish(
    config: Config, connection: Connection, producer: Producer, notices: list[dict[str, Any]]
) -> None:
    results: dict[int, KafkaError | None] = {}

    def delivered(id: int, error: KafkaError | None, _: object) -> None:
        results[id] = error

    for notice in notices:
        key = b"%d" % notice["id"]
        kafka.produce(
            producer,
            config.resolved_topic,
            key=key,
            value=msgspec.json.encode({"format": FORMAT, **notice}),
            headers=[("laneway_dlq_id", key), ("content-type", b"application/json")],
            on_delivery=partial(delivered, notice["id"]),
        )
    producer.flush()
    if sent := [id for id, error in results.items() if error is None]:
        connection.execute("UPDATE dead_letters SET notice_at = NULL WHERE id = ANY (%s)", [sent])
    if error := next(filter(None, results.values()), None):
        raise KafkaException(error)
