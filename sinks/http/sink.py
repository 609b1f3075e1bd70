"""Calls an HTTP API for each event."""

import asyncio
import hashlib
import uuid
from collections.abc import Sequence

from ...runtime.errors import remember_secrets
from ..base import OptionError, SinkContext
from ..effect import Call, Effect, Intent, Reply, Throttled
from ..nesting import readable_data, too_deep
from .auth import Tokens, basic, signature
from .client import Client
from .options import CallOptions, HttpOptions
from .replies import Answer
from .requests import Endpoint, Outgoing

_OWN_CALLS = ("create", "update", "upsert", "delete", "lookup", "webhook")
#: With these, `Retry-After` says how long the whole service is away, though the call may have taken effect.
_AWAY = (502, 503, 504)
MAX_AWAY_SECONDS = 3600.0


class HttpSink(Effect):
    Options = HttpOptions
    layout = tuple(
        f"{call}.{part}"
        for call in ("create", "update", "upsert", "webhook", "associations.*")
        for part in ("body", "encoding")
    )
    options: HttpOptions

    def __init__(self, options: HttpOptions, context: SinkContext) -> None:
        self.options, self.needs_change = options, options.webhook is not None
        calls: dict[str, CallOptions] = {
            name: call for name in _OWN_CALLS if (call := getattr(options, name))
        }
        calls |= {f"associations.{name}": call for name, call in options.associations.items()}
        first = next(name for name in ("create", "upsert", "webhook") if name in calls)
        self.links, self.finds = calls[first].id is not None, "lookup" in calls
        _check_ids(calls, self.links)
        self._endpoints = {
            name: Endpoint(name, call, options, context.fields, self.links) for name, call in calls.items()
        }
        self._first = self._endpoints[first]
        self._later = self._endpoints.get("update" if options.create else first)
        self._delete = self._endpoints.get("webhook" if options.webhook else "delete")
        self._associations = [each for name, each in self._endpoints.items() if name not in _OWN_CALLS]
        self._key_header = options.idempotency_header.lower().encode() if options.idempotency_ttl else None
        self._client = Client(options, context)
        self._away_until, self._away_reason = 0.0, ""
        self._tokens: Tokens | None = None
        self._credentials: list[tuple[bytes, bytes]] = []
        if (auth := options.auth) and auth.kind == "oauth2":
            self._tokens = Tokens(auth, self._client)
        elif auth and auth.kind == "basic":
            self._credentials = [(b"authorization", basic(auth.username, auth.password))]
        elif auth:
            remember_secrets("secret", auth.token)
            self._credentials = [(b"authorization", f"Bearer {auth.token}".encode())]

    def call(self, intent: Intent) -> Call | None:
        if intent.event.deleted:
            endpoint = None if self.links and intent.remote_id is None else self._delete
            return self._call(endpoint, endpoint, intent) if endpoint else None
        endpoint = self._first if intent.remote_id is None else self._later
        return self._call(endpoint, self._later or endpoint, intent) if endpoint else None

    def follow_ups(self, intent: Intent) -> Sequence[Call]:
        return [
            self._call(each, each, intent)
            for each in self._associations
            if not intent.event.deleted and all(intent.needs.get(need) is not None for need in each.needs)
        ]

    async def send(self, call: Call, intent: Intent) -> Reply:
        endpoint, outgoing = self._endpoints[call.name], call.request
        loop, headers = asyncio.get_running_loop(), []
        if (seconds := self._away_until - loop.time()) > 0:
            raise Throttled(self._away_reason, seconds=seconds)
        if self._key_header:
            headers.append((self._key_header, _key(intent, call.name)))
        if self.options.webhook:
            headers += signature(self.options.webhook.secret, _key(intent, call.name), outgoing.body)
        answer = await self._exchange(endpoint, outgoing, headers)
        if answer.status in _AWAY and (asked := answer.retry_after()):
            self._away_until = max(self._away_until, loop.time() + min(asked, MAX_AWAY_SECONDS))
            self._away_reason = f"{endpoint.reader.label} answered {answer.status} with Retry-After"
        return endpoint.reader.reply(answer, needs_id=intent.remote_id is None)

    async def find(self, intent: Intent) -> Reply | None:
        endpoint, data = self._endpoints.get("lookup"), readable_data(intent.event, "bad_value")
        if endpoint is None or endpoint.vague(intent, data):
            return None
        return endpoint.reader.found(await self._exchange(endpoint, endpoint.request(intent, data), []))

    async def aclose(self) -> None:
        if self._tokens:
            await self._tokens.aclose()
        await self._client.aclose()

    def _call(self, endpoint: Endpoint, state: Endpoint, intent: Intent) -> Call:
        """`state` is the call whose digest it takes: a create takes that of the update."""
        data = readable_data(intent.event, "bad_value") if endpoint.parses or state.parses else {}
        try:
            request, digest = endpoint.request(intent, data), state.digest(intent, data)
        except RecursionError:
            raise too_deep() from None
        return Call(endpoint.name, digest, endpoint.repeatable, self._key_header is not None, request)

    async def _exchange(
        self, endpoint: Endpoint, outgoing: Outgoing, more: list[tuple[bytes, bytes]]
    ) -> Answer:
        label, started = endpoint.reader.label, asyncio.get_running_loop().time()
        if self._tokens is None:
            return await self._client.exchange(label, outgoing, more + self._credentials, started)
        for _ in range(2):
            token = await self._tokens.header(started)
            answer = await self._client.exchange(label, outgoing, [*more, (b"authorization", token)], started)
            if answer.status != 401 or endpoint.reader.verdict(401) in ("applied", "uncertain"):
                break
            self._tokens.refused(token)
        return answer


def _check_ids(calls: dict[str, CallOptions], links: bool) -> None:
    for name, call in calls.items():
        if call.id is None and name in ("create", "lookup"):
            other = '. For an API that gives none, name the call "upsert"' if name == "create" else ""
            raise OptionError(
                f"{name}.id", f'is required: where the reply holds the remote id, as "id"{other}'
            )
        if call.id is not None and name not in ("create", "upsert", "lookup"):
            raise OptionError(f"{name}.id", "only create, upsert and lookup give a remote id; remove it")
    if "lookup" in calls and not links:
        raise OptionError("lookup", "it finds a remote id, and this target keeps none; give upsert an id")


def _key(intent: Intent, name: str) -> bytes:
    """Shaped as a UUID, which some APIs insist on."""
    digest = hashlib.sha256(f"{intent.idempotency_key}\0{name}".encode()).digest()
    return str(uuid.UUID(bytes=digest[:16], version=4)).encode()
