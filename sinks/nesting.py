"""Parsing JSON that may be nested deeper than Python's stack allows."""

import re
from itertools import accumulate
from typing import Any

from ..schemas.events.event import Event, exact_json
from .base import Reject

#: The parser itself gives up near 1,000 levels, at a point that depends on who calls it.
MAX_DEPTH = 800
#: Stands for a stored record that cannot be parsed. It is there, and equal to nothing that is expected.
TOO_DEEP = {"(nested too deep to read)": True}

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_STEPS = {**dict.fromkeys(b"[{", 1), **dict.fromkeys(b"]}", -1)}
_OTHERS = bytes(byte for byte in range(256) if byte not in _STEPS)


def data_of(event: Event) -> dict[str, Any]:
    """Like `event.data`. Raises `Reject`."""
    if event.payload.count(b"[") + event.payload.count(b"{") > MAX_DEPTH:
        brackets = _STRING.sub(b"", event.payload).translate(None, _OTHERS)
        if max(accumulate(map(_STEPS.__getitem__, brackets)), default=0) > MAX_DEPTH:
            raise too_deep()
    return event.data


def readable_data(event: Event, code: str = "undecodable") -> dict[str, Any]:
    """Like `event.data`, however deep the parser gets. Raises `Reject`."""
    try:
        return event.data
    except (ValueError, ArithmeticError, RecursionError):
        raise Reject("the payload cannot be read as JSON", code=code) from None


def stored_data(text: str | bytes) -> Any:
    try:
        return exact_json.decode(text)
    except RecursionError:
        return dict(TOO_DEEP)


def too_deep() -> Reject:
    return Reject("the payload is nested too deep; flatten that value, or send it as text", code="too_deep")
