"""Tells a change envelope from what else is found in the topics around a connector."""

from typing import Any

from .records import Unusable

_TABLE_TOPIC = "set topic to the one of a table or a collection"
#: The fields that give each away.
_OTHERS = (
    ({"ddl", "source"}, f"it is a change of schema; {_TABLE_TOPIC}"),
    ({"historyRecord"}, f"it is a change of schema; {_TABLE_TOPIC}"),
    ({"status", "id", "event_count"}, f"it is a transaction's boundary; {_TABLE_TOPIC}"),
    ({"specversion", "data"}, "it is a CloudEvent; have the connector use the JSON or the Avro converter"),
    ({"data", "type", "isDdl"}, "it is in Canal's format, which is not Debezium's"),
    ({"data", "type", "database", "table"}, "it is in Maxwell's format, which is not Debezium's"),
)


def is_document(envelope: dict[str, Any]) -> bool:
    """Whether it is MongoDB's. Its rows are strings, and a delete may have none."""
    source = envelope.get("source")
    mongodb = isinstance(source, dict) and source.get("connector") == "mongodb"
    return mongodb or isinstance(envelope.get("after"), str) or isinstance(envelope.get("before"), str)


def checked(envelope: Any) -> dict[str, Any]:
    """One that has its `op` and the row that goes with it."""
    if not isinstance(envelope, dict):
        raise Unusable("its payload is no object, so it is not a change envelope")
    operation, row = envelope.get("op"), str if is_document(envelope) else dict
    if (
        operation in ("t", "m")
        or (operation == "d" and isinstance(envelope.get("before"), row | None))
        or (operation in ("c", "u", "r") and isinstance(envelope.get("after"), row))
    ):
        return envelope
    if operation == "u" and row is str and envelope.get("after") is None:
        raise Unusable(
            "MongoDB's update does not hold the whole document: either it was deleted before the connector "
            "looked it up, or the connector's capture.mode is not change_streams_update_full",
            "unavailable_value",
        )
    raise Unusable(_instead(envelope))


def _instead(found: dict[str, Any]) -> str:
    operation = found.get("op")
    if "op" in found and found.keys() & {"before", "after", "source"}:
        if operation not in ("c", "u", "r", "d"):
            return "its `op` is none of c, u, r, d, t and m, so this release does not know what it means"
        return f"its `op` is {operation}, and its `{'before' if operation == 'd' else 'after'}` is not a row"
    if found.keys() == {"ts_ms"}:
        return f"it is a heartbeat; {_TABLE_TOPIC}"
    return next(
        (reason for fields, reason in _OTHERS if fields <= found.keys()),
        "it is not a change envelope, with `op` and a row; if a transform unwraps it, remove that, or set "
        'format = "json" or "avro"',
    )
