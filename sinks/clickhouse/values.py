"""Payload values as a ClickHouse column takes them.

The engine wraps an integer, cuts a decimal and clamps a date without a word, so each value is judged here.
A converter returns what to send as JSON, or raises ValueError with a reason that does not quote the value.
"""

import ipaddress
import math
import re
import uuid
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Context, Decimal
from functools import partial
from typing import Any

from ...schemas.events.event import exact_encoder

Converter = Callable[[Any], Any]

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,6})?", re.ASCII)
INTEGER = re.compile(r"U?Int\d+")
_FRACTION = re.compile(r":\d\d[.,](\d+)")
_NOT_FINITE = {"NaN": "nan", "Infinity": "inf", "-Infinity": "-inf"}
_UUID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}")
_MAX_DIGITS = 78  # Of a UInt256. Past it, a number such as 1e999999 is refused before it is expanded.
_WIDE = Context(prec=_MAX_DIGITS + 1)
_FLOAT32_RANGE = (1e-45, 3.4028235e38)


class UnsupportedType(Exception):
    """A column that cannot be filled exactly."""


def converter(declared: str) -> Converter:
    """For a type as `system.columns` spells it."""
    name, _, inner = declared.removesuffix(")").partition("(")
    if name == "LowCardinality":
        return converter(inner)
    if name == "Nullable":
        convert = converter(inner)
        return lambda value: None if value is None else convert(value)
    if name == "Array":
        return partial(_array, converter(inner))
    if name == "Map" and (found := re.fullmatch(r"(?:String|LowCardinality\(String\)), (.*)", inner)):
        return partial(_map, converter(found[1]))
    if INTEGER.fullmatch(name):
        return _integer(*integer_bounds(name))
    if name == "Decimal":
        return _decimal(*map(int, inner.split(",")))
    if name in ("Enum8", "Enum16"):
        labels = re.findall(r"'((?:[^'\\]|\\.)*)' =", inner)
        return partial(_label, {re.sub(r"\\(.)", r"\1", label) for label in labels})
    if name == "FixedString":
        return partial(_fixed, int(inner))
    if name == "DateTime64":
        digits = int(inner.partition(",")[0])
        return _moment(digits, "1900-01-01", "2262-04-11" if digits == 9 else "2300-01-01")
    return _PLAIN.get(name, _unsupported)


