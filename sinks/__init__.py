"""Sinks, and what is needed to write one."""

from ..schemas.events.event import Event
from .base import (
    APPLIED,
    NOT_ATTEMPTED,
    STALE,
    Blocked,
    OptionError,
    Outcome,
    Reject,
    Retry,
    Sink,
    SinkContext,
    Unavailable,
    Uncertain,
)
from .effect import Intent, Reply, Result, Throttled
from .reading import Columns, Readable, StoredKey

__all__ = [
    "APPLIED",
    "NOT_ATTEMPTED",
    "STALE",
    "Blocked",
    "Columns",
    "Event",
    "Intent",
    "OptionError",
    "Outcome",
    "Readable",
    "Reject",
    "Reply",
    "Result",
    "Retry",
    "Sink",
    "SinkContext",
    "StoredKey",
    "Throttled",
    "Unavailable",
    "Uncertain",
]
