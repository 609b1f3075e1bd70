"""Notices a source that was restored to an earlier point, and repairs the targets where it can.

The topic then has events from transactions that the database no longer has. They lie past `relayed`, which
was restored too, so the relay looks there whenever it finds itself on another server, before it moves on.
"""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import msgspec
import structlog
from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicPartition

from ..schemas import kafka
from ..schemas.config import Config
from ..schemas.errors import LanewayError
from ..schemas.event import Event
from ..schemas.postgres import Connection
from ..schemas.wire import Decoder, record_parts
from .duty import Duty
from .queries import schema_of, statement
from .records import constant_headers

READ_RECORDS, RECAPTURE_ROWS = 2000, 200
log = structlog.get_logger()


def repair_restore(duty: Duty) -> None:
    """Raises while there are records that only the application can send again."""
    config, connection, schema = duty.config, duty.connection, schema_of(duty.config)
    [(server, examined_on)] = connection.execute(
        "SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()),"
        f" pg_relation_filepath(tableoid)), examined_on FROM {schema}.relay"
    )
    if examined_on != server:
        # A database that no relay has served is new, or made anew: it has no history to have lost.
        for events in _unsettled(duty) if examined_on else ():
            connection.execute(statement(config, "forget"), [msgspec.json.encode(events).decode()])
        connection.execute(f"UPDATE {schema}.relay SET examined_on = %s", [server])
    repaired = connection.execute(statement(config, "mark_forgotten")).rowcount
    while taken := connection.execute(f"SELECT {schema}.recapture({RECAPTURE_ROWS})").fetchall()[0][0]:
        repaired += taken
        duty.keep()
    if repaired:
        log.warning("the source was restored; rows that changed since were captured again", rows=repaired)
    require_none_forgotten(connection, config)


def require_none_forgotten(connection: Connection, config: Config) -> None:
    table = f"{config.postgres.schema_name}.forgotten"
    query = f"SELECT count(*), string_agg(DISTINCT type, ', ') FROM {schema_of(config)}.forgotten"
    [(count, types)] = connection.execute(query)
    if count:
        raise LanewayError(
            f"the source was restored to an earlier point, and the targets have later states of {count} "
            f"records ({types}); publish the true state, or a delete, of each one in {table}, and then "
            "empty that table"
        )


def _unsettled(duty: Duty) -> Iterator[list[dict[str, Any]]]:
    """Pages of this deployment's events that lie past the last ones known to have left the outbox."""
    config = duty.config
    starts = duty.relayed()
    decode, source = (
        Decoder(config.types, config.max_event_bytes).decode,
        constant_headers(config)["ce_source"],
    )
    settings = {"auto.offset.reset": "earliest", "enable.partition.eof": True}
    unread = set(range(config.partitions))
    with closing(kafka.consumer(config, config.group("_restores"), settings)) as consumer:
        consumer.assign(
            [TopicPartition(config.events_topic, n, starts.get(n, OFFSET_BEGINNING)) for n in unread]
        )
        while unread:
            duty.keep()
            page = []
            for message in consumer.consume(READ_RECORDS, 0.1):
                if error := message.error():
                    if error.code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(error)
                    unread.discard(message.partition() or 0)
                elif (
                    (event := decode(message.key(), message.value(), kafka.headers_of(message), 0, 0))
                    and event.record
                    and event.header("ce_source") == source
                ):
                    page.append(_row(event))
            if page:
                yield page


def _row(event: Event) -> dict[str, Any]:
    texts = {"id": event.id or "", "link_key": event.link_key}
    names = {"type": event.type, "tenant": event.tenant, "subject": record_parts(event.record)[2]}
    return {"version": event.version} | names | {name: text.replace("\0", "") for name, text in texts.items()}
