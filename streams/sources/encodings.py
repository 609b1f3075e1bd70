"""From Debezium's encodings to the JSON that a captured row has, so that sinks cannot tell the two apart."""

import base64
import re
from collections.abc import Callable, Mapping
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from ...schemas.events.event import exact_json

#: Raises ValueError, TypeError, KeyError or ArithmeticError for a value that is not in that encoding.
Convert = Callable[[Any], Any]
MAX_SCALE, MAX_DECIMAL_BYTES = 131_072, 65_536  # Above what Postgres holds.
_DAY = 86_400 * 10**9
_LONGEST_TIME = 839 * 3600 * 10**9  # MySQL's TIME is a duration too, of either sign.
_CYCLE_DAYS = 146_097  # The calendar repeats every 400 years.
_EPOCH = date(1970, 1, 1).toordinal()
#: What Debezium's releases write for infinity. None of it is a time that Postgres can hold.
_ENDLESS_TIMES = {9223372036825200000: "infinity", -9223372036832400000: "-infinity"}
_ENDLESS_TIMES |= {2**63 - 1: "infinity", -(2**63): "-infinity"}
_ENDLESS_DAYS = {-2147472692: "infinity", 2146033979: "infinity", -2147472691: "-infinity"}
_ZONED = re.compile(r"(?:([+-]?\d{4,})(-\d\d-\d\dT))?(\d\d:\d\d)(:\d\d)?(?:\.(\d+))?(Z|[+-][\d:]+)")
_CONNECT, _TIME, _DATA = "org.apache.kafka.connect.data.", "io.debezium.time.", "io.debezium.data."
_NAMED = {
    f"{_CONNECT}Date": "date",
    f"{_CONNECT}Time": "time_ms",
    f"{_CONNECT}Timestamp": "timestamp_ms",
    f"{_TIME}Date": "date",
    f"{_TIME}Time": "time_ms",
    f"{_TIME}MicroTime": "time_us",
    f"{_TIME}NanoTime": "time_ns",
    f"{_TIME}Timestamp": "timestamp_ms",
    f"{_TIME}MicroTimestamp": "timestamp_us",
    f"{_TIME}NanoTimestamp": "timestamp_ns",
    f"{_TIME}ZonedTimestamp": "timestamptz",
    f"{_TIME}ZonedTime": "timetz",
    f"{_TIME}MicroDuration": "interval_us",
    f"{_TIME}Year": "plain",
    f"{_DATA}Json": "json",
    f"{_DATA}VariableScaleDecimal": "decimal",
    f"{_DATA}geometry.Point": "point",
}


def plain(value: Any) -> Any:
    return value


def declared(encoding: str) -> Convert:
    """For one of `schemas.config.sources.ENCODINGS`."""
    if encoding.endswith("[]"):
        return partial(_array, declared(encoding[:-2]))
    name, _, number = encoding.removesuffix(")").partition("(")
    if number:
        return partial(decimal if name == "decimal" else _bits, int(number))
    return _SIMPLE[name]


def described(schema: Mapping[str, Any]) -> Convert:
    """For a field of a Kafka Connect schema."""
    kind, name, parameters = schema["type"], schema.get("name") or "", schema.get("parameters") or {}
    if name in _NAMED:
        return _SIMPLE[_NAMED[name]]
    if name == f"{_CONNECT}Decimal":
        return partial(decimal, int(parameters["scale"]))
    if name == f"{_DATA}Bits":
        return partial(_bits, int(parameters["length"]))
    if kind == "array":
        return partial(_array, described(schema["items"]))
    if name and kind != "string" and not name.startswith(f"{_DATA}geometry."):
        return partial(_unknown, name)
    if kind == "struct":
        return partial(_struct, {field["field"]: described(field) for field in schema["fields"]})
    return _bytes if kind == "bytes" else plain


def decimal(scale: int, value: Any) -> Any:
    if type(value) in (int, Decimal):  # decimal.format = NUMERIC
        return value
    raw = base64.b64decode(value, validate=True)
    if not 0 < len(raw) <= MAX_DECIMAL_BYTES or abs(scale) > MAX_SCALE:
        raise ValueError("no decimal has that size")
    sign, digits, _ = Decimal(int.from_bytes(raw, signed=True)).as_tuple()
    return msgspec.Raw(format(Decimal((sign, digits, -scale)), "f"))  # Arithmetic would round to 28 digits.


