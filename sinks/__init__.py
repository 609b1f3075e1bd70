"""Sinks, and what is needed to write one."""

from ..schemas.event import Event
from .base import (
    APPLIED,
    NOT_ATTEMPTED,
    STALE,
    OptionError,
    Outcome,
    Reject,
    Retry,
    Sink,
    SinkContext,
    Unavailable,
    Uncertain,
)
from .reading import Readable, StoredKey

__all__ = [
    "APPLIED",
    "NOT_ATTEMPTED",
    "STALE",
    "Event",
    "OptionError",
    "Outcome",
    "Readable",
    "Reject",
    "Retry",
    "Sink",
    "SinkContext",
    "StoredKey",
    "Unavailable",
    "Uncertain",
]
