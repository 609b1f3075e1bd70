"""Sinks, and what is needed to write one."""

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
)

__all__ = [
    "APPLIED",
    "NOT_ATTEMPTED",
    "STALE",
    "OptionError",
    "Outcome",
    "Reject",
    "Retry",
    "Sink",
    "SinkContext",
    "Unavailable",
]
