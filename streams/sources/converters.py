"""What Kafka Connect's converters write, brought to one form: that of the JSON converter, and its schema."""

import base64
import math
import struct
from collections.abc import Callable, Collection
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import msgspec

from .formats import Found, names_schema, parse, raw_fields
from .records import Unusable

if TYPE_CHECKING:
    from ...schemas.avro.decoder import AvroDecoder
    from ...schemas.avro.schema import AvroSchema, Node

MAX_CACHED_SCHEMAS = 32
#: An envelope holds a row, which holds an array, which holds a decimal's two fields.
MAX_DEPTH = 8
_CONNECT, _TIME = "org.apache.kafka.connect.data.", "io.debezium.time."
#: For a writer that is not Kafka Connect, and so gives no `connect.name`.
_LOGICAL = {
    "decimal": f"{_CONNECT}Decimal",
    "date": f"{_TIME}Date",
    "time-millis": f"{_TIME}Time",
    "time-micros": f"{_TIME}MicroTime",
    **{
        f"{local}timestamp-{unit}": f"{_TIME}{prefix}Timestamp"
        for local in ("", "local-")
        for unit, prefix in (("millis", ""), ("micros", "Micro"), ("nanos", "Nano"))
    },
}


def is_avro(raw: bytes, headers: Found, side: str) -> bool:
    """No JSON begins as Avro's framings do. A tool that turns Avro into JSON may leave its headers on."""
    if raw.startswith((b"\0", b"\xc3\x01")):
        return True
    if not names_schema(headers, side):
        return False
    try:
        raw_fields(raw)
    except ValueError:
        return True
    return False


def without_schema(raw: bytes, headers: Found) -> bytes:
    """The bytes of a key's data alone. Raises ValueError for what is neither Avro nor a JSON object."""
    if is_avro(raw, headers, "key"):
        return raw if names_schema(headers, "key") else raw[10 if raw[0] else 5 :]
    fields = raw_fields(raw)
    described = fields.keys() == {"schema", "payload"} and bytes(fields["schema"]).startswith(b"{")
    return bytes(fields["payload"]) if described else raw


def from_json(raw: bytes, what: str, columns: Collection[str] = ()) -> tuple[bytes | None, Any]:
    """The schema, if there is one, and the data. The schema is most of the record, and is not parsed.

    Some tools keep the wrapper and drop its schema, or put an id in its place. `columns` tells that from a
    key with such a column.
    """
    try:
        fields = raw_fields(raw)
    except ValueError:
        raise Unusable(f"{what} {_instead_of_an_object(raw, what)}") from None
    if "payload" in fields and fields.keys() <= {"schema", "schemaId", "payload"}:
        schema = bytes(fields.get("schema", b""))
        if schema.startswith(b"{"):
            return schema, parse(bytes(fields["payload"]), what)
        if schema in (b"", b"null") and "payload" not in columns:
            return None, parse(bytes(fields["payload"]), what)
    return None, parse(raw, what)


def from_avro(decoder: "AvroDecoder", raw: bytes, schema_id: bytes | None) -> tuple[bytes, Any]:
    writer, datum = decoder.stored(raw, schema_id)
    schema, convert = _translated(writer)
    return schema, convert(datum)


def _instead_of_an_object(raw: bytes, what: str) -> str:
    fix = "the connector must use the JSON or the Avro converter"
    if raw.startswith(b"Struct{"):
        return f"was written by Kafka Connect's StringConverter; {fix}"
    if not raw:
        return "is empty, which is not the null of a tombstone; look at what copied the record"
    if isinstance(parse(raw, what) if raw.lstrip()[:1] in b'{["' else None, str):
        return "is a JSON string, not an object; look at what has encoded it a second time"
    return f"is neither a JSON object nor Avro with a schema id; {fix}"


@lru_cache(MAX_CACHED_SCHEMAS)
def _translated(writer: "AvroSchema") -> tuple[bytes, Callable[[Any], Any]]:
    schema, convert = _translate(writer.root, 0)
    return msgspec.json.encode(schema), convert


def _translate(node: "Node", depth: int) -> tuple[dict[str, Any], Callable[[Any], Any]]:
    """A type's Connect schema, and what gives a value of it as the JSON converter would."""
    kind, convert = node["type"], _as_it_is
    if depth > MAX_DEPTH:
        raise Unusable(f"its Avro schema is nested more than {MAX_DEPTH} deep, which no change envelope is")
    if kind == "union":
        branches = [each for each in node["branches"] if each["type"] != "null"]
        if len(branches) != 1:
            raise Unusable("its Avro schema has a union of several types, which no change envelope has")
        schema, present = _translate(branches[0], depth)
        return schema, lambda value: None if value is None else present(value)
    schema = {
        "type": kind,
        "name": node.get("connect.name") or _LOGICAL.get(str(node.get("logicalType"))),
        "parameters": node.get("connect.parameters") or {"scale": node.get("scale", 0)},
    }
    if kind in ("record", "error"):
        fields = {field["name"]: _translate(field["type"], depth + 1) for field in node["fields"]}
        schema |= {"type": "struct", "fields": [it | {"field": name} for name, (it, _) in fields.items()]}
        return schema, lambda value: {name: each(value[name]) for name, (_, each) in fields.items()}
    if kind == "array":
        schema["items"], item = _translate(node["items"], depth + 1)
        return schema, lambda value: [item(each) for each in value]
    if kind == "map":
        schema["values"], entry = _translate(node["values"], depth + 1)
        return schema, lambda value: {name: entry(each) for name, each in value.items()}
    if kind in ("bytes", "fixed"):
        schema["type"], convert = "bytes", _base64
    elif kind == "enum":
        schema["type"] = "string"
    return schema, {"float": _float, "double": _double}.get(kind, convert)


def _as_it_is(value: Any) -> Any:
    return value


def _base64(value: Any) -> str:
    return base64.b64encode(value).decode()


def _double(value: float) -> Decimal | str:
    return Decimal(repr(value)) if math.isfinite(value) else str(Decimal(value))


def _float(value: float) -> Decimal | str:
    """With the fewest digits that are the same 32 bits. As a double, 0.1 would be 0.10000000149011612."""
    bits = struct.pack("f", value)
    for digits in range(1, 10):
        short = float(f"{value:.{digits}g}")
        if abs(short) < 3.4028236e38 and struct.pack("f", short) == bits:
            return _double(short)
    return _double(value)
