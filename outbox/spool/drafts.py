"""The rules of `laneway.publish` in SQL, for a node that has no Postgres. A test holds the two together."""

import hashlib
import itertools
import re
import secrets
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from ...runtime.errors import suggest
from ...schemas.config import Config
from ...schemas.events.event import exact_encoder, exact_json
from ...schemas.events.wire import MAX_SUBJECT_BYTES, MAX_TENANT_BYTES, key_text, subject_of
from ...schemas.template import Template
from ..publishing.api import _check, _json
from ..publishing.errors import InvalidEvent
from .rows import Entry, now

MAX_ID_BYTES = 256
MAX_LINK_KEY_BYTES = 1024
MAX_METADATA_BYTES = 16384
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-|\Z)")
_KINDS = {dict: "an object", list: "an array", type(None): "null"}
_encode, _decode = exact_encoder.encode, exact_json.decode

#: Whether the caller chose the id, the event, and the event as it is stored.
Draft = tuple[bool, Entry, bytes]


class _Type(NamedTuple):
    name: str
    key: list[str]
    tenant: str | None
    link: Template | None


class Drafter:
    def __init__(self, config: Config, node: str) -> None:
        self._node, self._max_bytes, self._declared = node, config.max_event_bytes, config.declared_types
        self._new_id = _Ids().new
        self._types = {
            name.lower(): _Type(
                name, sorted(it.key), it.tenant, Template(it.link_key) if it.link_key else None
            )
            for name, it in config.declared_types.items()
            if it.key and not it.table
        }
        self._checks = {kind.name: _schema_check(config, kind.name) for kind in self._types.values()}

    def draft(
        self,
        type: str,
        payload: Mapping[str, Any],
        *,
        id: str | None = None,
        op: str = "upsert",
        link_key: str | None = None,
        tenant: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        traceparent: str | None = None,
        correlation_id: str | None = None,
        parent_id: str | None = None,
    ) -> Draft:
        kind = self._types.get(type) or self._type(type)
        if op != "upsert" and (op := str(op).lower()) not in ("upsert", "delete"):
            raise InvalidEvent(f"op is {op!r:.100}; write 'upsert' or 'delete'")
        body, data = self._payload(payload)
        if (check := self._checks[kind.name]) and op == "upsert":  # A delete needs only its key.
            check(body)
        if id is not None:
            _check_text(id, "id", MAX_ID_BYTES)
        if correlation_id is not None:
            _check_text(correlation_id, "correlation_id", MAX_ID_BYTES)
        if parent_id is not None:
            _check_text(parent_id, "parent_id", MAX_ID_BYTES)
        if link_key is not None:
            _check_text(link_key, "link_key", None)
        if tenant is not None or kind.tenant:
            tenant = _tenant(kind, data, tenant)
        if traceparent:
            _check_text(traceparent, "traceparent", None)
            if len(traceparent) > 255 or not _TRACEPARENT.match(traceparent):
                raise InvalidEvent("traceparent must be a W3C one: 00-<32 hex digits>-<16 hex digits>-01")
        subject = _subject(kind, data)
        lane = link_key or (kind.link and _declared_lane(kind, kind.link, data, tenant))
        lane = lane or _own_lane(kind, data, tenant)
        if len(lane) * 4 > MAX_LINK_KEY_BYTES and len(raw := lane.encode()) > MAX_LINK_KEY_BYTES:
            lane = f"{lane[:200]}#{hashlib.sha256(raw).hexdigest()}"
        time = now()
        entry = Entry(
            id or self._new_id(time),
            self._node,
            time,
            kind.name,
            subject,
            lane,
            msgspec.Raw(body),
            "upsert" if op == "upsert" else "delete",
            tenant,
            None if metadata is None else _metadata(metadata),
            traceparent or None,
            correlation_id,
            parent_id,
        )
        return id is not None, entry, _encode(entry)

    def _type(self, written: str) -> _Type:
        folded = str(written).lower()
        if folded in self._types:
            return self._types[folded]
        if folded in map(str.lower, self._declared):
            raise InvalidEvent(
                f"type '{written}' is captured from a table, so Postgres gives its versions; "
                "declare a type of its own for what the node writes"
            )
        raise InvalidEvent(f"no type {written!r:.100}; {suggest(folded, self._declared)}")

    def _payload(self, payload: object) -> tuple[bytes, dict[str, Any]]:
        try:
            body = _encode(payload)
            data = _decode(body) if len(body) <= self._max_bytes else {}
            # NaN is written as null, and then no longer equals what was given.
            plain = (92 not in body or b"\\u0000" not in body) and (
                b"null" not in body or data == payload or not data
            )
        except (TypeError, ValueError, ArithmeticError, RecursionError, msgspec.MsgspecError):
            plain = False
        if not plain:
            try:
                body = _json(payload, "payload").encode()
                data = _decode(body)
            except (UnicodeError, ArithmeticError, RecursionError, msgspec.MsgspecError) as error:
                raise InvalidEvent(f"the payload cannot be written as JSON: {error}") from None
        if not isinstance(data, dict):
            raise InvalidEvent(f"the payload must be a JSON object, and it is {type(payload).__name__}")
        # Postgres counts a space after each comma and colon.
        if (
            len(body) * 2 > self._max_bytes
            and (size := len(msgspec.json.format(body, indent=0))) > self._max_bytes
        ):
            raise InvalidEvent(
                f"the payload has {size} bytes, and max_event_bytes is {self._max_bytes}; shrink it, or "
                "raise the limit here and at the centre"
            )
        return body, data


