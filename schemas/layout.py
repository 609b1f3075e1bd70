"""A type's fields with their Postgres types, from which a destination is made."""

from collections.abc import Mapping
from typing import NamedTuple

_DIGITS = {"int2": 5, "int4": 10, "int8": 19}
_TEXTS = ("bpchar", "varchar", "text")
_TIMES = ("time", "timetz", "timestamp", "timestamptz")
#: Along each, a value can always be cast to a later type.
_LADDERS = (
    ("int2", "int4", "int8", "numeric"),
    ("int2", "int4", "float8"),
    ("float4", "float8", "numeric"),
    ("date", "timestamp", "timestamptz"),
    ("time", "timetz"),
    ("json", "jsonb"),
    ("cidr", "inet"),
    _TEXTS,
)


class Kind(NamedTuple):
    name: str
    """As `pg_type` has it, under any domains and arrays. An enum is `text`, and a composite is `jsonb`."""
    sizes: tuple[int, ...] = ()
    """What stands in brackets after the name."""
    array: bool = False

    @classmethod
    def of(cls, name: str, modifier: int, array: bool) -> "Kind":
        sizes: tuple[int, ...] = ()
        if modifier >= 0 and name == "numeric":
            sizes = (modifier - 4) >> 16, (((modifier - 4) & 0x7FF) ^ 1024) - 1024
        elif modifier >= 0 and name in (*_TEXTS, *_TIMES, "bit", "varbit"):
            sizes = (modifier - 4 * (name in _TEXTS),)
        return cls(name, sizes, array)

    def widened(self, new: "Kind") -> "Kind | None":
        """What its column must become to hold the new kind's values too. None if nothing will do."""
        if self.array != new.array:
            return None
        if self.name == new.name:
            return self if self._holds(new) else new if new._holds(self) else self._replace(sizes=())
        for ladder in _LADDERS:
            if self.name in ladder and new.name in ladder:
                low, high = sorted((self, new), key=lambda kind: ladder.index(kind.name))
                return high if high._holds(low) else high._replace(sizes=())
        return new._replace(sizes=()) if new.name in _TEXTS[1:] else None

    def _holds(self, other: "Kind") -> bool:
        sizes = (_DIGITS[other.name], 0) if other.name in _DIGITS else other.sizes
        if not (self.sizes and sizes):
            return not self.sizes
        whole = self.sizes[0] - sum(self.sizes[1:]) >= sizes[0] - sum(sizes[1:])
        return whole and self.sizes[1:] >= sizes[1:]


class Field(NamedTuple):
    kind: Kind
    origin: str = ""
    """What its column keeps through a rename. Empty where there is no such thing."""


class Layout(NamedTuple):
    fields: Mapping[str, Field]
    key: tuple[str, ...]
    tenant: str | None = None
    """The tenant's field, if a key is unique only within a tenant."""

    def picked(self, fields: Mapping[str, str], renamed: Mapping[str, str]) -> "Layout":
        """After a target's `fields`, which has `renamed` these fields of the key."""
        found = {renamed.get(name, name): self.fields[name] for name in self.key}
        for new, old in fields.items():
            if old in self.fields or old.partition(".")[0] in self.fields:
                found[new] = self.fields.get(old, Field(Kind("jsonb")))
        tenant = next((new for new, old in fields.items() if old == self.tenant), self.tenant)
        if tenant and self.tenant:
            found[tenant] = self.fields[self.tenant]
        return Layout(found, tuple(renamed.get(name, name) for name in self.key), tenant)
