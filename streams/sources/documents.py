"""From MongoDB's extended JSON, in any of its modes, to JSON that is written as a captured row is."""

import base64
import json
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from ...schemas.events.event import exact_encoder
from .encodings import instant
from .records import Unusable

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UUID_SUBTYPE = 4


def document(text: str, what: str) -> dict[str, Any]:
    if not isinstance(found := _parse(text, what), dict):
        raise Unusable(f"{what} is a string, and holds no MongoDB document")
    return found | {"_id": _scalar(found["_id"])} if "_id" in found else found


def document_id(text: str) -> Any:
    return _scalar(_parse(text, "the id in its key"))


def _scalar(id: Any) -> Any:
    """A key field cannot be an object. The order of its fields matters to MongoDB, and is kept."""
    return exact_encoder.encode(id).decode() if isinstance(id, dict) else id


def _parse(text: str, what: str) -> Any:
    """The strict mode writes NaN and Infinity bare, which only Python's own parser takes."""
    try:
        return json.loads(text, parse_float=Decimal, parse_constant=str, object_hook=_value)
    except (ValueError, TypeError, ArithmeticError) as error:
        where = f" ({error})" if isinstance(error, json.JSONDecodeError) else ""
        raise Unusable(f"{what} is not MongoDB's extended JSON{where}") from None


def _value(found: dict[str, Any]) -> Any:
    """Inner objects come first. A type that JSON has no likeness of stays as it is written."""
    if not 0 < len(found) <= 2:
        return found
    match found:
        case {"$binary": str(data), "$type": str(subtype)}:
            return _binary(data, subtype)
        case _ if len(found) > 1:
            return found
        case {"$binary": {"base64": str(data), "subType": str(subtype)}}:
            return _binary(data, subtype)
        case {"$oid": str(text)} | {"$symbol": str(text)} | {"$uuid": str(text)}:
            return text
        case {"$numberInt": str(text)} | {"$numberLong": str(text)}:
            return int(text)
        case {"$numberDouble": str(text)} | {"$numberDecimal": str(text)}:
            return number if (number := Decimal(text)).is_finite() else str(number)
        case {"$date": int(milliseconds)}:
            return instant(milliseconds)
        case {"$date": str(text)}:
            return instant((datetime.fromisoformat(text) - _EPOCH) // timedelta(milliseconds=1))
        case {"$undefined": True}:
            return None
    return found


def _binary(data: str, subtype: str) -> str:
    raw = base64.b64decode(data, validate=True)
    return str(uuid.UUID(bytes=raw)) if int(subtype, 16) == _UUID_SUBTYPE else f"\\x{raw.hex()}"
