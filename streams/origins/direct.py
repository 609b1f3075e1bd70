"""The quick way through a table: a range of rows in one statement, with no lane locked.

The versions are set aside first, and the rows are read once every writer with a lower version has ended. So a
row is at least as new as its version. If it is newer, its own event has a higher one, and the target passes
that before the row is written: the fence then drops the row.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from psycopg import ClientCursor

from ...outbox.queries import schema_of
from ...outbox.relays.builtin.floor import OpenWriters
from ...outbox.relays.wal import signals
from ...runtime.waiting import until
from ...schemas.events.event import Event, Headers
from ...schemas.events.wire import MAX_SUBJECT_BYTES, MAX_TENANT_BYTES
from .base import CHUNK_BYTES, NO_OFFSET, Reading
from .tables import Condition, Key, Table

#: A larger row, or a writer that takes longer to end, leaves the range to the way with locks.
MAX_ROW_BYTES, WRITER_SECONDS = 32_768, 0.05


class _AnyObject(msgspec.Struct, gc=False):
    pass


_keys = msgspec.json.Decoder(list[dict[str, str | int | bool]]).decode
_check = msgspec.json.Decoder(list[_AnyObject]).decode


class Range(NamedTuple):
    subjects: list[bytes]
    tenants: list[bytes]
    lanes: list[bytes]
    payloads: list[bytes]
    versions: Sequence[int]
    last: Key | None
    """Where it ends, or None at the end of the table."""


def read_range(
    reading: Reading, table: Table, after: Key | None, limit: int, conditions: Sequence[Condition]
) -> Range | None:
    """Up to `limit` rows, or None if they cannot be read this way."""
    config, source, schema = reading.config, reading.source, schema_of(reading.config)
    stamped = signals.reserve(source, config, limit, reading.attend)
    if not (versions := range(stamped, stamped + limit) if stamped else _draw(reading, limit)):
        return None
    last = next(iter(table.scan(source, after, 1, conditions, skip=limit - 1)), None)
    bounds = [table.compare(sign, key) for sign, key in ((">", after), ("<=", last)) if key]
    selection = ClientCursor(source).mogrify(*table.selection([*conditions, *bounds], limit + 1))
    with source.cursor("scan", withhold=True, scrollable=False, binary=True) as cursor:
        query = f"SELECT * FROM {schema}.scan_rows(%s, %s, %s)"
        query += " WHERE subjects IS NULL OR octet_length(payloads) <= %s"
        most = min(MAX_ROW_BYTES, config.max_event_bytes)
        rows = cursor.execute(query, [table.type.lower(), selection, most, CHUNK_BYTES]).fetchall()
    if not rows or (not stamped and signals.is_stamping(source, config)):  # The relay was switched.
        return None
    columns: list[list[bytes]] = [[] if it is None else it.split(b"\0") for it in rows[0]]
    subjects, tenants, lanes, payloads = columns
    if len(subjects) > limit:  # Rows came into the range since its end was found.
        return None
    return Range(subjects, tenants, lanes, payloads, versions[: len(subjects)], last)


def plain_events(type: str, found: Range, shared: Headers, ids: bytes) -> list[Event] | None:
    """What the decoder would make of the rows, at a third of its cost. None if any needs a closer look."""
    subjects, payloads = b",".join(found.subjects), b",".join(found.payloads)
    if 92 in subjects or 1 in payloads or b"\\u0000" in payloads:  # A backslash, and the mark of a hint.
        return None
    longest = (max(map(len, column), default=0) for column in (found.subjects, found.tenants))
    if next(longest) > MAX_SUBJECT_BYTES or next(longest) > MAX_TENANT_BYTES:
        return None
    try:
        keys = _keys(b"[%b]" % subjects)
        _check(b"[%b]" % payloads)
    except (msgspec.MsgspecError, RecursionError):
        return None
    events, folded, shared = [], type.lower(), [*shared, ("ce_operation", b"upsert")]
    for key, subject, owner, lane, payload, version in zip(keys, *found[:5], strict=True):
        headers = [
            *shared,
            ("ce_id", ids % (version & 0xFFFFFFFFFFFF)),
            ("ce_subject", subject),
            ("ce_sequence", b"%d" % version),
        ]
        record, tenant = f"{folded}\n{subject.decode()}\n", None
        if owner:
            headers.append(("ce_tenant", owner))
            record += (tenant := owner.decode())
        events.append(Event(type, key, version, False, payload, tenant, record, lane, headers, 0, NO_OFFSET))
    return events


def _draw(reading: Reading, count: int) -> Sequence[int]:
    """From the sequence, which writers draw from too. There are none if one of those stays open."""
    source, sequence = reading.source, f"{schema_of(reading.config)}.versions"
    source.execute(f"SELECT {schema_of(reading.config)}.next_version()")  # It sees to a restored sequence.
    query = "SELECT json_agg(nextval(%s::regclass))::text FROM generate_series(1, %s)"
    [(drawn,)] = source.execute(query, [sequence, count])
    writers = OpenWriters(sequence)
    ended = until(lambda: not writers.look(source), WRITER_SECONDS, 0.002)
    return msgspec.json.decode(drawn, type=list[int]) if ended else []
