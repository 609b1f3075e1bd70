"""Which object holds a record, and which record an object's name stands for."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import unquote

from ...schemas.events.event import Event
from ...schemas.events.wire import key_text
from ...schemas.template import Template, destination, origin
from ..base import OptionError, Reject, missing_key
from ..options import option
from ..reading import StoredKey

MAX_NAME_BYTES = 1024
#: No record has this name, since a '%' in a value is always encoded.
PROBE = "_laneway%probe"
#: Separators, and the control characters, which break the XML of a listing.
_ESCAPE = "/\\\x7f" + "".join(map(chr, range(1, 32)))
_TABLE = {ord(char): f"%{ord(char):02X}" for char in _ESCAPE + "%"}
#: Stores and proxies resolve or refuse these parts of a path.
_UNSAFE = re.compile(r"\s*\.\.?\s*|")
_EMPTY = "%00"


class Names:
    """With a template, `<prefix>/<template>`. Without, `<prefix>/<type>/[<tenant>/]<key fields>.json`."""

    def __init__(self, prefix: str, template: str | None, keys: Mapping[str, Sequence[str]]) -> None:
        self._prefix = prefix.removesuffix("/") + "/" if prefix else ""
        self._keys = keys
        _require_path("prefix", self._prefix + "x")
        with option("key"):
            self._render = destination(template, keys, _ESCAPE) if template else None
            self._parse = origin(template, keys, _ESCAPE) if template else None
        starts = [f"{name.lower()}/" for name in keys]
        if template:
            literals = Template(template).literals
            _require_path("key", "x".join(literals))
            starts = [literals[0]]
        self.listings = [self._prefix + start for start in starts]
        """Every record's name starts with one of these."""
        folder, slash, _ = (self.listings[0] if template else self._prefix).rpartition("/")
        self.probe = folder + slash + PROBE

    def of(self, event: Event) -> str:
        try:
            if self._render:
                parts = self._render(event).split("/")
            else:
                values = [key_text(event.key[field]) for field in self._keys[event.type]]
                owner = [event.type.lower(), event.tenant] if event.tenant else [event.type.lower()]
                parts = [part.translate(_TABLE) for part in (*owner, *values)]
                parts[-1] += ".json"
        except KeyError as field:
            raise missing_key(field) from None
        name = self._prefix + "/".join(map(_safe, parts))
        if len(name.encode()) > MAX_NAME_BYTES:
            raise Reject(f"the object's key is over {MAX_NAME_BYTES} bytes; shorten it", code="invalid_key")
        return name

    def stored(self, name: str) -> StoredKey | None:
        """None for a name under one of `listings` that no record gives."""
        parts = [_unsafe(part) for part in name.removeprefix(self._prefix).split("/")]
        if self._prefix + "/".join(map(_safe, parts)) != name:
            return None
        if self._parse:
            found = self._parse("/".join(parts))
            return StoredKey(*found) if found else None
        parts[-1] = parts[-1].removesuffix(".json")
        values = [unquote(part) for part in parts[1:]]
        if not name.endswith(".json") or [value.translate(_TABLE) for value in values] != parts[1:]:
            return None
        for kind, fields in self._keys.items():
            if kind.lower() == parts[0]:
                tenant = values.pop(0) if len(values) == len(fields) + 1 and values[0] else None
                if len(values) == len(fields):
                    return StoredKey(dict(zip(fields, values, strict=True)), kind, tenant)
        return None


def _safe(part: str) -> str:
    return (part.replace(".", "%2E") or _EMPTY) if _UNSAFE.fullmatch(part) else part


def _unsafe(part: str) -> str:
    original = "" if part == _EMPTY else part.replace("%2E", ".")
    return original if _UNSAFE.fullmatch(original) else part


def _require_path(option: str, path: str) -> None:
    if any(_UNSAFE.fullmatch(part) for part in path.split("/")) or not path.isprintable():
        raise OptionError(option, "write a path such as copies/orders, with no empty, '.' or '..' part")
