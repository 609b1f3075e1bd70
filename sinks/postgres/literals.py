"""The text of a value, for the few types that Postgres cannot read back from what its own `to_json` wrote."""

import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

import msgspec
from msgspec import Raw

from ...schemas.events.wire import Hint
from ..absent import raw_members
from .table import Cursor, sql_file

#: A `json` value whose text matters travels as an object with this one key, which no document can have.
EXACT_JSON = secrets.token_hex(16)
_items = msgspec.json.Decoder(list[Raw]).decode
_JSON, _VECTORS = ("json_in", "jsonb_in"), ("int2vectorin", "oidvectorin")
#: Money as it is captured: in the locale C, or as a number.
_AMOUNT = re.compile(r'"-?\$[0-9,]+\.[0-9]+"|-?[0-9]+(\.[0-9]+)?')


@dataclass(frozen=True)
class Type:
    reader: str
    """The input function of the type under any domains."""
    delimiter: str = ","
    element: "Type | None" = None
    members: Mapping[str, "Type"] | None = None
    unchecked: bool = False
    """It is a domain over a type without binary input, which Postgres fails to check inside JSON."""
    point: str | None = None
    """For money under another locale than C, the decimal point that the server reads."""

    @property
    def listlike(self) -> bool:
        """Whether a value can be a list, which in an array would be taken for another dimension."""
        return self.reader in (*_JSON, *_VECTORS, "array_in")

    @property
    def needs_text(self) -> bool:
        parts = [self.element] if self.element else (self.members or {}).values()
        return (
            self.reader in ("hstore_in", *_VECTORS)
            or self.point is not None
            or (self.element is not None and self.element.listlike)
            or any(part.unchecked or part.needs_text for part in parts)
        )

    def text(self, value: Raw) -> str | None:
        """What has not the type's shape is passed on as it is, for Postgres to refuse."""
        first = bytes(memoryview(value)[:1])
        if first == b"n":
            return None
        if self.point and (amount := _AMOUNT.fullmatch(bytes(value).decode())):
            return re.sub('["$,]', "", amount[0]).replace(".", self.point)
        if first == b'"' and self.reader not in _JSON:
            return msgspec.json.decode(value, type=str)
        if first == b"[" and self.element:
            return self._array(self.element, value)
        if first == b"[" and self.reader in _VECTORS:
            return " ".join(_TEXT.text(item) or "null" for item in _items(value))
        if first == b"{" and self.reader == "hstore_in":
            pairs = raw_members(value).items()
            return ",".join(f"{_quoted(name)}=>{_quoted(_TEXT.text(it))}" for name, it in pairs)
        if first == b"{" and self.members is not None:
            given = raw_members(value)
            texts = [kind.text(given[name]) if name in given else None for name, kind in self.members.items()]
            return f"({','.join(_quoted(text, null='') for text in texts)})"
        return bytes(value).decode()

    def exact(self, value: Raw, hint: Hint) -> object:
        """What to send for a captured value with this hint. Where the types differ, that is the value."""
        if self.reader in _JSON and not isinstance(hint, str):
            return value if hint[0].endswith("=") else {EXACT_JSON: bytes(value).decode().join(hint)}
        if isinstance(hint, str) and self._reads(value):
            return hint
        if not isinstance(hint, str) and hint[0].endswith("=") and self.element and not self.element.listlike:
            return f"{hint[0]}{self.text(value)}"
        return self.text(value) if self.needs_text else value

    def _reads(self, value: Raw, nested: bool = False) -> bool:
        """Whether the source's text for this value means the same here."""
        first = bytes(memoryview(value)[:1])
        if first == b"[" and self.element:
            return all(self.element._reads(it, True) or self._reads(it, True) for it in _items(value))
        if first == b"{" and self.members is not None:
            given = raw_members(value)
            return list(given) == list(self.members) and all(
                kind._reads(given[name], True) for name, kind in self.members.items()
            )
        structured = self.element is not None or self.members is not None
        return nested and (first == b"n" or not (structured or self.point))

    def _array(self, element: "Type", value: Raw) -> str:
        items = [
            self._array(element, item)
            if bytes(memoryview(item)[:1]) == b"[" and not element.listlike
            else _quoted(element.text(item))
            for item in _items(value)
        ]
        return "{" + element.delimiter.join(items) + "}"


_TEXT = Type("textin")


def types_of(cursor: Cursor) -> Callable[[int], Type]:
    """Gives the type with an oid."""
    describe = cache(lambda oid: cursor.execute(sql_file("type"), [oid]).fetchall()[0])

    def of(oid: int, domain: bool = False) -> Type:
        under, reader, binary, delimiter, element, members = describe(oid)
        if under:
            return of(under, domain=True)
        return Type(
            reader,
            delimiter,
            of(element) if reader == "array_in" else None,
            {name: of(each) for name, each in members.items()} if reader == "record_in" else None,
            domain and not binary,
            _money_point(cursor) if reader == "cash_in" else None,
        )

    return of


def _money_point(cursor: Cursor) -> str | None:
    shown = cursor.execute("SELECT 1.5::money::text").fetchall()[0][0]
    return None if shown == "$1.50" else next(iter(re.findall(r"1(\D)5", shown)), ".")


def _quoted(text: str | None, null: str = "NULL") -> str:
    return null if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
