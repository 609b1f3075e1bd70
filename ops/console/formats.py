"""Filters for the templates. Each returns plain text, which the template then escapes."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from ...runtime.errors import printable
from ...schemas.config.units import age
from ...schemas.events.wire import subject_of

PAYLOAD_BYTES = 50_000


def _count(value: float | None) -> str:
    return "?" if value is None else f"{value:,.0f}"


def _moment(value: datetime | str | None) -> str:
    value = datetime.fromisoformat(value) if isinstance(value, str) else value
    return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if value else "-"


def _text(value: str | bytes | None, limit: int = 1000) -> str:
    """Other people's text: what would reorder or hide its neighbours is shown as an escape."""
    text = value[: limit * 4 + 4].decode(errors="backslashreplace") if isinstance(value, bytes) else value
    return "-" if text is None else printable(text[:limit]) + "\N{HORIZONTAL ELLIPSIS}" * (len(text) > limit)


def _payload(value: bytes | None) -> str:
    """Numbers stay as they were written."""
    if not value:
        return "(none)"
    try:
        shown = msgspec.json.format(value, indent=2) if len(value) <= PAYLOAD_BYTES else value
    except (ValueError, RecursionError, msgspec.MsgspecError):
        shown = value
    lines = shown[:PAYLOAD_BYTES].decode(errors="backslashreplace").split("\n")
    rest = ["... `laneway dlq show --json` prints all of it."] * (len(shown) > PAYLOAD_BYTES)
    return "\n".join([*map(printable, lines), *rest])


FILTERS: dict[str, Callable[..., Any]] = {
    "age": age,
    "number": _count,
    "moment": _moment,
    "text": _text,
    "payload": _payload,
    "compact": lambda value: _text(json.dumps(value, ensure_ascii=False, default=str), 300),
    "subject": subject_of,
    "words": lambda value: str(value).replace("_", " "),
}
