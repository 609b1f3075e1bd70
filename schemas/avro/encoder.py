"""Checks a JSON payload against an Avro schema, and encodes it.

fastavro would round a decimal's digits, guess a union's branch and take a naive time for local. So the
payload is first turned into exactly what is to be stored, with each union's branch named.
"""

import re
from typing import Any

import fastavro

from ...runtime.errors import describe, nearest
from ..events.event import exact_json
from .schema import AvroSchema, BadSchema, Node
from .values import Convert, Mismatch, converter, wrong

AVRO_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_REQUIRED = object()


class AvroEncoder:
    def __init__(self, schema: AvroSchema, captured: bool = False) -> None:
        """A `captured` payload may have columns that the schema lacks. Raises `BadSchema`."""
        if schema.root["type"] != "record":
            raise BadSchema(f"{schema.origin} must be a record, as a payload is an object")
        self.schema = schema
        self._records: dict[str, Convert] = {}
        try:
            self._convert = self._record(schema.root, strict=not captured)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise BadSchema(f"{schema.origin} is not a usable Avro schema: {describe(error)}") from None

    def check(self, payload: bytes | str) -> None:
        """Raises `Mismatch`."""
        self._convert(exact_json.decode(payload))

    def encode(self, header: bytes, payload: bytes) -> bytes:
        """Raises `Mismatch`."""
        return self.schema.write(self._convert(exact_json.decode(payload)), header)

    def _compile(self, node: Node) -> Convert:
        match node["type"]:
            case "record":
                if node["name"] not in self._records:
                    self._records[node["name"]] = self._record(node, strict=True)
                return self._records[node["name"]]
            case "union":
                return _union([(_branch_name(each), self._compile(each)) for each in node["branches"]])
            case "array":
                return _array(self._compile(node["items"]))
            case "map":
                return _map(self._compile(node["values"]))
        return converter(node)

    def _record(self, node: Node, strict: bool) -> Convert:
        fields = []
        for field in node["fields"]:
            if not AVRO_NAME.fullmatch(name := field["name"]):
                raise ValueError(f"the field name '{name}' may have only letters, digits and '_'")
            default = _stored(field["type"], field["default"]) if "default" in field else _REQUIRED
            fields.append((name, source_of(field), self._compile(field["type"]), default))
        known = frozenset(source for _, source, _, _ in fields)

        def convert(value: Any) -> dict[str, Any]:
            if type(value) is not dict:
                raise wrong(value, "an object")
            datum, source = {}, ""
            try:
                if strict and not known.issuperset(value):
                    source = next(key for key in value if key not in known)
                    close = nearest(source, known - value.keys())
                    raise Mismatch("is not in the schema" + (f"; did you mean '{close}'?" if close else ""))
                for name, source, each, default in fields:
                    if source in value:
                        datum[name] = each(value[source])
                    elif default is _REQUIRED:
                        raise Mismatch("is missing, and has no default")
                    else:
                        datum[name] = default
            except Mismatch as error:
                error.path = f".{source}{error.path}"
                raise
            return datum

        return convert


def source_of(field: Node) -> str:
    """The field's name in the payload."""
    return str(field.get("source", field["name"]))


def _branch_name(node: Node) -> str:
    return str(node["name"] if node["type"] in ("record", "enum", "fixed") else node["type"])


def _union(branches: list[tuple[str, Convert]]) -> Convert:
    others = [(name, convert) for name, convert in branches if name != "null"]
    nullable = len(others) < len(branches)

    def convert(value: Any) -> tuple[str, Any]:
        if value is None and nullable:
            return "null", None
        errors = []
        for name, each in others:
            try:
                return name, each(value)
            except Mismatch as error:
                errors.append(error)
        if len(errors) == 1 or any(error.path for error in errors):
            raise max(errors, key=lambda error: len(error.path))
        raise Mismatch(f"fits none of {', '.join(name for name, _ in branches)}")

    return convert


def _array(each: Convert) -> Convert:
    def convert(value: Any) -> list[Any]:
        if type(value) is not list:
            raise wrong(value, "a list")
        items: list[Any] = []
        try:
            for item in value:
                items.append(each(item))
        except Mismatch as error:
            error.path = f"[{len(items)}]{error.path}"
            raise
        return items

    return convert


def _map(each: Convert) -> Convert:
    def convert(value: Any) -> dict[str, Any]:
        if type(value) is not dict:
            raise wrong(value, "an object")
        items, key = {}, ""
        try:
            for key, item in value.items():
                items[key] = each(item)
        except Mismatch as error:
            error.path = f".{key}{error.path}"
            raise
        return items

    return convert


def _stored(node: Node, default: Any) -> Any:
    """A default is written as Avro stores it, not as a payload would have it."""
    match node["type"]:
        case "union":
            for branch in node["branches"]:
                try:
                    return _branch_name(branch), _stored(branch, default)
                except (ValueError, TypeError, LookupError, AttributeError):
                    continue
            raise ValueError("a union's default fits none of its types")
        case "record":
            given = {f["name"]: f["default"] for f in node["fields"] if "default" in f} | default
            return {f["name"]: _stored(f["type"], given[f["name"]]) for f in node["fields"]}
        case "array" if isinstance(default, list):
            return [_stored(node["items"], item) for item in default]
        case "map":
            return {key: _stored(node["values"], item) for key, item in default.items()}
        case "bytes" | "fixed":
            default = default.encode("latin-1")
        case "float" | "double":
            default = float(default)
    if not fastavro.validate(default, node, raise_errors=False):
        raise ValueError(f"the default {default!r:.80} is not of the type {node['type']}")
    return default
