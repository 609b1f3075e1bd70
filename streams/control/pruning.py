"""Removes what the ledger need no longer remember, in pages. Any number of processes may."""

import json
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import psycopg
import structlog
from confluent_kafka import KafkaException

from ...runtime.errors import LanewayError, describe
from ...runtime.postgres import Connection
from ...schemas.config import Config
from ..ledger import connect
from ..topics.offsets import Offsets

PAGE_ROWS = 1000
MIN_INTERVAL, MAX_INTERVAL = 1.0, 600.0
log = structlog.get_logger()

# A discarded or healed row stops a redelivery from reviving its event. `next_offset` runs a moment ahead of
# the committed offset, and a relay's second copy lies further on. So the partition's owner must be past the
# record, and also have been running a whole retention later. The price: a stopped target keeps these rows.
# They also stay while a rewind or a backfill could read the event again, and in an effect target for good.
_DEAD_LETTERS = f"""
    DELETE FROM dead_letters WHERE id = ANY (array(
        SELECT d.id FROM dead_letters d
        JOIN targets t ON t.id = d.target_id
        LEFT JOIN owners o ON (o.target_id, o.partition) = (d.target_id, d.partition)
        WHERE t.deployment = %(deployment)s AND d.publish_at IS NULL AND d.notice_at IS NULL
          AND d.resolved_at >= %(since)s AND d.resolved_at < now() - %(retention)s
          AND (d.status = 'requeued' OR (
              NOT EXISTS (SELECT FROM effect_targets e WHERE e.target_id = d.target_id) AND
              o.next_offset > d.kafka_offset AND o.state = 'running'
              AND d.resolved_at < o.seen_at - %(retention)s
              AND (d.kafka_offset < 0
                   OR d.resolved_at < to_timestamp((%(oldest)s::json ->> t.name)::float8))))
        ORDER BY d.resolved_at LIMIT {PAGE_ROWS} FOR UPDATE OF d SKIP LOCKED
    )) RETURNING resolved_at
"""
_COMMANDS = f"""
    DELETE FROM commands WHERE id = ANY (array(
        SELECT id FROM commands
        WHERE deployment = %(deployment)s AND finished_at >= %(since)s AND finished_at < now() - %(retention)s
        ORDER BY finished_at LIMIT {PAGE_ROWS} FOR UPDATE SKIP LOCKED
    )) RETURNING finished_at
"""
_ECHOES = f"""
    DELETE FROM echoes WHERE version = ANY (array(
        SELECT e.version FROM echoes e JOIN targets t ON t.id = e.target_id
        WHERE t.deployment = %(deployment)s
          AND e.created_at >= %(since)s AND e.created_at < now() - %(retention)s
        ORDER BY e.created_at LIMIT {PAGE_ROWS} FOR UPDATE OF e SKIP LOCKED
    )) RETURNING created_at
"""
# An event that still waits is seen every ten minutes. One that was discarded or filtered since is not.
_WAITS = f"""
    DELETE FROM waits WHERE ctid = ANY (array(
        SELECT w.ctid FROM waits w JOIN targets t ON t.id = w.target_id
        WHERE t.deployment = %(deployment)s AND w.seen_at < now() - interval '1 day'
          AND NOT EXISTS (SELECT FROM held h WHERE h.record = w.record AND h.version + 0 = w.version)
        LIMIT {PAGE_ROWS} FOR UPDATE OF w SKIP LOCKED
    )) RETURNING seen_at
"""
_ERASURES = f"""
    DELETE FROM erasures WHERE ctid = ANY (array(
        SELECT ctid FROM erasures WHERE deployment = %(deployment)s AND erased_at >= %(since)s
          AND erased_at < to_timestamp(%(oldest_anywhere)s::float8) - %(retention)s
        ORDER BY erased_at LIMIT {PAGE_ROWS} FOR UPDATE SKIP LOCKED
    )) RETURNING erased_at
"""
_TABLES = {
    "dead_letters": _DEAD_LETTERS,
    "erasures": _ERASURES,
    "commands": _COMMANDS,
    "echoes": _ECHOES,
    "waits": _WAITS,
}


def run_pruning(config: Config, stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            with closing(connect(config)) as connection:
                prune(config, connection, stop, dict(oldest_records(config)))
        except (psycopg.Error, LanewayError) as error:
            log.warning("pruning is put off", reason=describe(error))
        stop.wait(min(max(config.ledger.retention / 10, MIN_INTERVAL), MAX_INTERVAL))


def prune(config: Config, connection: Connection, stop: threading.Event, oldest: Mapping[str, float]) -> None:
    values = {"deployment": config.name, "retention": timedelta(seconds=config.ledger.retention)}
    values["oldest"] = json.dumps(oldest)
    # An erasure does not say which topic it is about.
    topics = ["", *filter(config.source_of, config.target_names)]
    values["oldest_anywhere"] = min(oldest.get(name, 0) for name in topics)
    for table, query in _TABLES.items():
        # Each page starts where the last ended, so rows that must stay are passed once.
        since, removed = datetime.fromtimestamp(0, UTC), 0
        while not stop.is_set() and (page := connection.execute(query, values | {"since": since}).fetchall()):
            since, removed = max(page)[0], removed + len(page)
        if removed:
            log.info("pruned", table=table, rows=removed)


def oldest_records(config: Config) -> Iterator[tuple[str, float]]:
    """The time of the oldest record in each target's topic, and under '' in the events topic, where it is
    known."""
    known: dict[str | None, float] = {}
    for target in ("", *config.target_names):
        with suppress(LanewayError, KafkaException):
            if (source := config.source_of(target) if target else None) not in known:
                offsets, now = Offsets(config, target), time.time()
                starts = offsets.starts(range(offsets.topic().partitions))
                known[source] = min(
                    [now, *(each.timestamp()[1] / 1000 for each in offsets.first_records(starts))]
                )
            yield target, known[source]
