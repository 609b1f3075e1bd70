"""Compiles one configured call, and makes its request for an event. No I/O."""

import hashlib
import re
from collections.abc import Collection
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, urlencode, urlsplit

import httpx
import msgspec

from ...runtime.errors import remember_secrets
from ...schemas.events.event import exact_encoder
from ...schemas.template import Template
from ..base import Reject
from ..effect import Intent
from ..options import option
from .options import CallOptions, HttpOptions
from .replies import Reader
from .values import ABSENT, Render, Scope, form_fields

MAX_LINE_BYTES = 8192
FORM = b"application/x-www-form-urlencoded"
_METHODS = {"update": "PUT", "upsert": "PUT", "delete": "DELETE", "lookup": "GET"}
_SECRET_NAME = re.compile(r"(?i)auth|key|token|secret|password|cookie|signature|credential")
IN_URL = "/?:@!$&'()*+,;=%[]"
_IN_HEADER = "".join(map(chr, range(32, 127))).replace("%", "")


class Outgoing(NamedTuple):
    method: str
    origin: SplitResult
    target: bytes
    """The path and the query."""
    headers: list[tuple[bytes, bytes]]
    body: bytes


def split_url(url: str) -> tuple[SplitResult, str]:
    """The origin, which no value can reach, and the template of the path and the query."""
    found = re.fullmatch(r"(?i)(https?://([^/?#]+))([^#]*)", url)
    if found and "@" in found[2]:
        raise ValueError("give credentials under auth, not in the address")
    if found and re.search("[{}]", found[2]):
        raise ValueError("values cannot choose the host or the port; put '/' before the first field")
    try:
        origin = httpx.URL(found[1] if found else "")
    except httpx.InvalidURL:
        origin = httpx.URL()
    port = 1 if origin.port is None else origin.port
    if not (found and re.fullmatch(rb"[\w.:-]+", origin.raw_host) and 0 < port < 65536):
        raise ValueError("write an address such as https://crm.example/contacts, without a '#'")
    rest = found[3] if found[3].startswith("/") else f"/{found[3]}"
    return urlsplit(f"{origin.scheme}://{origin.netloc.decode()}"), rest


def usual_headers(origin: SplitResult) -> dict[bytes, bytes]:
    return {b"host": origin.netloc.encode(), b"user-agent": b"laneway", b"accept": b"application/json"}


def _into_url(value: str) -> str:
    return value if value.isascii() and value.isalnum() else quote(value, "")


def _into_header(value: str) -> str:
    return re.sub("^ | $", "%20", quote(value, _IN_HEADER))


