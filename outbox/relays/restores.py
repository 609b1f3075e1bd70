"""Notices a source that went back, by a restore, a crash or a failover, and repairs the targets where it can.

The topic then has events from transactions that the database no longer has. They lie past `relayed`, which
went back too, so the relay looks there whenever it finds itself on another server, before it moves on.
A record there that has no row in the outbox is either lost or a repeat, and a repeat has an earlier copy.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from datetime import timedelta
from typing import Any

import msgspec
import structlog
from confluent_kafka import TopicPartition
from psycopg.errors import InsufficientPrivilege

from ...runtime import kafka
from ...runtime.errors import LanewayError
from ...runtime.postgres import Connection
from ...runtime.reader import Reader
from ...schemas.config import Config
from ...schemas.events.event import Event
from ...schemas.events.wire import NODE_HEADER, Decoder, record_parts
from ..capture import evidence
from ..queries import schema_of, statement
from .debezium import setup as debezium
from .lease import Lease, Relieved, is_examined
from .records import constant_headers

READ_RECORDS, RECAPTURE_ROWS = 2000, 200
#: How far the clocks of Postgres and the relay may differ. Past that, a repeat is taken for a loss.
CLOCK_SKEW = timedelta(minutes=1)
WENT_BACK, FORGOTTEN = "went_back", "forgotten"
log = structlog.get_logger()


def repair_restore(lease: Lease, explain: Callable[[], None] = lambda: None) -> None:
    """Raises while there are records that only the application can send again.

    `explain` takes out of `unexplained` those that are not lost, though they have no row in the outbox.
    """
    config, connection, schema = lease.config, lease.connection, schema_of(lease.config)
    if not is_examined(connection, config):
        with closing(Reader(config, config.group("_restores"), config.events_topic)) as reader:
            _examine(lease, reader, explain)
    lease.examined = True
    repaired = connection.execute(statement(config, "mark_forgotten")).rowcount
    try:
        while taken := connection.execute(f"SELECT {schema}.recapture({RECAPTURE_ROWS})").fetchall()[0][0]:
            repaired += taken
            lease.keep()
    except InsufficientPrivilege:
        require_temporary(connection, config)
        raise
    if repaired:
        log.warning("the source was restored; rows that changed since were captured again", rows=repaired)
    left = connection.execute(f'SELECT DISTINCT lower(type COLLATE "C") FROM {schema}.forgotten').fetchall()
    for folded in map(str.lower, config.types):
        if (folded,) in left:
            problem = f"the source lost events that were published; {_what_to_publish(config)}"
            evidence.hold(connection, config, folded, FORGOTTEN, problem)
        else:
            detail = "the source lost events that were published, and their records were published again"
            evidence.release(connection, config, folded, FORGOTTEN, detail, weak=True)
    if left:  # Even if it has been emptied since: only the next attempt releases what is held.
        require_none_forgotten(connection, config)
        raise Relieved("the forgotten records were published again")


def require_none_forgotten(connection: Connection, config: Config) -> None:
    query = f"SELECT count(*), string_agg(DISTINCT type, ', ') FROM {schema_of(config)}.forgotten"
    [(count, types)] = connection.execute(query)
    if count:
        raise LanewayError(
            f"the source was restored to an earlier point, and the targets have later states of {count} "
            f"records ({types}); {_what_to_publish(config)}"
        )


def require_temporary(connection: Connection, config: Config) -> None:
    """Rows are captured again through a temporary table."""
    [(allowed, database, role)] = connection.execute(
        "SELECT has_database_privilege(current_database(), 'TEMPORARY'),"
        " quote_ident(current_database()), quote_ident(current_user)"
    )
    if not allowed and any(settings.table for settings in config.types.values()):
        raise LanewayError(
            f"the role {role} cannot repair the targets after a restore or a failover; "
            f"run `GRANT TEMPORARY ON DATABASE {database} TO {role}`"
        )


def _what_to_publish(config: Config) -> str:
    return (
        f"publish the true state, or a delete, of each record in {config.postgres.schema_name}.forgotten, "
        "and then empty that table"
    )


def _examine(lease: Lease, reader: Reader, explain: Callable[[], None]) -> None:
    config, connection, schema = lease.config, lease.connection, schema_of(lease.config)
    [(served, examined_to)] = connection.execute(
        "SELECT examined_on IS NOT NULL, CASE examined_topic WHEN %s THEN examined_to END"
        f" FROM {schema}.relay",
        [lease.topic_id],
    )
    relayed, before = lease.relayed(), dict(enumerate(examined_to or ()))
    retained = {
        n: reader.consumer.get_watermark_offsets(
            TopicPartition(config.events_topic, n), kafka.REQUEST_TIMEOUT_SECONDS
        )
        for n in range(config.partitions)
    }
    starts = {n: max(relayed.get(n, 0), before.get(n, 0)) for n in retained}
    connection.execute(f"TRUNCATE {schema}.unexplained")
    found = 0
    for page in _pages(lease, reader, {n: range(starts[n], end) for n, (_, end) in retained.items()}):
        rows = msgspec.json.encode(list(map(_row, page))).decode()
        found += connection.execute(statement(config, "unexplained"), [rows]).rowcount
        if found and not served:
            break
    if found and served:
        _drop_repeats(lease, reader, starts)
        explain()
    with connection.transaction():
        if served:  # Debezium's position may lie in a log that this server never had.
            debezium.require_fresh_start(connection, config)
        tables = [name.lower() for name, settings in config.types.items() if settings.table]
        if found and not served:  # Nothing tells which of these events this database still has.
            for folded in map(str.lower, config.types):
                detail = "the events topic has events from before Laneway's schema was made"
                evidence.note(connection, config, folded, WENT_BACK, detail)
        for folded, count in connection.execute(statement(config, "forget")).fetchall() if served else ():
            if folded in tables:
                detail = f"the source went back, and lost {count} event(s) that had been sent"
                evidence.note(connection, config, folded, WENT_BACK, detail)
        if served and any(starts[n] < first for n, (first, _) in retained.items()):
            for folded in tables:
                detail = "the source restarted, and Kafka no longer has all that could show a loss"
                evidence.note(connection, config, folded, WENT_BACK, detail, weak=True)
        connection.execute(
            f"UPDATE {schema}.relay SET examined_on = {schema}.server(), examined_topic = %s,"
            " examined_to = %s::bigint[]",
            [lease.topic_id, [end for _, end in retained.values()]],
        )
        connection.execute(f"INSERT INTO {schema}.examined DEFAULT VALUES ON CONFLICT DO NOTHING")
        connection.execute(f"TRUNCATE {schema}.unexplained")


def _drop_repeats(lease: Lease, reader: Reader, starts: Mapping[int, int]) -> None:
    """No event has left the outbox with a higher version than `relayed` has, so only lower ones can be."""
    connection, schema, topic = lease.connection, schema_of(lease.config), lease.config.events_topic
    oldest = connection.execute(
        f"SELECT partition, min(time) FROM {schema}.unexplained"
        f" WHERE version <= (SELECT max(version) FROM {schema}.relayed) AND time IS NOT NULL GROUP BY 1"
    ).fetchall()
    times = [TopicPartition(topic, n, int((time - CLOCK_SKEW).timestamp() * 1000)) for n, time in oldest]
    places = reader.consumer.offsets_for_times(times, kafka.REQUEST_TIMEOUT_SECONDS) if times else []
    stretches = {it.partition: range(it.offset, starts[it.partition]) for it in places if it.offset >= 0}
    for page in _pages(lease, reader, stretches):
        connection.execute(f"DELETE FROM {schema}.unexplained WHERE id = ANY (%s)", [list(map(_id, page))])


def _pages(lease: Lease, reader: Reader, stretches: Mapping[int, range]) -> Iterator[list[Event]]:
    """The events that a relay of this deployment has sent. A spool's were never in the database."""
    config = lease.config
    decode = Decoder(config.types, config.max_event_bytes).decode
    source = constant_headers(config)["ce_source"]
    reader.begin(stretches)
    while reader.unread:
        lease.keep()
        page = []
        for it in reader.page(READ_RECORDS, 0.1):
            event = decode(it.key(), it.value(), kafka.headers_of(it), it.partition(), it.offset())
            if (
                event
                and event.record
                and event.header("ce_source") == source
                and not event.header(NODE_HEADER)
            ):
                page.append(event)
        if page:
            yield page


def _id(event: Event) -> str:
    return (event.id or "").replace("\0", "")[:100]


def _row(event: Event) -> dict[str, Any]:
    place = {"id": _id(event), "version": event.version, "partition": event.partition, "time": event.time}
    names = {"type": event.type, "tenant": event.tenant, "subject": record_parts(event.record)[2]}
    return place | names | {"link_key": event.link_key.replace("\0", "")}
