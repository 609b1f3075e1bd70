"""How a record is named and stored in an OpenSearch index, and how its name is read back."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from ...schemas.events.event import Event, exact_encoder
from ...schemas.events.wire import key_text
from ..base import missing_key
from ..fence import FORMAT
from ..reading import StoredKey

OWN = "_laneway"
MAPPING = {
    "dynamic": False,
    "properties": {
        "deleted": {"type": "boolean", "meta": {"format": str(FORMAT)}},
        "type": {"type": "keyword"},
        "tenant": {"type": "keyword"},
    },
}
LIVE = {"bool": {"must_not": {"term": {f"{OWN}.deleted": True}}}}
MAX_ID_BYTES = 512  # One longer id fails the whole bulk request.

_ESCAPES = {ord(char): f"%{ord(char):02X}" for char in "%:@#"}
_ACTION = b'{"index":{"_id":%b,"version":%d,"version_type":"external"%b}}\n'
_NO_PIPELINE = b',"pipeline":"_none"'
_encode = exact_encoder.encode
#: A tombstone of no record.
PROBE = f"{OWN}:probe"
PROBE_LINES = b'{"index":{"_id":%b%b}}\n%b\n' % (
    _encode(PROBE),
    _NO_PIPELINE,
    _encode({OWN: {"deleted": True, "type": OWN, "version": 1}}),
)


class Documents:
    """An id holds the type and the tenant: a version check cannot also ask whose document it replaces."""

    def __init__(self, keys: Mapping[str, Sequence[str]]) -> None:
        self._types = {name.lower(): (name, sorted(key)) for name, key in keys.items()}

    def id(self, event: Event) -> str:
        try:
            return self._id(event.type.lower(), event.key, event.tenant)
        except KeyError as field:
            raise missing_key(field) from None

    def lines(self, event: Event, external: int) -> bytes:
        """The event's two lines in a bulk request. The payload is not parsed, so its numbers stay exact."""
        id = self.id(event)
        own = b'%b,"version":%d' % (_own(event.type, event.tenant, event.deleted), event.version)
        if "#" in id:
            own += b',"key":%b' % _encode(event.key)
        if event.deleted:  # An ingest pipeline could drop the tombstone, or miss a field in it.
            return b"%b%b}}\n" % (_ACTION % (_encode(id), external, _NO_PIPELINE), own)
        # In JSON a line break is never more than a space. In a bulk request it would start an action.
        fields = event.payload.replace(b"\n", b" ").lstrip()[1:].lstrip()
        comma = b"" if fields.startswith(b"}") else b","
        return b"%b%b}%b%b\n" % (_ACTION % (_encode(id), external, b""), own, comma, fields)

    def lowered(self, event: Event, source: Mapping[str, Any], external: int) -> bytes:
        """The lines that store a document as it is, with its fence just below the event's version."""
        document = {**source, OWN: {**source[OWN], "version": event.version - 1}}
        return b"%b%b\n" % (_ACTION % (_encode(self.id(event)), external, _NO_PIPELINE), _encode(document))

    def touch(self, event: Event) -> bytes:
        """The lines of an update that changes nothing."""
        return b'{"update":{"_id":%b}}\n{"doc":{}}\n' % _encode(self.id(event))

    def key(self, id: str, own: Mapping[str, Any]) -> StoredKey | None:
        """The record that has this id, if one of this target's can."""
        name, _, tenant = id.partition("@")
        kind, *values = name.split(":")
        if kind not in self._types:
            return None
        declared, fields = self._types[kind]
        key: dict[str, Any] = dict(zip(fields, map(unquote, values), strict=False))
        owner = unquote(tenant) or None
        if "#" in id:
            key, owner = own.get("key", {}), own.get("tenant")
        if key.keys() >= set(fields) and self._id(kind, key, owner) == id:
            return StoredKey(key, declared, owner)
        return None

    def _id(self, kind: str, key: Mapping[str, Any], tenant: str | None) -> str:
        id = kind
        for field in self._types[kind][1]:
            value = key[field]
            id += f":{value}" if type(value) is int else f":{key_text(value).translate(_ESCAPES)}"
        if tenant:
            id += f"@{tenant.translate(_ESCAPES)}"
        if len(id) > MAX_ID_BYTES // 4 and len(id.encode()) > MAX_ID_BYTES:
            return f"{kind}:#{hashlib.sha256(id.encode()).hexdigest()}"
        return id


@lru_cache(maxsize=1024)
def _own(kind: str, tenant: str | None, deleted: bool) -> bytes:
    """The start of a document, up to the end of Laneway's own object, which is left open."""
    own = {"deleted": deleted, "type": kind.lower()} | ({"tenant": tenant} if tenant else {})
    return _encode({OWN: own})[:-2]
