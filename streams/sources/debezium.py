"""Debezium's change envelopes: from one to the row or the document that it leaves."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ...schemas.config import Config
from ...schemas.events.event import exact_encoder
from . import encodings
from .converters import MAX_CACHED_SCHEMAS, from_avro, from_json, is_avro, without_schema
from .documents import document, document_id
from .encodings import Convert
from .envelopes import checked, is_document
from .formats import Format, Found, parse_object, schema_id_of
from .history import TOMBSTONE, History, history_of
from .memory import Memory
from .placeholder import Placeholder
from .records import Content, Record, Unusable

#: Postgres moves values out of a row only once it has about 2 kB, and leaves the smallest where they are.
LARGE_ROW_BYTES, LARGE_VALUE_BYTES = 1000, 16
Row = dict[str, Any]
_DOCUMENT_KEY = ("_id",)
#: Among remembered values, the key of the row that they are of. No column has this name.
_WHOSE = ""


@lru_cache(MAX_CACHED_SCHEMAS)
def _columns(schema: bytes, within: str | None) -> dict[str, Convert]:
    try:
        fields = parse_object(schema)["fields"]
        if within:
            fields = next(field for field in fields if field["field"] == within)["fields"]
        return {field["field"]: encodings.described(field) for field in fields}
    except (KeyError, TypeError, AttributeError, StopIteration):
        raise Unusable("its schema does not describe a row") from None


class Debezium(Format):
    def __init__(self, config: Config, source: str, target: str) -> None:
        super().__init__(config, source)
        try:
            self._is_placeholder = Placeholder(self._settings.placeholder)
        except ValueError:
            raise config.error(f"sources.{source}.placeholder", "write hex digits after 'hex:'") from None
        self._declared = {name: encodings.declared(each) for name, each in self._settings.encodings.items()}
        self._others = self._declared.pop("*", None)
        self._memory = Memory(config, target, self._settings.remember)

    def lane(self, record: Record) -> bytes:
        """Without the key's schema, which can change while the row stays the same."""
        with suppress(ValueError, RecursionError):
            data = without_schema(record.key, dict(record.headers))
            return record.key and b"%b:%b" % (self._name.encode(), data)
        return record.key

    def key(self, raw: bytes, headers: Found) -> Any:
        schema, key = self._unpack(raw, headers, "key")
        if not isinstance(key, dict):
            raise Unusable("its key has no fields; is a transform extracting one?", "no_key")
        # A tombstone does not say which connector it is from, so the setting has to.
        if self._settings.key == _DOCUMENT_KEY and key.keys() == {"id"} and isinstance(key["id"], str):
            return {"_id": document_id(key["id"])}
        if self._settings.key_place.kind == "key" and key.keys() != set(self._settings.key):
            raise Unusable(f"its key has the fields {list(key)}; list those in sources.{self._name}.key")
        return self._convert(key, schema, None)

    def read(self, record: Record, again: bool) -> Content | None:
        lane, headers = self.lane(record), dict(record.headers)
        try:
            schema, envelope = self._envelope(record)
        except (ValueError, RecursionError):
            self._memory.note(lane, record, None, again)  # It may have changed any value.
            raise
        if envelope is None:
            self._memory.note(lane, record, None, again)
            return Content(None, headers, history=TOMBSTONE)
        operation = envelope["op"]
        if operation == "t" and self._settings.truncate == "reject":
            raise Unusable(
                "the table was truncated, and the event does not say which rows it had; delete those from "
                "the destination yourself, and then discard this dead letter",
                "truncate",
            )
        if operation in ("t", "m"):
            return None
        if is_document(envelope):
            return self._document(envelope, headers)
        history = self._history(envelope, schema)  # Before its placeholders are filled in.
        if operation == "d":
            if "__debezium.newkey" in headers and (move := _move(envelope)):
                self._memory.hand_over(lane, record, move)
            self._memory.note(lane, record, None, again)
            # The rest of `before` can be placeholders, or values that were made up for NOT NULL columns.
            wanted = {*self._settings.key, (self._settings.tenant or "").removeprefix("value:")}
            row = {name: value for name, value in (envelope.get("before") or {}).items() if name in wanted}
            return Content(
                self._convert(row, schema, "before"), headers, True, envelope=envelope, history=history
            )
        move = _move(envelope) if "__debezium.oldkey" in headers else None
        row = envelope["after"]
        missing = [] if operation == "r" else [name for name in row if self._is_placeholder(row[name])]
        self._complete(lane, record, row, missing, move, again)
        if self._settings.key == _DOCUMENT_KEY and "_id" not in row:
            raise Unusable(f"it is a row without _id; list its key in sources.{self._name}.key", "no_key")
        return Content(self._convert(row, schema, "after"), headers, envelope=envelope, history=history)

    def move(self, record: Record) -> bytes | None:
        with suppress(ValueError, RecursionError):
            if dict(record.headers).keys() & {"__debezium.oldkey", "__debezium.newkey"}:
                return _move(self._envelope(record)[1] or {})
        return None

    def note_gap(self, record: Record) -> None:
        self._memory.note_gap(record)

    def flush(self) -> None:
        self._memory.flush()

    def tidy(self) -> None:
        self._memory.prune()

    def close(self) -> None:
        super().close()
        self._memory.close()

    def _unpack(self, raw: bytes, headers: Found, side: str) -> tuple[bytes | None, Any]:
        if is_avro(raw, headers, side):
            return from_avro(self._decoder(), raw, schema_id_of(headers, side))
        return from_json(raw, f"the {side}", self._settings.key if side == "key" else ())

    def _envelope(self, record: Record) -> tuple[bytes | None, Row | None]:
        if record.value is None:
            return None, None
        schema, envelope = self._unpack(record.value, dict(record.headers), "value")
        # Older JSON converters wrap a tombstone too.
        return schema, None if envelope is None else checked(envelope)

    def _document(self, envelope: Row, headers: Found) -> Content:
        if self._settings.key_place.kind == "key" and self._settings.key != _DOCUMENT_KEY:
            raise Unusable(f'it is a document of MongoDB; set sources.{self._name}.key = ["_id"]', "no_key")
        deleted = envelope["op"] == "d"
        side = "before" if deleted else "after"
        row = document(text, f"its `{side}`") if (text := envelope.get(side)) is not None else {}
        before = row if deleted else None
        if envelope["op"] == "u" and isinstance(text := envelope.get("before"), str):
            with suppress(ValueError):
                before = document(text, "its `before`")
        history = history_of(envelope["op"], before, row, self._settings.old_values)
        return Content(row, headers, deleted, envelope=envelope, history=history)

    def _history(self, envelope: Row, schema: bytes | None) -> History:
        rows, asked = (envelope.get("before"), envelope.get("after")), self._settings.old_values
        return history_of(
            envelope["op"],
            *rows,
            asked,
            self._is_placeholder,
            lambda old: self._convert(old, schema, "before"),
        )

    def _complete(
        self, lane: bytes, record: Record, row: Row, missing: list[str], move: bytes | None, again: bool
    ) -> None:
        """Fill in the placeholders, and remember what a later event may leave out. Both before converting:
        a row that cannot be converted yet has changed its values all the same.
        """
        known = self._memory.recall(lane, record, move) if missing else {}
        # Unless it is the row's key, a Kafka key can be that of many rows, as under message.key.columns.
        whose = [row.get(name) for name in self._settings.key]
        if not move and known.get(_WHOSE, whose) != whose:
            known = {}
        row |= {name: known[name] for name in missing if name in known}
        lacking = [name for name in missing if name not in known]
        large = None
        if self._settings.remember and (missing or len(exact_encoder.encode(row)) >= LARGE_ROW_BYTES):
            large = {
                name: value
                for name, value in row.items()
                if name not in lacking
                and type(value) in (str, list, dict)
                and (name in missing or len(exact_encoder.encode(value)) >= LARGE_VALUE_BYTES)
            }
            if self._settings.key_place.kind == "value":
                large[_WHOSE] = whose
        self._memory.note(lane, record, large, again, partial=bool(lacking))
        if lacking:
            raise Unusable(
                f"Debezium left out the unchanged value of {', '.join(lacking):.200}, and no earlier record "
                "of the row supplied it, or compaction may have removed a change of it; have the row sent "
                "whole, by a snapshot, or by an update after ALTER TABLE ... REPLICA IDENTITY FULL",
                "unavailable_value",
                transient=True,  # After a change of key, the old key's partition may be behind this one.
            )

    def _convert(self, row: Row, schema: bytes | None, within: str | None) -> Row:
        described: Mapping[str, Convert] = _columns(schema, within) if schema else {}
        converted, unknown = dict(row), []
        for name, value in row.items():
            if value is None:
                continue
            convert = self._declared.get(name) or described.get(name) or self._others
            if convert is None:
                unknown.append(name)
            elif convert is not encodings.plain:
                try:
                    converted[name] = convert(value)
                except (ValueError, TypeError, KeyError, ArithmeticError) as error:
                    why = f" ({error})" if type(error) is ValueError else ""
                    raise Unusable(
                        f"the column {name:.100} does not fit its encoding{why}; declare the right one in "
                        f"sources.{self._name}.encodings",
                        "unknown_encoding",
                    ) from None
        if unknown:
            raise Unusable(
                f"no schema gives the encoding of the column(s) {', '.join(unknown):.400}; declare it in "
                f"sources.{self._name}.encodings, or turn on the converter's schemas.enable",
                "unknown_encoding",
            )
        return converted


def _move(envelope: Row) -> bytes | None:
    """What the delete and the create that stand for one change of a key have in common, and no other has."""
    source = envelope.get("source")
    if isinstance(source, dict) and source.get("connector") == "postgresql" and source.get("lsn"):
        return exact_encoder.encode([source.get(name) for name in ("name", "txId", "lsn")])
    return None
