"""Respells the names and values of events where a table's columns would not get them as they are."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

import msgspec
from msgspec.structs import replace

from ...schemas.events.event import Event, exact_json
from ...schemas.events.wire import hints_of, record_id, subject_of
from ..absent import raw_fields
from ..base import Reject
from .literals import types_of
from .table import MAX_NAME_BYTES, Cursor, Table, clipped


class Spelling:
    def __init__(self, cursor: Cursor, table: Table) -> None:
        type_of = types_of(cursor)
        types = {name: type_of(column.type) for name, column in table.columns.items()}
        self._structured = {name: kind for name, kind in types.items() if kind.listlike or kind.members}
        self._as_text = {name: kind for name, kind in types.items() if kind.needs_text}
        self._numbers = [column.name for column in table.key if column.base == "numeric"]
        names = [*table.columns, *(column.name for column in table.key)]
        self._may_clip = any(len(name.encode()) > MAX_NAME_BYTES - 4 for name in names)

    def __call__(self, events: Sequence[Event]) -> Sequence[Event]:
        if not (self._as_text or self._numbers or self._may_clip):
            if not self._structured:
                return events
            return [self._respelt(event) if hints_of(event) else event for event in events]
        return [self._respelt(event) for event in events]

    def _respelt(self, event: Event) -> Event:
        with suppress(Reject, RecursionError, ValueError):  # The write names what is wrong with it.
            fields = raw_fields(event)
            if self._may_clip:  # A field that has the column's very name wins.
                fields = {clipped(name): value for name, value in fields.items()} | fields
            texts: dict[str, object] = {
                name: kind.text(fields[name]) for name, kind in self._as_text.items() if name in fields
            }
            for name, hint in hints_of(event).items():
                if (kind := self._structured.get(name := clipped(name))) and name in fields:
                    texts[name] = kind.exact(fields[name], hint)
            key = {clipped(name): value for name, value in event.key.items()}
            subject = msgspec.json.decode(subject_of(key), type=dict[str, msgspec.Raw])
            for name in fields.keys() & self._numbers:  # A key has no trailing zeros, and its row may have.
                if type(number := exact_json.decode(fields[name])) is Decimal and number == key.get(name):
                    subject[name] = fields[name]
            record = record_id(event.type, event.tenant, msgspec.json.encode(subject).decode())
            return replace(event, key=key, record=record, payload=msgspec.json.encode({**fields, **texts}))
        return event
