"""What `where`, `transform` and `fields`, in that order, make of one event."""

from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from ...runtime.errors import nearest
from ...schemas.config.where import Where
from ...schemas.events.event import Event, Headers, exact_encoder
from ...schemas.events.wire import EXACT, METADATA_HEADER, Hint, hints_of, record_id, subject_of
from ..absent import Derived, raw_members
from ..base import Reject
from ..nesting import too_deep
from .transform import Transform


def key_names(fields: Mapping[str, str], keys: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """The key fields that `fields` renames, with their new names. Raises ValueError."""
    renamed = {}
    for type_name, key in keys.items():
        for field in key:
            if fields.get(field, field) != field:
                raise ValueError(f"'{field}' is a key field of '{type_name}'; no other can take its name")
            if field not in fields and (names := [new for new, old in fields.items() if old == field]):
                renamed[field] = names[0]
    return renamed


class Shape:
    def __init__(
        self,
        where: Where | None,
        transform: Transform | None,
        fields: Mapping[str, str] | None,
        renamed: Mapping[str, str],
        tabular: Set[str] = frozenset(),
        columnar: bool = False,
    ) -> None:
        """Events of the `tabular` types are rows. A `columnar` sink must know what those had: `absent.py`."""
        self._where, self._transform, self._fields, self._renamed = where, transform, fields, renamed
        self._required = where.fields - where.optional if where else set()
        self._tabular = tabular
        nested = any("." in path for path in (fields or {}).values())
        self._derived = tabular if columnar and (transform or nested) else frozenset()

    def __call__(self, event: Event) -> Event:
        """Raises `Failure`."""
        try:
            payload = self._payload(event)
            if payload is not event.payload and (hints := hints_of(event)):
                event = replace(event, headers=self._hinted(event, {} if payload is None else hints))
            if payload is not None and event.type in self._derived:
                return self._derive(event, payload)
        except RecursionError:
            raise too_deep() from None
        except (msgspec.MsgspecError, ValueError, ArithmeticError) as error:
            raise Reject(f"the payload cannot be read: {error}", code="undecodable") from None
        if payload is not None:
            return event if payload is event.payload else replace(event, payload=payload)
        # The target may hold an earlier version, and only a delete also moves the fence past it.
        headers = _with(event.headers, "ce_operation", b"delete")
        return replace(event, deleted=True, payload=exact_encoder.encode(self._key(event)), headers=headers)

    def _payload(self, event: Event) -> bytes | None:
        if event.deleted:  # A published delete may carry fields that this target must not see.
            return None if self._transform or self._fields else event.payload
        if self._where and not self._matches(self._where, event):
            return None
        payload = self._transform(event) if self._transform else event.payload
        if payload is None or not self._fields:
            return payload
        found, picked = raw_members(payload), self._key(event)
        for new, old in self._fields.items():
            if (value := found[old] if old in found else _nested(found, old)) is not None:
                picked[new] = value
        return exact_encoder.encode(picked)

    def _hinted(self, event: Event, hints: Mapping[str, Hint]) -> Headers:
        """A hint can hold its field's value, so it goes only where that field goes unchanged."""
        picked = {} if self._transform else self._fields or {}
        kept = {new: hints[old] for new, old in picked.items() if old in hints}
        others = [header for header in event.headers if header[0] != METADATA_HEADER]
        return [*others, (METADATA_HEADER, exact_encoder.encode({EXACT: kept}))] if kept else others

    def _matches(self, where: Where, event: Event) -> bool:
        """A field that was renamed or misspelt would delete every record, or let every row through."""
        data = event.data
        matches = where.matches(data)
        if (not matches or event.type in self._tabular) and (lacking := self._required - data.keys()):
            field = min(lacking)
            hint = f" (it has '{near}')" if (near := nearest(field, data)) else ""
            raise Reject(
                f"the target's where reads the field '{field}', which this event lacks{hint}; correct the "
                f"filter, or write {field}? in it to take an absent field as null",
                code="missing_field",
            )
        return matches

    def _derive(self, event: Event, payload: bytes) -> Derived:
        offered = row = frozenset(raw_members(event.payload))
        if self._fields:
            picked = self._fields.items()
            offered = frozenset(new for new, old in picked if old in row or old.partition(".")[0] in row)
        parts = {name: getattr(event, name) for name in Event.__struct_fields__}
        parts["payload"] = payload
        return Derived(**parts, offered=offered, transformed=self._transform is not None)

    def _key(self, event: Event) -> dict[str, Any]:
        return {self._renamed.get(name, name): value for name, value in event.key.items()}


def rekeyed(event: Event, renamed: Mapping[str, str]) -> Event:
    key = {renamed.get(name, name): value for name, value in event.key.items()}
    subject = subject_of(key)
    headers = _with(event.headers, "ce_subject", subject.encode())
    return replace(event, key=key, record=record_id(event.type, event.tenant, subject), headers=headers)


def _nested(found: Mapping[str, msgspec.Raw], path: str) -> msgspec.Raw | None:
    first, _, rest = path.partition(".")
    if rest and first in found:
        with suppress(msgspec.ValidationError):  # It is not an object.
            inner = raw_members(found[first])
            return inner[rest] if rest in inner else _nested(inner, rest)
    return None


def _with(headers: Headers, name: str, value: bytes) -> Headers:
    return [(each, value if each == name else old) for each, old in headers]