class Endpoint:
    def __init__(
        self, name: str, call: CallOptions, target: HttpOptions, fields: Collection[str] | None, links: bool
    ) -> None:
        self.name = name
        self.method = call.method or _METHODS.get(name, "POST")
        self.repeatable = self.method in ("PUT", "DELETE") if call.repeatable is None else call.repeatable
        linked = links and name not in ("create", "upsert", "lookup")
        scope = Scope(target.needs, fields, linked)
        with option(f"{name}.url"):
            self._compile_url(call.url, scope)
        self._form = call.encoding == "form"
        whole = (
            call.body is None and name in ("create", "update", "upsert", "webhook") and self.method != "GET"
        )
        self._verbatim = whole and not self._form
        shape = "{payload}" if whole and self._form else call.body
        with option(f"{name}.body"):
            self._body = None if shape is None else scope.structure(shape)
        self._compile_headers(call, target, scope)
        self.reader = Reader(name, f"{name}: {self.method} to {self.origin.netloc}", call, target)
        self.needs = {".".join(slot.path) for slot in scope.slots if slot.root == "needs"}
        self.parses = any(slot.root in ("", "payload") for slot in scope.slots)
        self._state = [slot for slot in scope.slots if slot.root != "remote_id"]
        # Not the query or the headers, where a key may be replaced without anything changing remotely.
        self._recipe = exact_encoder.encode([self.method, call.url.partition("?")[0], shape])

    def _compile_url(self, url: str, scope: Scope) -> None:
        self.origin, rest = split_url(url)
        template = Template(rest)
        template.literals = [quote(literal, IN_URL) for literal in template.literals]
        self._target = scope.text(template, _into_url)
        path, _, query = "\0".join(template.literals).partition("?")
        self._filled = [index for index, segment in enumerate(path.split("/")) if "\0" in segment]
        for name, _, value in (pair.partition("=") for pair in query.split("&")):
            if _SECRET_NAME.search(name) and "\0" not in value:
                remember_secrets("secret", value)

    def _compile_headers(self, call: CallOptions, target: HttpOptions, scope: Scope) -> None:
        fixed = usual_headers(self.origin) | {b"accept-encoding": b"identity"}
        if self._verbatim or self._body:
            fixed[b"content-type"] = FORM if self._form else b"application/json"
        written = {
            name.lower(): (f"{place}.{name}", text)
            for place, headers in (("headers", target.headers), (f"{self.name}.headers", call.headers))
            for name, text in headers.items()
        }
        taken = {"authorization": "auth"} if target.auth else {}
        if target.idempotency_ttl:
            taken[target.idempotency_header.lower()] = "idempotency_ttl"
        self._templated: list[tuple[bytes, Render]] = []
        for name, (place, text) in written.items():
            with option(place):
                if name in taken:
                    raise ValueError(f"{taken[name]} sets this header; remove one of them")
                template = Template(text)
                fixed.pop(name.encode(), None)
                if template.fields:
                    self._templated.append((name.encode(), scope.text(template, _into_header)))
                else:
                    fixed[name.encode()] = template.literals[0].encode()
            if _SECRET_NAME.search(name) and not template.fields:
                remember_secrets("secret", template.literals[0].rpartition(" ")[2])
        self._fixed = list(fixed.items())

    def digest(self, intent: Intent, data: dict[str, Any]) -> str:
        """Of everything that the request takes from the event."""
        values = [() if (value := slot.find(intent, data)) is ABSENT else (value,) for slot in self._state]
        text = self._recipe + exact_encoder.encode([intent.event.deleted, values])
        return hashlib.sha256(text + intent.event.payload if self._verbatim else text).hexdigest()[:32]

    def vague(self, intent: Intent, data: dict[str, Any]) -> bool:
        """Whether a value that it needs is null or empty, with which a search might match anything."""
        return any(slot.find(intent, data) in (None, "", ABSENT) for slot in self._state if not slot.optional)

    def request(self, intent: Intent, data: dict[str, Any]) -> Outgoing:
        target = self._target(intent, data)
        if self._filled:
            segments = target.partition("?")[0].split("/")
            # Servers resolve these even when they are percent-encoded.
            if any(segments[index] in ("", ".", "..") for index in self._filled):
                problem = "a value makes a part of the path empty, '.' or '..', which is another address"
                raise Reject(f"{self.name}: {problem}", code="bad_value")
        headers = [
            (name, value.encode())
            for name, render in self._templated
            if (value := render(intent, data).strip())
        ]
        if len(target) > MAX_LINE_BYTES or (headers and max(len(v) for _, v in headers) > MAX_LINE_BYTES):
            problem = f"values make the address or a header longer than {MAX_LINE_BYTES} bytes"
            raise Reject(f"{self.name}: {problem}", code="bad_value")
        return Outgoing(
            self.method, self.origin, target.encode(), self._fixed + headers, self._content(intent, data)
        )

    def _content(self, intent: Intent, data: dict[str, Any]) -> bytes:
        if self._body is None:
            return self._plain(intent) if self._verbatim else b""
        value = self._body(intent, data)
        if value is ABSENT:
            return b""
        if not self._form:
            return exact_encoder.encode(value)
        if not isinstance(value, dict):
            raise Reject(f"{self.name}: the body of a form must be a table", code="bad_value")
        return urlencode(list(form_fields(value))).encode()

    def _plain(self, intent: Intent) -> bytes:
        event = intent.event
        if self.name != "webhook":
            return event.payload
        envelope: dict[str, Any] = {
            "type": f"{event.type}.{'deleted' if event.deleted else 'changed'}",
            "timestamp": event.time,
            "tenant": event.tenant,
            "key": event.key,
            "version": event.version,
            "data": msgspec.Raw(event.payload),
        }
        history = {"change": event.change, "changed": event.changed, "old": event.old}
        envelope |= {name: value for name, value in history.items() if value is not None}
        return exact_encoder.encode(envelope)
