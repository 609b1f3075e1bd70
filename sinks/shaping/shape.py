"""What `on`, `where`, `transform` and `fields`, in that order, make of one event."""

from collections.abc import Collection, Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from ...runtime.errors import nearest
from ...schemas.config.where import Where
from ...schemas.events.event import (
    CHANGE_HEADER,
    CHANGED_HEADER,
    OLD_HEADER,
    WITHHELD,
    Event,
    Headers,
    exact_encoder,
)
from ...schemas.events.wire import EXACT, METADATA_HEADER, Hint, hints_of, record_id, subject_of
from ..absent import Derived, raw_members
from ..base import Reject
from ..nesting import too_deep
from .selection import holds, is_wanted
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
        on: Collection[str] | None = None,
        needs_change: bool = False,
    ) -> None:
        """Events of the `tabular` types are rows. A `columnar` sink must know what those had: `absent.py`.

        With `on` it selects events. With that or `needs_change`, an update must change a field of the target.
        """
        self._on, self._needs_change = on, needs_change or on is not None
        self._where, self._transform, self._fields, self._renamed = where, transform, fields, renamed
        self._required = where.fields - where.optional if where else set()
        self._tabular = tabular
        nested = any("." in path for path in (fields or {}).values())
        self._derived = tabular if columnar and (transform or nested) else frozenset()

    def __call__(self, event: Event) -> Event:
        """For a copy, which skips nothing. Raises `Failure`."""
        shaped = self.select(event)
        assert shaped is not None
        return shaped

    def select(self, event: Event) -> Event | None:
        """None for one that the target skips. Raises `Failure`."""
        if (self._on is not None and not is_wanted(event, self._on)) or self._is_idle(event):
            return None
        try:
            if event.deleted and self._where:
                row = (event.old or {}) | event.key
                if self._where.of_changes and not holds(self._where, event, row):
                    return None
                if not (self._where.of_changes or _shown(self._where, row)):
                    event = replace(event, headers=[it for it in event.headers if it[0] != OLD_HEADER])
            payload = self._payload(event)
            if payload is None and not event.deleted and self._on is not None:
                return None
            if payload is not event.payload:
                event = replace(
                    event, headers=self._history(event, left=payload is None and not event.deleted)
                )
                if self._is_idle(event):
                    return None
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
        return exact_encoder.encode(self._key(event) | self._picked(payload))

    def _is_idle(self, event: Event) -> bool:
        return self._needs_change and event.changed == ()

    def _history(self, event: Event, left: bool) -> Headers:
        """What happened, in the target's own fields. A record that has `left` the target is deleted from it.

        Nothing tells what a transform makes of a field, so behind one neither names nor old values are given.
        """
        others = [header for header in event.headers if header[0] not in (CHANGED_HEADER, OLD_HEADER)]
        if left:
            return others if event.change == "snapshot" else _with(others, CHANGE_HEADER, b"delete")
        if len(others) == len(event.headers) or self._transform or not self._fields:
            return others
        if (changed := event.changed) is not None:
            picked = self._fields.items()
            names = [new for new, old in picked if old in changed or old.partition(".")[0] in changed]
            # A field that only the filter reads may have brought the record into the target.
            if names or not (self._where and self._where.fields.intersection(changed)):
                others.append((CHANGED_HEADER, exact_encoder.encode(names)))
        if before := dict(event.headers).get(OLD_HEADER):
            kept = WITHHELD if event.old is None else exact_encoder.encode(self._picked(before))
            others.append((OLD_HEADER, kept))
        return others

    def _picked(self, payload: bytes) -> dict[str, msgspec.Raw]:
        found, picked = raw_members(payload), {}
        for new, old in (self._fields or {}).items():
            if (value := found[old] if old in found else _nested(found, old)) is not None:
                picked[new] = value
        return picked

    def _hinted(self, event: Event, hints: Mapping[str, Hint]) -> Headers:
        """A hint can hold its field's value, so it goes only where that field goes unchanged."""
        picked = {} if self._transform else self._fields or {}
        kept = {new: hints[old] for new, old in picked.items() if old in hints}
        others = [header for header in event.headers if header[0] != METADATA_HEADER]
        return [*others, (METADATA_HEADER, exact_encoder.encode({EXACT: kept}))] if kept else others

    def _matches(self, where: Where, event: Event) -> bool:
        """A field that was renamed or misspelt would delete every record, or let every row through."""
        data = event.data
        matches = holds(where, event, data) if where.of_changes else where.matches(data)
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


def _shown(where: Where, row: Mapping[str, Any]) -> bool:
    """Every delete passes a plain filter, but only a row that is known to have matched brings its values."""
    return where.fields <= row.keys() and where.matches(row)


def _nested(found: Mapping[str, msgspec.Raw], path: str) -> msgspec.Raw | None:
    first, _, rest = path.partition(".")
    if rest and first in found:
        with suppress(msgspec.ValidationError):  # It is not an object.
            inner = raw_members(found[first])
            return inner[rest] if rest in inner else _nested(inner, rest)
    return None


def _with(headers: Headers, name: str, value: bytes) -> Headers:
    return [(each, value if each == name else old) for each, old in headers]
