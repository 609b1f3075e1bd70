"""A payload as a BSON document, exactly or not at all, and a stored document as JSON values again."""

import base64
import math
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal

import bson
import msgspec
from bson import DBRef, Decimal128, Int64
from bson.raw_bson import RawBSONDocument

from ...schemas.events.event import exact_json
from ..base import Reject
from ..nesting import too_deep

MAX_DOCUMENT_BYTES = 16 * 2**20
MAX_DEPTH = 100

Kind = Literal["date", "date_truncated", "decimal", "double", "binary"]

_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_BELOW_MILLISECONDS = re.compile(r"[.,]\d{3}0*[1-9]")
_INEXACT = "a number of more than 34 digits, or out of Decimal128's range; send it as text"


class _Encoded(RawBSONDocument):
    __slots__ = ()

    def __bool__(self) -> bool:
        """The client asks this of every replacement, and its own class would decode itself to answer."""
        return True


def _decimal128(literal: str) -> Decimal128:
    """A JSON number that has a fraction or an exponent. The client's own way goes bit by bit."""
    whole, _, fraction = literal.partition(".")
    if len(literal) > 19 or not fraction.isdigit():
        return Decimal128(literal)
    # IEEE 754: the sign and the biased exponent are in the high half, and so few digits fit the low one.
    negative = whole[0] == "-"
    halves: Any = (negative << 63 | (6176 - len(fraction)) << 49, abs(int(whole + fraction)))
    return Decimal128(halves)


_with_decimals = msgspec.json.Decoder(float_hook=_decimal128).decode


def document(id: Any, payload: bytes, kinds: Mapping[str, Kind]) -> RawBSONDocument:
    """Raises `Reject`. Encoding here keeps one bad value from failing a whole call in the client."""
    deep = payload.count(b"{") + payload.count(b"[") > MAX_DEPTH
    try:
        return _encoded(id, (_carefully if deep else _with_decimals)(payload), kinds)
    except (ArithmeticError, ValueError):  # An integer past 64 bits, or a number that Decimal128 rounds.
        return _encoded(id, _carefully(payload), kinds)


def exact(value: Any, field: str, depth: int = 1) -> Any:
    """A JSON value with each number in a BSON type that holds all of it."""
    if isinstance(value, dict | list):
        if depth >= MAX_DEPTH:
            raise Reject(f"field '{field:.100}' is nested past {MAX_DEPTH} levels", code="too_deep")
        if isinstance(value, list):
            return [exact(item, field, depth + 1) for item in value]
        return {name: exact(item, field, depth + 1) for name, item in value.items()}
    if isinstance(value, Decimal) or (isinstance(value, int) and not -(2**63) <= value < 2**63):
        try:
            return Decimal128(Decimal(value))
        except ArithmeticError:
            raise Reject(f"field '{field:.100}' holds {_INEXACT}", code="inexact_number") from None
    return value


def plain(value: Any) -> Any:
    """What the client read, in the values of a payload."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, Decimal128 | float):
        number = Decimal(str(value))
        return number if number.is_finite() else str(number)  # NaN would differ from itself.
    if isinstance(value, Int64):
        return int(value)
    if isinstance(value, datetime):
        return value.replace(tzinfo=UTC).isoformat()
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    if isinstance(value, DBRef):  # Any object with $ref and $id.
        return plain(dict(value.as_doc()))
    return value if value is None or isinstance(value, str | int) else repr(value)


def _carefully(payload: bytes) -> dict[str, Any]:
    try:
        return {field: exact(value, field) for field, value in exact_json.decode(payload).items()}
    except (ArithmeticError, ValueError):
        raise Reject(f"the payload holds {_INEXACT}", code="inexact_number") from None
    except RecursionError:
        raise too_deep() from None


def _encoded(id: Any, fields: dict[str, Any], kinds: Mapping[str, Kind]) -> RawBSONDocument:
    if "_id" in fields and plain(fields["_id"]) != plain(id):
        raise Reject(
            "field '_id' differs from the _id that the key gives; rename it with the target's fields",
            code="reserved_field",
        )
    for path, kind in kinds.items():
        try:
            _convert(fields, path.split("."), _CONVERTERS[kind])
        except _Unfit as problem:
            raise Reject(f"field '{path}' cannot be a {kind}: {problem}", code="invalid_value") from None
    fields["_id"] = id
    raw = bson.encode(fields)
    if len(raw) > MAX_DOCUMENT_BYTES:
        raise Reject(
            f"the document has {len(raw)} bytes, over MongoDB's 16 MiB; leave out its large fields",
            code="too_large",
        )
    return _Encoded(raw)


class _Unfit(Exception):
    """Says what is wrong with a value, without quoting it."""


def _convert(value: Any, path: list[str], converter: Callable[[Any], Any]) -> Any:
    if isinstance(value, list):
        return [_convert(item, path, converter) for item in value]
    if not path:
        return None if value is None else converter(value)
    if isinstance(value, dict) and path[0] in value:
        value[path[0]] = _convert(value[path[0]], path[1:], converter)
    return value


def _date_truncated(value: Any) -> datetime:
    try:
        moment = datetime.fromisoformat(value)
        return moment.astimezone(UTC) if moment.tzinfo else moment
    except (TypeError, ValueError, OverflowError):
        raise _Unfit("it is not an ISO 8601 date or time in the years 1 to 9999") from None


def _date(value: Any) -> datetime:
    moment = _date_truncated(value)
    if _BELOW_MILLISECONDS.search(value):
        raise _Unfit('a BSON date ends at milliseconds; use "date_truncated" to drop the rest')
    return moment


def _decimal(value: Any) -> Decimal128:
    try:
        return Decimal128(str(value))
    except (ArithmeticError, ValueError):
        raise _Unfit("it is not a number of at most 34 digits") from None


def _double(value: Any) -> float:
    try:
        number = float(str(value))
    except ValueError:
        raise _Unfit("it is not a number") from None
    if not math.isfinite(number) and value not in _NOT_FINITE:
        raise _Unfit("it is out of range")
    return number


def _binary(value: Any) -> bytes:
    try:
        return bytes.fromhex(value[2:]) if value.startswith("\\x") else base64.b64decode(value, validate=True)
    except (AttributeError, ValueError):
        raise _Unfit("it is neither \\x and hexadecimal digits, nor base64") from None


_CONVERTERS: dict[Kind, Callable[[Any], Any]] = {
    "date": _date,
    "date_truncated": _date_truncated,
    "decimal": _decimal,
    "double": _double,
    "binary": _binary,
}
