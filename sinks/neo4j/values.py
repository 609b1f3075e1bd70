"""From JSON to Neo4j's properties, which hold 64-bit numbers, text, and lists of one of those."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from ...schemas.events.event import Event, exact_encoder
from ..base import Reject
from ..nesting import readable_data

_INTEGERS = range(-(2**63), 2**63)
_BELOW_MICROSECONDS = re.compile(r"[.,]\d{6}0*[1-9]")


def properties(event: Event, convert: Mapping[str, str]) -> dict[str, Any]:
    data = readable_data(event, "invalid_value")
    if "" in data:
        raise Reject("a field has an empty name, which Neo4j refuses; rename it", code="invalid_value")
    found = {}
    for field, value in data.items():
        kind = type(value)
        if value is None:
            continue
        if field in convert:
            value = _converted(field, value, convert[field])
        elif kind is list:
            value = _list(value)
        elif kind is dict:
            value = _text(value)
        elif (kind is Decimal or kind is int) and (value := number(value)) is None:
            raise Reject(
                f"field '{field}' holds a number that Neo4j's 64 bits would round; store it as text, with "
                f'convert = {{ "{field}" = "text" }}',
                code="inexact_number",
            )
        found[field] = value
    return found


def number(value: int | Decimal) -> int | float | None:
    """The number as Neo4j holds it, or None unless it reads back the same."""
    if isinstance(value, int):
        return value if value in _INTEGERS else None
    near = float(value)
    return near if Decimal(repr(near)) == value else None


def key_value(field: str, value: object) -> str | int | float:
    """One spelling for the values that Cypher holds equal, such as 7 and 7.0."""
    if isinstance(value, str | bool):
        return value
    if isinstance(value, Decimal) and value.adjusted() < 19 and value == int(value):
        value = int(value)
    found = number(value) if isinstance(value, int | Decimal) else None
    if found is None:
        raise Reject(
            f"field '{field}' is a node's key, so it must be text, a boolean or a number that fits 64 bits",
            code="invalid_key",
        )
    return found


def _list(values: list[Any]) -> list[Any] | str:
    kinds = set(map(type, values))
    if kinds <= {str} or kinds == {bool}:
        return values
    if kinds <= {int, Decimal}:
        numbers = [number(Decimal(value) if Decimal in kinds else value) for value in values]
        if None not in numbers:
            return numbers
    return _text(values)


def _text(value: object) -> str:
    return value if isinstance(value, str) else exact_encoder.encode(value).decode()


def _converted(field: str, value: Any, kind: str) -> str | date:
    if kind == "text":
        return _text(value)
    try:
        if kind == "date":
            return date.fromisoformat(value)
        if _BELOW_MICROSECONDS.search(value):
            raise ValueError
        moment = datetime.fromisoformat(value)
        return moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, TypeError, OverflowError):
        raise Reject(
            f"field '{field}' is not an ISO 8601 {kind} of the years 1 to 9999, in microseconds at most; "
            "correct the record, or take the field out of convert",
            code="invalid_value",
        ) from None