def _schema_check(config: Config, name: str) -> Callable[[bytes], None] | None:
    schema = config.schema(name)
    if schema is None:
        return None
    from ...schemas.avro.encoder import AvroEncoder  # Only a node with schemas loads fastavro.
    from ...schemas.avro.values import Mismatch

    encoder = AvroEncoder(schema)

    def check(payload: bytes) -> None:
        try:
            encoder.check(payload)
        except Mismatch as error:
            raise InvalidEvent(f"the payload breaks the schema of '{name}': {error}") from None

    return check


class _Ids:
    """UUIDs of version 7, whose order in time keeps their index cheap to fill and to purge.

    They count from a random start, since asking the system for each would give up the GIL.
    """

    def __init__(self) -> None:
        self._middle = f"-7{secrets.randbits(12):03x}-{0x8000 | secrets.randbits(14):04x}-"
        self._count = itertools.count(2**44 + secrets.randbits(47))
        self._head = -1, ""

    def new(self, microseconds: int) -> str:
        ms, head = self._head
        if ms != microseconds // 1000:
            ms = microseconds // 1000
            self._head = ms, head = ms, f"{ms >> 16:08x}-{ms & 0xFFFF:04x}{self._middle}"
        return head + hex(next(self._count))[2:]


def _check_text(value: object, name: str, max_bytes: int | None) -> None:
    if not isinstance(value, str) or not value:
        raise InvalidEvent(f"{name} must be text that is not empty; give that, or leave it out")
    _check(value, name)
    if max_bytes and len(value.encode()) > max_bytes:
        raise InvalidEvent(f"{name} must have at most {max_bytes} bytes")


def _tenant(kind: _Type, data: dict[str, Any], given: str | None) -> str | None:
    found = data.get(kind.tenant) if kind.tenant else None
    in_payload = None if found is None else _text(found) or None
    tenant = in_payload if given is None or given == "" else given
    if tenant is not None:
        _check_text(tenant, "the tenant", MAX_TENANT_BYTES)
    if in_payload is not None and tenant != in_payload:
        raise InvalidEvent(f"tenant differs from the payload's field '{kind.tenant}'; give one of them")
    if kind.tenant and tenant is None and kind.tenant not in data:
        raise InvalidEvent(
            f"type '{kind.name}' needs its tenant, in a delete too; add the field '{kind.tenant}', "
            "or pass tenant"
        )
    return tenant


def _metadata(metadata: object) -> str:
    parsed = _decode(_json(metadata, "metadata"))
    if not isinstance(parsed, dict) or len((text := _printed(parsed)).encode()) > MAX_METADATA_BYTES:
        raise InvalidEvent(f"metadata must be a JSON object of at most {MAX_METADATA_BYTES} bytes")
    return text


def _subject(kind: _Type, data: dict[str, Any]) -> str:
    key, fractions = {}, False
    for field in kind.key:
        key[field] = value = data.get(field)
        if type(value) in _KINDS:
            raise InvalidEvent(
                f"a payload of type '{kind.name}' needs its key field '{field}' as a string, a number or a "
                f"boolean, and it is {_KINDS[type(value)] if field in data else 'missing'}"
            )
        if type(value) is Decimal:
            fractions = bool(_text(value))
    subject = subject_of(key).encode() if fractions else _encode(key)  # type: ignore[arg-type]
    if len(subject) > MAX_SUBJECT_BYTES:
        raise InvalidEvent(
            f"the key has {len(subject)} bytes as JSON, and the limit is {MAX_SUBJECT_BYTES}; "
            "use a shorter key"
        )
    return subject.decode()


def _own_lane(kind: _Type, data: dict[str, Any], tenant: str | None) -> str:
    if len(kind.key) == 1:
        lane = f"{kind.name}:{key_text(data[kind.key[0]])}"
    else:
        lane = ":".join([kind.name, *(_escaped(key_text(data[field])) for field in kind.key)])
    return lane if tenant is None else f"{_escaped(tenant)}/{lane}"


def _declared_lane(kind: _Type, link: Template, data: dict[str, Any], tenant: str | None) -> str | None:
    """None if one of its fields is null."""
    lane, whole = link.literals[0], True
    for field, literal in zip(link.fields, link.literals[1:], strict=True):
        if field not in data and (field != "tenant" or tenant is None):
            raise InvalidEvent(
                f"the link key of type '{kind.name}' needs the field '{field}', in a delete too; add it, "
                "or pass link_key"
            )
        value = data.get(field, tenant)
        whole = whole and value is not None
        lane += _text(value) + literal
    return lane if whole else None


def _escaped(part: str) -> str:
    return part.replace("%", "%25").replace(":", "%3A").replace("/", "%2F")


def _text(value: Any) -> str:
    if type(value) in _KINDS:
        return _printed(value)
    return key_text(_bounded(value) if type(value) is Decimal else value)


def _bounded(number: Decimal) -> Decimal:
    if abs(number.adjusted()) > MAX_METADATA_BYTES:
        raise InvalidEvent(
            "a number in the key, the link key, the tenant or the metadata has too many digits"
        )
    return number


def _printed(value: Any) -> str:
    """As Postgres prints a `jsonb`."""
    if isinstance(value, dict):
        names = sorted(value, key=lambda name: (len(name.encode()), name.encode()))
        return "{" + ", ".join(f"{_printed(name)}: {_printed(value[name])}" for name in names) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_printed, value)) + "]"
    if isinstance(value, Decimal):
        return format(_bounded(value) or abs(value), "f")
    return _encode(value).decode()