def integer_bounds(name: str) -> tuple[int, int]:
    """The lowest value of an integer type, and the first past its highest."""
    size = 1 << int(name.partition("Int")[2])
    return (0, size) if name.startswith("U") else (-size // 2, size // 2)


def _unsupported(value: Any) -> Any:
    raise UnsupportedType


def _expected(what: str, value: Any) -> ValueError:
    return ValueError("it is null, and the column is not Nullable" if value is None else f"it is not {what}")


def _number(value: Any) -> Decimal:
    if isinstance(value, int | Decimal) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        return Decimal(value)
    raise _expected("a finite number", value)


def _integer(lowest: int, end: int) -> Converter:
    whole = _decimal(_MAX_DIGITS, 0)

    def convert(value: Any) -> Any:
        if type(value) is not int:
            value = int(whole(value))
        if not lowest <= value < end:
            raise ValueError("it is out of range")
        return value

    return convert


def _decimal(precision: int, scale: int) -> Converter:
    step, whole_digits = Decimal(f"1e-{scale}"), precision - scale

    def convert(value: Any) -> Decimal:
        number = value if type(value) is Decimal else _number(value)
        if number and number.adjusted() >= whole_digits:
            raise ValueError("it is out of range")
        scaled = _WIDE.quantize(number, step)
        if scaled != number:
            raise ValueError("it would be rounded")
        return scaled

    return convert


def _float(smallest: float, largest: float, value: Any) -> float | str:
    if isinstance(value, str) and value in _NOT_FINITE:
        return _NOT_FINITE[value]
    number = _number(value)
    nearest = float(number)
    if number and not (smallest <= abs(nearest) <= largest):
        raise ValueError("it is out of range")
    return nearest


def _text(value: Any) -> str:
    if type(value) is str:
        return value
    if value is None:
        raise _expected("text", value)
    return exact_encoder.encode(value).decode()


def _fixed(size: int, value: Any) -> str:
    text = _text(value)
    if len(text.encode()) != size:
        raise ValueError(f"it is not {size} bytes long")
    return text


def _label(labels: set[str], value: Any) -> str:
    if not isinstance(value, str) or value not in labels:
        raise _expected("one of the labels", value)
    return value


def _bool(value: Any) -> bool:
    if not isinstance(value, bool):
        raise _expected("true or false", value)
    return value


def _parsed(parse: Callable[[str], object], what: str, value: Any) -> str:
    try:
        if isinstance(value, str):
            return str(parse(value))
    except (ValueError, OverflowError):
        pass
    raise _expected(what, value)


def _uuid(value: Any) -> str:
    return value if type(value) is str and _UUID.fullmatch(value) else _parsed(uuid.UUID, "a UUID", value)


def _day(first: str, last: str, value: Any) -> str:
    day = _parsed(date.fromisoformat, "a date", value)
    if not first <= day <= last:
        raise ValueError("it is out of range")
    return day


def _in_utc(text: str) -> str:
    moment = datetime.fromisoformat(text)
    return (moment.astimezone(UTC) if moment.tzinfo else moment).isoformat()[:19]


def _moment(digits: int, first: str, end: str) -> Converter:
    """Sent as text with its zone: what a bare number means depends on the server's version."""
    fraction = rf"(\.\d{{1,{digits}}})?" if digits else ""
    # As a captured row has it, in a century that every type holds. It needs no conversion.
    usual = re.compile(rf"20\d\d-\d\d-\d\dT(?!24)\d\d:\d\d:\d\d{fraction}(Z|\+00:00)", re.ASCII).fullmatch

    def convert(value: Any) -> str:
        try:
            if type(value) is str and usual(value) and datetime.fromisoformat(value):
                return value
        except ValueError:
            pass
        return _any_moment(digits, first, end, value)

    return convert


def _any_moment(digits: int, first: str, end: str, value: Any) -> str:
    second = _parsed(_in_utc, "a time in ISO 8601", value)
    if not first <= second < end:
        raise ValueError("it is out of range")
    found = _FRACTION.search(value)  # From the text, since a datetime keeps only six digits.
    fraction = found[1].rstrip("0") if found else ""
    if len(fraction) > digits:
        raise ValueError(f"it would be rounded; use DateTime64({6 if len(fraction) <= 6 else 9})")
    return f"{second}.{fraction}Z" if fraction else f"{second}Z"


def _array(convert: Converter, value: Any) -> list[Any]:
    if value is not None and not isinstance(value, list):  # An Array cannot be Nullable.
        raise _expected("an array", value)
    return [convert(item) for item in value or ()]


def _map(convert: Converter, value: Any) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise _expected("an object", value)
    return {name: convert(item) for name, item in (value or {}).items()}


_PLAIN: dict[str, Converter] = {
    "String": _text,
    "Bool": _bool,
    "Float32": partial(_float, *_FLOAT32_RANGE),
    "Float64": partial(_float, math.ulp(0), math.nextafter(math.inf, 0)),
    "Date": partial(_day, "1970-01-01", "2149-06-06"),
    "Date32": partial(_day, "1900-01-01", "2299-12-31"),
    "DateTime": _moment(0, "1970-01-01", "2106-02-07T06:28:16"),
    "UUID": _uuid,
    "IPv4": partial(_parsed, ipaddress.IPv4Address, "an IPv4 address"),
    "IPv6": partial(_parsed, ipaddress.IPv6Address, "an IPv6 address"),
}
