"""What a spool stores, and how it becomes a record of the events topic."""

import re
import time
import uuid
import zlib
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Literal

import msgspec

from ...schemas.events.wire import NODE_HEADER

#: The column `state`. Those below FORWARDED are owed.
PENDING, HELD, REFUSED, DAMAGED, FORWARDED, RECONCILED, REJECTED = range(7)
#: What users call each of them.
STATE_NAMES = (
    "pending",
    "pending",
    "push_abandoned",
    "push_abandoned",
    "forwarded",
    "reconciled",
    "rejected",
)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_ID_SPACE = uuid.UUID("6f0d1c3e-52b7-4b0a-9a57-1e6c0b7d8a41")


class Entry(msgspec.Struct, gc=False, omit_defaults=True):
    """The column `event`, which a pull receives as it stands."""

    id: str
    node: str
    time: Annotated[int, msgspec.Meta(ge=0, le=250 * 10**15)]
    type: str
    subject: str
    link_key: str
    payload: msgspec.Raw
    op: Literal["upsert", "delete"] = "upsert"
    tenant: str | None = None
    metadata: str | None = None
    traceparent: str | None = None
    correlation_id: str | None = None
    parent_id: str | None = None


#: A version and its event.
Row = tuple[int, Entry]
_decode = msgspec.json.Decoder(Entry).decode


def now() -> int:
    return max(time.time_ns() // 1000, 1)


def moment(microseconds: int) -> datetime:
    return _EPOCH + timedelta(0, 0, microseconds)


@lru_cache(maxsize=16)
def _second(seconds: int) -> str:
    return f"{moment(seconds * 10**6):%Y-%m-%dT%H:%M:%S}"


def checksum(version: int, event: bytes) -> int:
    """SQLite notices a broken tree, but not a changed byte inside a value."""
    return zlib.crc32(event) ^ (version & 0xFFFFFFFF)


def verified(version: int, expected: object, event: object) -> Entry | None:
    """None if the row is not as it was written."""
    if not isinstance(event, bytes) or checksum(version, event) != expected:
        return None
    try:
        return _decode(event)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        return None


def record(
    deployment: str, version: int, entry: Entry
) -> tuple[bytes, bytes, list[tuple[str, str | bytes | None]]]:
    """Key, value and headers: the same whether the node pushes the row or the centre pulls it."""
    # Two nodes may well both number their receipts from 1.
    event_id = (
        entry.id if _UUID.fullmatch(entry.id) else str(uuid.uuid5(_ID_SPACE, f"{entry.node}\n{entry.id}"))
    )
    headers: list[tuple[str, str | bytes | None]] = [
        ("ce_specversion", b"1.0"),
        ("ce_id", event_id),
        ("ce_type", entry.type),
        ("ce_time", f"{_second(entry.time // 10**6)}.{entry.time % 10**6:06}Z"),
        ("ce_subject", entry.subject),
        ("ce_operation", entry.op),
        ("ce_sequence", b"%d" % version),
        ("ce_source", f"/laneway/{deployment}"),
        ("content-type", b"application/json"),
        (NODE_HEADER, entry.node),
        ("laneway_spool_id", entry.id),
    ]
    optional = (
        ("ce_tenant", entry.tenant),
        ("ce_change", "delete" if entry.op == "delete" else None),
        ("traceparent", entry.traceparent),
        ("laneway_metadata", entry.metadata),
        ("laneway_correlation_id", entry.correlation_id),
        ("laneway_parent_id", entry.parent_id),
    )
    headers += [header for header in optional if header[1] is not None]
    return entry.link_key.encode(), bytes(entry.payload), headers
