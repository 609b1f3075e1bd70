"""Where one record stands, from its row to each target, and what blocks it.

The places are read in the order in which an event passes them. One that moves on meanwhile is then seen
twice, and never missed.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import datetime
from functools import partial
from typing import Any

import psycopg
from confluent_kafka import KafkaException, murmur2

from ....outbox.queries import schema_of
from ....outbox.relays.wal import signals
from ....runtime import kafka
from ....runtime.errors import LanewayError, describe
from ....runtime.postgres import Connection, complaint
from ....schemas.config import Config
from ....schemas.events.event import Event
from ... import ledger
from ...jobs import store
from ...origins.subject import Subject
from ...origins.tables import type_name
from ...topics.recent import Recent
from ..doubts import read_shown
from .findings import Sighting, Standing, Trace
from .places import look_in_backend, look_in_ledger
from .verdicts import conclude

SEARCH_SECONDS, MAX_SIGHTINGS = 5.0, 10


def trace(config: Config, type: str, written: Any, tenant: str | None) -> Trace:
    """Raises `Refusal`, or an error of the source. Any other server may be down."""
    type = type_name(config, type, sources_too=True)
    with closing(store.connect(config)) as source:
        subject = Subject(config, source, type, written, tenant)
        state = subject.state
        found = Trace(type, subject.key_json, subject.tenant)
        if state:
            found.row_exists, found.link_key = not state.deleted, None if state.deleted else state.link_key
        _look_in_outbox(config, source, found)
    found.targets = {name: Standing() for name in config.target_names if type in config.target(name).types}
    last = None
    if type in config.types:
        with _asking(found, "kafka"):
            last = _look_in_topic(config, subject, found)
    with _asking(found, "ledger"), closing(ledger.connect(config, timeout=10)) as connection:
        for name, standing in found.targets.items():
            look_in_ledger(config, connection, name, subject, standing)
    for name, doubts in read_shown(config, list(found.targets))[0].items():
        found.targets[name].doubts = [each for each in doubts if each.type == type]
    with ThreadPoolExecutor(8) as pool:
        look = partial(look_in_backend, config, subject, state or last)
        list(pool.map(look, found.targets, found.targets.values()))
    for name in found.targets:
        conclude(found, name, written)
    return found


@contextmanager
def _asking(found: Trace, server: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        found.errors[server] = kafka.reason(error)
    except LanewayError as error:
        found.errors[server] = describe(error)
    except psycopg.Error as error:
        found.errors[server] = complaint(error)


def _look_in_outbox(config: Config, source: Connection, found: Trace) -> None:
    schema = schema_of(config)
    if signal := signals.send(source, schema):
        reply = signals.reply(source, schema, signal, signals.PROMPT_SECONDS)
        found.relay_behind = not (reply and reply.version)
    rows = source.execute(
        f"SELECT version, operation, time FROM {schema}.outbox WHERE (type, subject) = (%s, %s)"
        f" AND tenant IS NOT DISTINCT FROM %s ORDER BY version DESC LIMIT {MAX_SIGHTINGS}",
        [found.type, found.key, found.tenant],
    ).fetchall()
    found.outbox = [Sighting(version, op, datetime.fromisoformat(time)) for version, op, time in rows[::-1]]
    marks = f"SELECT count(*) FROM {schema}.dirty WHERE type = %s"
    found.dirty_marks = source.execute(marks, [found.type.lower()]).fetchall()[0][0]


def _look_in_topic(config: Config, subject: Subject, found: Trace) -> Event | None:
    recent, state = Recent(config, [found.type]), subject.state
    # Only a row says which lane the record is in.
    partitions = [murmur2(state.lane, recent.topic.partitions)] if state and not state.deleted else None
    events, found.searched_all = recent.last(
        lambda it: it.record == subject.record, 1, SEARCH_SECONDS, partitions
    )
    if not events:
        return None
    [last] = events
    operation = "delete" if last.deleted else "upsert"
    found.last_event = Sighting(last.version, operation, last.time, last.partition, last.offset)
    found.link_key = found.link_key or last.link_key
    for name, standing in found.targets.items():
        position = recent.offsets.committed(name, recent.topic).get(last.partition)
        standing.unread = position is None or position.offset <= last.offset
    return last
