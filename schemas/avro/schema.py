"""A user's Avro schema: read, checked, and with its named types in place, so that it can be walked."""

import hashlib
import io
import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import fastavro
from fastavro.read import SchemaResolutionError
from fastavro.schema import fingerprint, to_parsing_canonical_form

from ...runtime.errors import LanewayError, describe
from .framing import MARKER

MAX_SCHEMA_BYTES = 1_000_000
PRIMITIVES = frozenset({"null", "boolean", "int", "long", "float", "double", "bytes", "string"})
#: A type, always as a dict. A union is {"type": "union", "branches": [...]}.
Node = dict[str, Any]


class BadSchema(LanewayError):
    """A schema cannot be used."""


class Undecodable(ValueError):
    """The value is at fault, and asking again would not help."""


class AvroSchema:
    def __init__(self, text: str | bytes, origin: str, references: Iterable[str] = ()) -> None:
        """`references` define the names that it uses, each after those that it uses itself."""
        self.origin = origin
        self._named: dict[str, Any] = {}
        self._nodes: dict[str, Node | None] = {}
        try:
            self._references = [fastavro.parse_schema(json.loads(each), self._named) for each in references]
            document = json.loads(text)
            self.text = json.dumps(document, separators=(",", ":"))
            self.parsed: Any = fastavro.parse_schema(document, self._named)
            self.root = self._node(self.parsed)
        except Exception as error:  # A malformed schema raises anything from KeyError to RecursionError.
            hints = {"KeyError": "it lacks the key ", "UnknownType": "unknown type "}
            problem = hints.get(type(error).__name__, "") + describe(error)
            raise BadSchema(f"{origin} is not a usable Avro schema: {problem}") from None

    @classmethod
    def read(cls, file: Path) -> "AvroSchema":
        try:
            with file.open("rb") as stream:
                raw = stream.read(MAX_SCHEMA_BYTES + 1)
        except OSError as error:
            raise BadSchema(f"{file}: {error.strerror}; name an Avro schema file") from None
        if len(raw) > MAX_SCHEMA_BYTES:
            raise BadSchema(f"{file}: a schema has at most {MAX_SCHEMA_BYTES} bytes; is it the right file?")
        return cls(raw, str(file))

    @cached_property
    def header(self) -> bytes:
        """What precedes a datum in the single-object encoding."""
        return MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(self.parsed), "CRC-64-AVRO"))

    @cached_property
    def digest(self) -> str:
        """Unlike the fingerprint, it covers logical types and defaults."""
        return hashlib.sha256(self.text.encode()).hexdigest()

    @cached_property
    def bare(self) -> Any:
        """As `parsed`, without logical types, which the canonical form leaves out."""
        named: dict[str, Any] = {}
        for schema in (*self._references, self.parsed):
            bare = fastavro.parse_schema(json.loads(to_parsing_canonical_form(schema)), named)
        return bare

    def write(self, datum: Any, header: bytes | None = None, **options: bool) -> bytes:
        """By default as a single object. The options are fastavro's."""
        stream = io.BytesIO()
        stream.write(self.header if header is None else header)
        fastavro.schemaless_writer(stream, self.parsed, datum, **options)
        return stream.getvalue()

    def datum(self, value: bytes, start: int, reader: Any = None, bare: bool = False) -> Any:
        """What was written with it, from `start` to the end. Raises `Undecodable`."""
        body = io.BytesIO(value)
        body.seek(start)
        try:
            datum = fastavro.schemaless_reader(body, self.bare if bare else self.parsed, reader)
        except SchemaResolutionError as error:
            raise Undecodable(f"the reader's schema cannot read {self.origin}: {describe(error)}") from None
        except Exception as error:  # Damaged bytes raise anything from EOFError to OverflowError.
            raise Undecodable(
                f"the Avro data is cut short or does not follow {self.origin}: {describe(error)}"
            ) from None
        if body.read(1):
            raise Undecodable(f"bytes follow the Avro data; is it one object, written with {self.origin}?")
        return datum

    def _node(self, schema: Any) -> Node:
        if isinstance(schema, list):
            return {"type": "union", "branches": [self._node(each) for each in schema]}
        if isinstance(schema, str):
            return {"type": schema} if schema in PRIMITIVES else self._node(self._named[schema])
        kind = schema["type"]
        if kind in ("record", "error"):
            return self._record(schema)
        if kind == "map":
            return {**schema, "values": self._node(schema["values"])}
        if kind == "array":
            items = self._node(schema["items"])
            if _takes_no_bytes(items):  # Ten bytes could then claim more items than memory holds.
                raise ValueError("an array's items must hold something")
            return {**schema, "items": items}
        return dict(schema)

    def _record(self, schema: Any) -> Node:
        name = schema["name"]
        if name not in self._nodes:
            self._nodes[name] = None
            fields = [{**field, "type": self._node(field["type"])} for field in schema["fields"]]
            if len({field["name"] for field in fields}) < len(fields):
                raise ValueError(f"the record {name} has two fields of one name")
            empty = all(_takes_no_bytes(field["type"]) for field in fields)
            self._nodes[name] = {**schema, "type": "record", "fields": fields, "empty": empty}
        if (node := self._nodes[name]) is None:  # The C reader would follow deep data off its stack.
            raise ValueError(f"the record {name} contains itself, which Laneway does not support")
        return node

    def for_reading(self) -> Any:
        """As a reader's schema. fastavro would give a logical type's default as a bare number or bytes."""
        named: dict[str, Any] = {}
        parsed = fastavro.parse_schema(json.loads(self.text), named)
        for record in (*named.values(), parsed):
            if isinstance(record, dict) and record["type"] == "record":
                for field, node in zip(record["fields"], self._record(record)["fields"], strict=True):
                    first = node["type"].get("branches", [node["type"]])[0]
                    if "logicalType" in first and node.get("default") is not None:
                        field["default"] = default_value(first, node["default"])
        return parsed


def default_value(node: Node, default: Any) -> Any:
    """The default of a field of a simple type, as a reader would get it."""
    stream = io.BytesIO()
    raw = default.encode("latin-1") if node["type"] in ("bytes", "fixed") else default
    fastavro.schemaless_writer(stream, node, raw)
    return fastavro.schemaless_reader(io.BytesIO(stream.getvalue()), node)


def _takes_no_bytes(node: Node) -> bool:
    return node["type"] == "null" or node.get("size") == 0 or node.get("empty") is True