def _variable_decimal(value: Any) -> Any:
    return decimal(_whole(value["scale"]), value["value"])


def _unknown(name: str, value: Any) -> Any:
    raise ValueError(f"this release does not know {name:.100}")


def _array(convert: Convert, value: Any) -> list[Any]:
    if type(value) is not list:
        raise ValueError("it is not an array")
    return [None if each is None else convert(each) for each in value]


def _struct(fields: Mapping[str, Convert], value: Any) -> dict[str, Any]:
    return {name: None if value[name] is None else convert(value[name]) for name, convert in fields.items()}


def _bytes(value: Any) -> str:
    return f"\\x{base64.b64decode(value, validate=True).hex()}"


def _bits(length: int, value: Any) -> str:
    if type(value) is bool:
        return str(int(value))
    number = int.from_bytes(base64.b64decode(value, validate=True), "little")
    return format(number, "b").zfill(length if length < 2**24 else 0)  # The largest stands for "any".


def _json(value: Any) -> msgspec.Raw:
    exact_json.decode(value)
    return msgspec.Raw(value)


def _point(value: Any) -> str:
    return f"({Decimal(value['x']).normalize():f},{Decimal(value['y']).normalize():f})"


def _whole(value: Any) -> int:
    if type(value) is not int or not -(2**63) <= value < 2**63:
        raise ValueError("it is not a whole number of 64 bits")
    return value


def _fraction(nanoseconds: int) -> str:
    return f".{nanoseconds:09}".rstrip("0") if nanoseconds else ""


def _clock(nanoseconds: int) -> str:
    seconds, rest = divmod(nanoseconds, 10**9)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{_fraction(rest)}"


def _in_era(year: int, rest: str) -> str:
    return f"{year:04}{rest}" if year > 0 else f"{1 - year:04}{rest} BC"


def _calendar(days: int, time: str = "") -> str:
    """Python's dates end at the years 1 and 9999. Postgres's do not."""
    cycles, days = divmod(days, _CYCLE_DAYS)
    day = date.fromordinal(_EPOCH + days)
    return _in_era(day.year + 400 * cycles, f"-{day.month:02}-{day.day:02}{time}")


def _date(value: Any) -> str:
    return _ENDLESS_DAYS.get(_whole(value)) or _calendar(value)


def _time(unit: int, value: Any) -> str:
    if abs(_whole(value)) * unit >= _LONGEST_TIME:
        raise ValueError("no time is that long")
    return ("-" if value < 0 else "") + _clock(abs(value) * unit)


def instant(milliseconds: int) -> str:
    days, rest = divmod(_whole(milliseconds) * 10**6, _DAY)
    return _calendar(days, f"T{_clock(rest)}+00:00")


def _timestamp(unit: int, value: Any) -> str:
    days, rest = divmod(_whole(value) * unit, _DAY)
    return _ENDLESS_TIMES.get(value) or _calendar(days, f"T{_clock(rest)}")


def _zoned(value: Any) -> str:
    if value in ("infinity", "-infinity"):
        return str(value)
    if (found := _ZONED.fullmatch(value)) is None:
        raise ValueError("it is no time with a zone")
    year, day, minutes, seconds, digits, zone = found.groups("")
    time = f"{minutes}{seconds or ':00'}{f'.{digits}'.rstrip('0').rstrip('.')}"
    if not year:
        return time + zone.replace("Z", "+00")
    return _in_era(int(year), day + time + zone.replace("Z", "+00:00"))


def _interval(value: Any) -> str:
    seconds, rest = divmod(abs(_whole(value)) * 1000, 10**9)
    parts = ((seconds // 3600, "H"), (seconds // 60 % 60, "M"), (f"{seconds % 60}{_fraction(rest)}", "S"))
    sign = "-" if value < 0 else ""
    return "PT" + ("".join(f"{sign}{count}{unit}" for count, unit in parts if str(count) != "0") or "0S")


_UNITS = {"ms": 10**6, "us": 1000, "ns": 1}
_SIMPLE: dict[str, Convert] = {
    "plain": plain,
    "json": _json,
    "bytes": _bytes,
    "decimal": _variable_decimal,
    "date": _date,
    "interval_us": _interval,
    "point": _point,
    "timetz": _zoned,
    "timestamptz": _zoned,
    **{f"time_{name}": partial(_time, unit) for name, unit in _UNITS.items()},
    **{f"timestamp_{name}": partial(_timestamp, unit) for name, unit in _UNITS.items()},
}
