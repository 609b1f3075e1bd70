"""Gives records fresh versions under the locks of live writes. Present is an upsert, and absent a delete."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from ...outbox.queries import schema_of
from ...outbox.records import constant_headers
from ...schemas.event import Event, Headers, exact_encoder, exact_json
from ...schemas.wire import OVERSIZE_HEADER, SPEC_VERSION, Decoder, key_text
from .handover import NO_OFFSET
from .kind import Context
from .passage import Ticket
from .tables import Key, Table

#: The payloads of one chunk. Records past it count as busy.
CHUNK_BYTES = 8 * 2**20
JOB_HEADER = "laneway_job"


@dataclass
class Chunk:
    table: Table
    ticket: Ticket
    events: list[Event] = field(default_factory=list)
    busy: list[Key] = field(default_factory=list)
    """These got no version, and must be asked for again."""
    stamps: dict[int, tuple[str, str | None, str]] = field(default_factory=dict)
    """By version: the subject, the tenant, and what tells whether the record has been written since."""
    size: int = 0


def key_of(table: Table, subject: str, tenant: str | None) -> Key:
    key: Key = {name: key_text(value) for name, value in exact_json.decode(subject).items()}
    return {table.tenant: tenant} | key if table.tenant else key


def _statement(context: Context, table: Table) -> str:
    """The last column is the metadata, in which a joined document says why its query failed."""
    if table.joined:
        return f"SELECT * FROM {schema_of(context.config)}.restate_documents(%s, %s, %s, %s)"
    return f"SELECT *, NULL::text FROM {schema_of(context.config)}.restate(%s, %s, %s, %s)"


def restate(context: Context, table: Table, keys: Sequence[Mapping[str, Any]], stamped: bool) -> Chunk:
    """One statement, which commits before its rows are sent: a process that freezes holds no lock."""
    chunk, source, config = Chunk(table, Ticket(0)), context.source, context.config
    with source.cursor("restated", withhold=True, scrollable=False, binary=True) as cursor:
        cursor.execute(
            _statement(context, table),
            [table.type.lower(), exact_encoder.encode(keys).decode(), CHUNK_BYTES, stamped],
        )
        rows = cursor.fetchall()
    decode, most = Decoder([table.type], config.max_event_bytes).decode, config.max_event_bytes
    shared: Headers = [
        ("ce_specversion", SPEC_VERSION),
        ("ce_type", table.type.encode()),
        ("ce_time", datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ").encode()),
        *((name, value.encode()) for name, value in constant_headers(config).items()),
        (JOB_HEADER, context.id.encode()),
    ]
    random = os.urandom(9).hex().encode()
    ids = b"%b-%b-4%b-8%b-%%012x" % (random[:8], random[8:12], random[12:15], random[15:])
    for subject, tenant, link_key, deleted, payload, size, stamp, version, metadata in rows:
        if version is None:
            chunk.busy.append(key_of(table, subject, tenant))
            continue
        headers = [
            *shared,
            ("ce_id", ids % (version & 0xFFFFFFFFFFFF)),
            ("ce_subject", subject.encode()),
            ("ce_operation", b"delete" if deleted else b"upsert"),
            ("ce_sequence", b"%d" % version),
        ]
        if tenant is not None:
            headers.append(("ce_tenant", tenant.encode()))
        if metadata is not None:
            headers.append(("laneway_metadata", metadata.encode()))
        if size > most:
            headers.append((OVERSIZE_HEADER, b"%d" % size))
        if stamped:
            chunk.stamps[version] = (subject, tenant, stamp)
        event = decode(link_key.encode(), payload.encode(), headers, 0, NO_OFFSET)
        assert event is not None
        chunk.events.append(event)
        chunk.size += size
        chunk.ticket.horizon = version
    return chunk


def lock_unchanged(context: Context, chunk: Chunk, events: Sequence[Event]) -> tuple[list[Event], list[Key]]:
    """Inside a transaction: the events that are still their records' last, now locked, and the busy keys."""
    known = [chunk.stamps[event.version] for event in events]
    keys = [key_of(chunk.table, subject, tenant) for subject, tenant, _ in known]
    rows = context.source.execute(
        f"SELECT subject, tenant, stamp, version FROM ({_statement(context, chunk.table)}) restated",
        [chunk.table.type.lower(), exact_encoder.encode(keys).decode(), 2**62, True],
    )
    locked = {(subject, tenant): stamp for subject, tenant, stamp, version in rows if version is not None}
    unchanged = [event for event, was in zip(events, known, strict=True) if locked.get(was[:2]) == was[2]]
    busy = [key for key, was in zip(keys, known, strict=True) if was[:2] not in locked]
    changed = [key for key, was in zip(keys, known, strict=True) if locked.get(was[:2], was[2]) != was[2]]
    if changed and chunk.table.joined:  # A query may read the clock, so no live event need follow.
        again = restate(context, chunk.table, changed, stamped=False)
        return unchanged + again.events, busy + again.busy
    return unchanged, busy
