"""From a JSON value to what Avro stores for one simple type. Each function raises `Mismatch`."""

import base64
import math
import uuid
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import MAX_PREC, Context, Decimal
from functools import partial
from typing import Any, TypeVar

from ..events.event import exact_encoder
from .schema import Node

Convert = Callable[[Any], Any]
Parsed = TypeVar("Parsed")
_EPOCH, _DAY_ZERO = datetime(1970, 1, 1, tzinfo=UTC), date(1970, 1, 1)
_UNITS = {"millis": timedelta(milliseconds=1), "micros": timedelta(microseconds=1)}
_LIMITS = {"int": 2**31, "long": 2**63, "float": 3.4028235e38, "double": math.inf}
_EXACT = Context(prec=MAX_PREC)
_KINDS = {str: "text", bool: "a boolean", dict: "an object", list: "a list", type(None): "null"}


class Mismatch(ValueError):
    """A payload breaks its schema. The message names the field, and never quotes its value."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.path = ""

    def __str__(self) -> str:
        return f"the field '{self.path.removeprefix('.'):.300}' {self.args[0]}"


def wrong(value: Any, wanted: str) -> Mismatch:
    return Mismatch(f"must be {wanted}, and is {_KINDS.get(type(value), 'a number')}")


def converter(node: Node) -> Convert:
    kind = node["type"]
    match kind, str(node.get("logicalType", "")).rsplit("-", 1):
        case "bytes" | "fixed", ["decimal"]:
            return partial(_decimal, node["precision"], node.get("scale", 0), node.get("size"))
        case "int", ["date"]:
            return _date
        case ("int", ["time", "millis" as unit]) | ("long", ["time", "micros" as unit]):
            return partial(_time, _UNITS[unit])
        case "long", ["timestamp" | "local-timestamp" as name, "millis" | "micros" as unit]:
            return partial(_timestamp, _UNITS[unit], name == "timestamp")
        case "string", ["uuid"]:
            return lambda value: str(_parsed(uuid.UUID, value, "a UUID"))
        case "string", _ if node.get("json") is True:
            return lambda value: exact_encoder.encode(value).decode()
        case "int" | "long", _:
            return partial(_integer, kind)
        case "float" | "double", _:
            return partial(_real, kind)
        case "bytes" | "fixed", _:
            return partial(_bytes, node.get("size"))
        case "enum", _:
            return partial(_symbol, frozenset(node["symbols"]))
    return partial(_same, {"null": type(None), "boolean": bool, "string": str}[kind])


def _same(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise wrong(value, _KINDS[kind])
    return value


def _symbol(symbols: frozenset[str], value: Any) -> Any:
    if type(value) is not str or value not in symbols:
        raise Mismatch(f"must be one of {', '.join(sorted(symbols)):.300}")
    return value


def _integer(kind: str, value: Any) -> int:
    if type(value) is not int and type(value) is not Decimal:
        raise wrong(value, "a whole number")
    if not -_LIMITS[kind] <= value < _LIMITS[kind]:
        raise Mismatch(f"is out of the range of an Avro {kind}")
    if (whole := int(value)) != value:
        raise Mismatch("must be a whole number, and has a fraction")
    return whole


def _real(kind: str, value: Any) -> float:
    if type(value) is not int and type(value) is not Decimal:
        if value in ("NaN", "Infinity", "-Infinity"):
            return float(value)
        raise wrong(value, "a number")
    number = float(Decimal(value))
    if abs(number) > _LIMITS[kind] or math.isinf(number):
        raise Mismatch(f"is out of the range of an Avro {kind}")
    return number


def _decimal(precision: int, scale: int, size: int | None, value: Any) -> bytes:
    if type(value) is not int and type(value) is not Decimal:
        raise wrong(value, "a number")
    number = Decimal(value)
    if number and number.adjusted() >= precision - scale:
        raise Mismatch(f"has more than {precision - scale} digits before the point")
    scaled = number.scaleb(scale, _EXACT)
    if (whole := int(scaled)) != scaled or (number and not whole):
        raise Mismatch(f"has more than {scale} digits after the point, and would be rounded")
    return whole.to_bytes(size or whole.bit_length() // 8 + 1, signed=True)


def _parsed(parse: Callable[[str], Parsed], value: Any, wanted: str) -> Parsed:
    if type(value) is not str:
        raise wrong(value, wanted)
    try:
        return parse(value)
    except ValueError:
        raise Mismatch(f"must be {wanted}, and is other text") from None


def _bytes(size: int | None, value: Any) -> bytes:
    """Capture writes hex, and `publish` base64."""

    def parse(text: str) -> bytes:
        return bytes.fromhex(text[2:]) if text.startswith("\\x") else base64.b64decode(text, validate=True)

    raw = _parsed(parse, value, "bytes, in base64 or as \\x and hex")
    if size is not None and len(raw) != size:
        raise Mismatch(f"must have {size} bytes, and has {len(raw)}")
    return raw


def _date(value: Any) -> int:
    return (_parsed(date.fromisoformat, value, "an ISO 8601 date of the years 1 to 9999") - _DAY_ZERO).days


def _time(unit: timedelta, value: Any) -> int:
    clock = _parsed(time.fromisoformat, value, "an ISO 8601 time of day, before 24:00")
    if clock.tzinfo:
        raise Mismatch("must be a time of day without a zone")
    return (datetime.combine(_DAY_ZERO, clock, UTC) - _EPOCH) // unit


def _timestamp(unit: timedelta, zoned: bool, value: Any) -> int:
    moment = _parsed(datetime.fromisoformat, value, "an ISO 8601 time of the years 1 to 9999")
    if zoned != bool(moment.tzinfo):
        raise Mismatch(f"must be a time {'with' if zoned else 'without'} a zone")
    return ((moment if zoned else moment.replace(tzinfo=UTC)) - _EPOCH) // unit
