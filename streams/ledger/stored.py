"""An event as the ledger stores it: its original bytes, and digests to find it by."""

from hashlib import blake2b
from typing import Any

import msgspec

from ...schemas.events.event import Event, Unreadable, pack_headers
from ...schemas.events.wire import record_parts

MAX_LINK_KEY_CHARS = 2000


def link_key_text(lane: bytes) -> str:
    """A link key as it is shown and selected. A foreign producer's can be any bytes."""
    return lane.decode(errors="backslashreplace").replace("\0", "\\x00")[:MAX_LINK_KEY_CHARS]


def _digest(*parts: bytes) -> str:
    return blake2b(msgspec.msgpack.encode(parts), digest_size=16).hexdigest()


def lane_digest(lane: bytes) -> str:
    return _digest(lane)


def record_digest(record: str) -> str:
    return _digest(record.encode())


def row(event: Event) -> dict[str, Any]:
    """The columns of `held`, ready for JSON."""
    record = event.record.encode()
    # A relay that repeats an event repeats its id. Without one, only the same offset is the same event.
    headers = event.headers
    origin = dict(headers).get("ce_id") or b"%d" % event.offset
    null_value = isinstance(event, Unreadable) and event.null_value
    key, value, headers = event.original or (event.lane, None if null_value else event.payload, headers)
    if event.original:  # Whatever the source's settings make of it.
        identity = _digest(
            key, b"%d %d" % (event.partition, event.offset), headers[-1][1] or b"", value or b""
        )
    else:
        identity = _digest(event.lane, record, b"%d" % event.version, origin, event.payload)
    return {
        "partition": event.partition,
        "lane": lane_digest(event.lane),
        "event": identity,
        "record": _digest(record) if record else None,
        "type": event.type or None,
        "tenant": event.tenant,
        "subject": record_parts(event.record)[2] if record else None,
        "version": event.version or None,
        "kafka_offset": event.offset,
        "key": key,
        "value": value,
        "headers": pack_headers(headers),
    }
