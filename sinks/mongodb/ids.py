"""Which `_id` a record's document has, and which record an `_id` stands for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from bson import Decimal128

from ...schemas.events.event import Event, KeyValue, exact_encoder
from ...schemas.events.wire import key_text, subject_of
from ...schemas.template import destination, origin
from ..base import OptionError, Reject, missing_key
from ..options import option
from ..reading import StoredKey
from .values import exact, plain

#: Keys go to the server in groups of about this size, since a query is itself at most 16 MiB.
_QUERY_CHARS = 2**20


class Ids:
    def __init__(self, template: str | None, keys: Mapping[str, Sequence[str]]) -> None:
        self._fields = {name: sorted(key) for name, key in keys.items()}  # Order counts in an _id.
        with option("key"):
            self._render = destination(template, keys) if template else None
            self._parse = origin(template, keys) if template else None
        if not template and any(len(key) > 1 and min(key).startswith("$") for key in self._fields.values()):
            raise OptionError("key", "an _id cannot have a field that starts with '$'; give a template")

    def places(self, events: Sequence[Event]) -> tuple[dict[int, Any], list[str | Reject]]:
        """Each `_id` by position, and for each event that of its fence or why it can have none."""
        ids, places = {}, list[str | Reject]()
        for position, event in enumerate(events):
            try:
                ids[position], name = self.of(event)
                places.append(name)
            except Reject as refusal:
                places.append(refusal)
        return ids, places

    def stored(self, id: Any) -> StoredKey | None:
        """None for an `_id` that no record gives, such as an ObjectId."""
        if self._parse:
            found = self._parse(id) if isinstance(id, str) else None
            return StoredKey(*found) if found else None
        for fields in self._fields.values():
            key = {fields[0]: id} if len(fields) == 1 else id
            if isinstance(key, dict) and list(key) == fields and all(map(_is_key_value, key.values())):
                return StoredKey(plain(key))
        return None

    def of(self, event: Event) -> tuple[Any, str]:
        """Its `_id` and that of its fence. Raises `Reject`."""
        try:
            if self._render:
                name = self._render(event)
                return name, fence_id(name)
            fields = self._fields[event.type]
            if len(fields) == 1 and type(number := event.key[fields[0]]) is int and abs(number) < 2**63:
                return number, str(number)  # What the rest comes to.
            key = {field: event.key[field] for field in fields}
        except KeyError as field:
            raise missing_key(field) from None
        if len(key) > 1:
            return {field: exact(value, field) for field, value in key.items()}, fence_id(key)
        ((only, value),) = key.items()
        return exact(value, only), fence_id(value)


def fence_id(id: KeyValue | dict[str, KeyValue]) -> str:
    """Canonical JSON, which is the same wherever MongoDB finds two ids equal, as it does 7 and 7.0."""
    if isinstance(id, dict):
        return subject_of(id)
    return exact_encoder.encode(id).decode() if isinstance(id, str) else key_text(id)


def groups(places: Iterable[str | Reject]) -> Iterator[list[str]]:
    group, size = [], 0
    for name in (place for place in places if isinstance(place, str)):
        group.append(name)
        if (size := size + len(name) + 16) > _QUERY_CHARS:
            yield group
            group, size = [], 0
    if group:
        yield group


def _is_key_value(value: Any) -> bool:
    if isinstance(value, Decimal128 | float):
        return isinstance(plain(value), Decimal)
    return isinstance(value, str | int)
