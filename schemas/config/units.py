"""Durations and sizes as people write them, for configuration models."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, Field

MAX_SECONDS = 100 * 365 * 86400.0
_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_AMOUNT = re.compile(r"\s*([0-9]{1,15}(?:\.[0-9]{1,9})?)(?![0-9.])\s*([a-z]*)")


def _total(text: str, units: Mapping[str, float]) -> float | None:
    total, position, text = 0.0, 0, text.strip().lower()
    while (amount := _AMOUNT.match(text, position)) and amount[2] in units:
        total += float(amount[1]) * units[amount[2]]
        position = amount.end()
        if position == len(text):
            return total
        if units is _BYTES:
            break
    return None


def parse_duration(value: object) -> float:
    """Seconds. A bare number is refused, since seconds and milliseconds are equally good guesses."""
    seconds = _total(value, _SECONDS) if isinstance(value, str) else None
    if seconds is None or not 0 < seconds <= MAX_SECONDS:
        raise ValueError('write a positive duration with its unit, such as "200ms", "30s", "1h30m" or "7d"')
    return seconds


def parse_size(value: object) -> int:
    size = _total(str(value), _BYTES) if isinstance(value, str | int) else None
    # A byte has no fractions, so the point in "1.000" may well separate thousands.
    if size is None or size < 1 or re.search(r"\.[0-9]+\s*b?\s*$", str(value).lower()):
        raise ValueError('write a positive number of bytes, or a size such as "512kB" or "4MiB"')
    return round(size)


def _no_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("write a whole number")
    return value


Duration = Annotated[float, BeforeValidator(parse_duration)]
Size = Annotated[int, BeforeValidator(parse_size)]
Count = Annotated[int, Field(ge=1, lt=2**31), BeforeValidator(_no_boolean)]


def age(seconds: float | None) -> str:
    """For a glance: in the largest unit of which it has two."""
    if seconds is None:
        return "-"
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds:.0f}s"
