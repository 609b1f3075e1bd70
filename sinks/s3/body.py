"""An object's body: the payload's bytes, with the fence put in as the first field.

An ETag is a hash of the body. With the version anywhere else, a record that returned to an earlier state
would have its earlier ETag again, and a writer that had slept since then would pass the condition.
"""

import json
from typing import Any, NamedTuple

import msgspec

from ...schemas.events.event import exact_encoder, exact_json
from ..absent import raw_members
from ..base import Reject
from ..fence import NO_FENCE, Fence, load_fence
from ..nesting import too_deep

FIELD = "_laneway"
_START = b'{"_laneway":'
_first_value = json.JSONDecoder().raw_decode
_UNREADABLE = (ValueError, ArithmeticError, RecursionError, msgspec.MsgspecError)


class Body(NamedTuple):
    fence: Fence
    """`NO_FENCE` in an object that Laneway did not write."""
    payload: bytes | None
    """None if it is not a JSON object."""


def pack(fence: Fence, payload: bytes) -> bytes:
    rest = payload.strip()[1:]
    return _START + exact_encoder.encode(fence) + (b"}" if rest.lstrip() == b"}" else b"," + rest)


def refusal(payload: bytes) -> Reject | None:
    try:
        reserved = (b'"_laneway"' in payload or b"\\u00" in payload) and FIELD in raw_members(payload)
    except RecursionError:
        return too_deep()
    if reserved:
        return Reject(
            f"field '{FIELD}' is where the object keeps its fence; rename it with the target's fields",
            code="reserved_field",
        )
    return None


def leading_fence(start: bytes, place: str) -> Fence | None:
    """The fence, if all of it is at the front of these first bytes of an object."""
    if not start.startswith(_START):
        return None
    try:
        stored, _ = _first_value(start[len(_START) :].decode(errors="replace"))
    except _UNREADABLE:
        return None
    return load_fence(stored, place, Fence)


def unpack(body: bytes, place: str) -> Body:
    """Also reads an object that another program has reformatted."""
    try:
        fields = raw_members(body)
        stored = exact_json.decode(fields.pop(FIELD, b"null"))
    except _UNREADABLE:
        return Body(leading_fence(body, place) or NO_FENCE, None)
    return Body(
        NO_FENCE if stored is None else load_fence(stored, place, Fence), exact_encoder.encode(fields)
    )


def state(body: Body) -> dict[str, Any] | None:
    """What a reader sees. An object that is not JSON is there, and equal to no record."""
    if body.fence.owner and body.fence.deleted:
        return None
    try:
        parsed: dict[str, Any] = exact_json.decode(body.payload or b"")
    except _UNREADABLE:
        return {FIELD: "unreadable"}
    return parsed
