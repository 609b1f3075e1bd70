"""An Avro schema for the rows of a captured table."""

import re
from typing import Any

from ...runtime.postgres import Connection
from ...schemas.config import Config
from ...schemas.layout import Kind
from ..queries import source
from .plans import plan_type
from .registry import stored

#: For a `numeric` that declares neither. Most warehouses take no more digits.
DEFAULT_PRECISION, DEFAULT_SCALE = 38, 9
_NONE_GIVEN = dict.fromkeys(("names", "types", "modifiers"))
_JSON = {"type": "string", "json": True}
_TYPES: dict[str, Any] = {
    "bool": "boolean",
    "int2": "int",
    "int4": "int",
    "int8": "long",
    "float4": "float",
    "float8": "double",
    "bytea": "bytes",
    "json": _JSON,
    "jsonb": _JSON,
    "uuid": {"type": "string", "logicalType": "uuid"},
    "date": {"type": "int", "logicalType": "date"},
    "time": {"type": "long", "logicalType": "time-micros"},
    "timestamp": {"type": "long", "logicalType": "local-timestamp-micros"},
    "timestamptz": {"type": "long", "logicalType": "timestamp-micros"},
}


def infer(connection: Connection, config: Config, name: str) -> tuple[dict[str, Any], list[str]]:
    """The schema of a type, and the columns whose digits had to be guessed."""
    settings = config.types[name]
    if settings.table is None or settings.query is not None:
        raise config.error(f"types.{name}", "its payload is not a table's row; write its schema by hand")
    plan = plan_type(connection, config, name, stored(connection, config).get(name.lower()))
    names = {column: field for field, column in plan.kind.fields.items()}
    columns = connection.execute(source("columns"), {"table": plan.kind.relation} | _NONE_GIVEN)
    rows: list[Any] = [(names[column], *rest) for column, *rest in columns if column in names]
    taken, fields, guessed = {row[0] for row in rows}, [], []
    for column, required, arrays, modifier, kind, comment, _ in rows:
        avro = _decimal(modifier) if kind == "numeric" else _TYPES.get(kind, "string")
        if kind == "numeric" and modifier < 0:
            guessed.append(column)
        for _ in range(arrays):
            avro = {"type": "array", "items": ["null", avro]}
        field: dict[str, Any] = {"name": _legal(column)}
        if field["name"] != column:
            while field["name"] in taken:
                field["name"] += "_"
            taken.add(field["name"])
            field["source"] = column
        field |= {"type": avro} if required else {"type": ["null", avro], "default": None}
        fields.append(field | ({"doc": comment} if comment else {}))
    schema = {"type": "record", "name": _legal(name), "namespace": _legal(config.name), "fields": fields}
    return schema, guessed


def _decimal(modifier: int) -> dict[str, Any]:
    precision, scale = DEFAULT_PRECISION, DEFAULT_SCALE
    if modifier >= 0:
        precision, scale = Kind.of("numeric", modifier, False).sizes
        # Postgres allows a scale below zero or above the precision, and Avro neither.
        precision, scale = max(precision - min(scale, 0), scale), max(scale, 0)
    return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}


def _legal(name: str) -> str:
    return re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII)
