"""A small CRM on loopback, which keeps its own record of calls and fails on request.

    POST       /KIND                   creates: 201, {"id": ..., "fields": ...} and Location
    PUT, PATCH /KIND/ID                replaces or merges: 200 or 404
    DELETE     /KIND/ID                204 or 404
    GET        /KIND?FIELD=VALUE       {"results": [...]}
    PUT, POST  /KIND/ID/OTHER/OTHER_ID associates: 204 or 404
    PUT, DELETE /keyed/KIND/KEY        the same by the caller's own key, with no id in the reply
    POST       /token                  OAuth2 client credentials

`with Crm() as crm` serves from a thread. `with CrmProcess() as crm` serves from a process of its own, and
has the same `url`, `calls`, `records`, `associations` and `script`.
"""

import asyncio
import base64
import json
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from random import Random
from urllib.parse import parse_qsl, unquote, unquote_plus

import httpx
import msgspec

decode = msgspec.json.Decoder(float_hook=Decimal).decode
encode = msgspec.json.Encoder(decimal_format="number").encode


@dataclass
class Fault:
    """What happens to one call in place of the usual."""

    status: int | None = None
    """Answer with this, `headers` and `body`. The call takes effect only with `apply`."""
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    apply: bool = False
    drop: str | None = None
    """Cut the connection "before" or "after" the call takes effect, or "midway" through the reply."""
    hang: str | None = None
    """Wait for `release()`, "before" or "after" the call takes effect. It goes on if the caller has left."""


@dataclass
class Seen:
    method: str
    target: str
    headers: dict[str, str]
    """With names in lower case."""
    body: bytes
    connection: int
    time: float
    status: int | None = None
    """What was answered, if anything was."""
    action: str | None = None
    """What took effect, if anything did: create, update, delete or associate."""
    order: int | None = None
    """Its place among the calls that took effect."""
    id: str | None = None
    replayed: bool = False
    """Answered from memory, as its Idempotency-Key was known."""

    @property
    def path(self):
        return [unquote(part) for part in self.target.partition("?")[0].split("/")[1:]]

    @property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def data(self):
        if "urlencoded" in self.headers.get("content-type", ""):
            return dict(parse_qsl(self.body.decode(), keep_blank_values=True))
        return decode(self.body) if self.body else {}


class _Record:
    def applied(self, action=None):
        """The calls that took effect, in the order in which they did."""
        found = [call for call in self.calls if call.action and action in (None, call.action)]
        return sorted(found, key=lambda call: call.order)


class Crm(_Record):
    def __init__(self, latency=0.0, idempotency=False, client=None, lose=0.0, seed=0, port=0, tls=None):
        """`client` is an id and a secret: calls then need a token. `lose` is the share of lost replies."""
        self.latency, self.idempotency, self.client, self.lose = latency, idempotency, client, lose
        self.calls, self.records, self.associations = [], defaultdict(dict), []
        self.hook = None
        """Gets each `Seen` on the server's thread before it takes effect, and may return a `Fault`."""
        self.after = None
        """Gets each `Seen` that has taken effect, before the reply leaves."""
        self.tokens, self.token_calls, self.token_lifetime = set(), [], 3600
        self.token_faults, self.hanging, self.peak = deque(), [], 0
        self._faults, self._keys, self._counts, self._open = deque(), {}, Counter(), set()
        self._random, self._port, self._tls, self._busy = Random(seed), port, tls, 0

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(
            self._loop.create_server(
                lambda: _Connection(self), "127.0.0.1", self._port, ssl=self._tls, backlog=1024
            )
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._within(self._server.close)
        self.disconnect()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def script(self, *faults):
        """One for each of the next calls. None lets a call pass."""
        self._faults.extend(faults)

    def release(self):
        """Let the hanging calls go on."""
        self._within(lambda: [self.hanging.pop(0)() for _ in list(self.hanging)])

    def disconnect(self):
        """Cut every open connection."""
        self._within(lambda: [transport.abort() for transport in list(self._open)])

    def _within(self, function):
        async def run():
            function()
            await asyncio.sleep(0)

        asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    def _receive(self, call, transport):
        if call.target.startswith("/_"):
            return _send(transport, *self._control(call))
        if call.target == "/token":
            self.token_calls.append(call)
            fault, act = self.token_faults.popleft() if self.token_faults else None, self._token
        else:
            self.calls.append(call)
            fault, act = self.hook(call) if self.hook else None, self._once
            fault = fault or (self._faults.popleft() if self._faults else None)
            if not fault and self.lose and self._random.random() < self.lose:
                fault = Fault(drop="after")
        fault = fault or _NO_FAULT
        self._busy += 1
        self.peak = max(self.peak, self._busy)

        def begin():
            skipped = fault.drop == "before" or (fault.status and not fault.apply)
            reply = None if skipped else act(call)
            if self.after and call.action:
                self.after(call)
            if fault.status:
                reply = fault.status, fault.body, fault.headers
            if fault.hang == "after":
                self.hanging.append(lambda: end(reply))
            elif self.latency:
                self._loop.call_later(self.latency, end, reply)
            else:
                end(reply)

        def end(reply):
            self._busy -= 1
            if fault.drop == "midway":
                transport.write(b'HTTP/1.1 %d X\r\nContent-Length: 99\r\n\r\n{"id"' % reply[0])
            if fault.drop:
                transport.abort()
            elif not transport.is_closing():
                call.status = reply[0]
                _send(transport, *reply)

        return self.hanging.append(begin) if fault.hang == "before" else begin()

    def _once(self, call):
        if self.client and call.headers.get("authorization", "").removeprefix("Bearer ") not in self.tokens:
            return 401, {"error": "invalid_token"}
        key = call.headers.get("idempotency-key") if self.idempotency else None
        if key in self._keys:
            first, reply = self._keys[key]
            if (first.method, first.target, first.body) != (call.method, call.target, call.body):
                return 422, {"error": "the key was used for another request"}
            call.replayed, call.id = True, first.id
            return reply
        try:
            reply = self._route(call)
        except msgspec.DecodeError:
            return 400, {"error": "not JSON"}
        if key:
            self._keys[key] = call, reply
        return reply

    def _route(self, call):
        def did(action, id):
            self._counts["applied"] += 1
            call.action, call.id, call.order = action, id, self._counts["applied"]

        match call.method, call.path:
            case "POST", [kind]:
                id, fields = f"{kind}-{self._counts['applied'] + 1}", call.data
                self.records[kind][id] = fields
                did("create", id)
                return 201, {"id": id, "fields": fields}, {"Location": f"/{kind}/{id}"}
            case "GET", [kind]:
                found = [
                    {"id": id, "fields": fields}
                    for wanted in [call.query.items()]
                    for id, fields in self.records[kind].items()
                    if all(str(fields.get(name)) == value for name, value in wanted)
                ]
                return 200, {"results": found}
            case "PUT", ["keyed", kind, key]:
                self.records[kind][key] = call.data
                did("update", key)
                return 204, b""
            case (("PUT" | "PATCH"), [kind, id]) if id in self.records[kind]:
                fields = call.data if call.method == "PUT" else self.records[kind][id] | call.data
                self.records[kind][id] = fields
                did("update", id)
                return 200, {"id": id, "fields": fields}
            case "DELETE", [kind, id] | ["keyed", kind, id] if id in self.records[kind]:
                del self.records[kind][id]
                did("delete", id)
                return 204, b""
            case (("PUT" | "POST"), [kind, id, other, to]) if (
                id in self.records[kind] and to in self.records[other]
            ):
                self.associations.append([kind, id, other, to])
                did("associate", id)
                return 204, b""
        return 404, {"error": "not found"}

    def _token(self, call):
        form = call.data
        basic = base64.b64decode(call.headers.get("authorization", "").removeprefix("Basic ")).decode()
        given = [*map(unquote_plus, basic.split(":"))] if basic else [form.get(f"client_{n}") for n in _PAIR]
        if form.get("grant_type") != "client_credentials" or given != list(self.client or ()):
            return 401, {"error": "invalid_client"}
        self.tokens.add(token := f"token-{self.port}-{len(self.token_calls)}")
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": self.token_lifetime}

    def _control(self, call):
        if call.target == "/_script":
            self.script(*msgspec.json.decode(call.body, type=list[Fault | None]))
            return 204, b""
        return 200, len(self.calls) if call.target == "/_count" else getattr(self, call.target[2:])


_NO_FAULT, _PAIR = Fault(), ("id", "secret")


def _send(transport, status, body, headers=None):
    body = body if isinstance(body, bytes) else encode(body)
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items()) if headers else ""
    head = f"HTTP/1.1 {status} X\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n{lines}"
    transport.write(head.encode() + b"\r\n" + body)


class _Connection(asyncio.Protocol):
    def __init__(self, crm):
        self.crm, self.buffer = crm, b""
        crm._counts["connections"] += 1
        self.number = crm._counts["connections"]

    def connection_made(self, transport):
        self.transport = transport
        self.crm._open.add(transport)

    def connection_lost(self, error):
        self.crm._open.discard(self.transport)

    def data_received(self, data):
        self.buffer += data
        head, found, rest = self.buffer.partition(b"\r\n\r\n")
        if found:
            first, *lines = head.decode().split("\r\n")
            headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
            if len(rest) >= (size := int(headers.get("content-length", 0))):
                method, target, _ = first.split(" ")
                self.buffer = rest[size:]
                call = Seen(method, target, headers, rest[:size], self.number, time.time())
                self.crm._receive(call, self.transport)


class CrmProcess(_Record):
    def __init__(self, **options):
        self._command = [sys.executable, str(Path(__file__)), json.dumps(options)]

    def __enter__(self):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([self._command[0], "-P", *self._command[1:]], stdin=pipe, stdout=pipe)
        self.url = self.process.stdout.readline().decode().strip()
        self._client = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        return self

    def __exit__(self, *_):
        self._client.close()
        self.process.communicate()

    def script(self, *faults):
        self._client.post("/_script", content=encode(faults)).raise_for_status()

    calls = property(lambda self: msgspec.json.decode(self._client.get("/_calls").content, type=list[Seen]))
    count = property(lambda self: self._client.get("/_count").json(), doc="len(calls), cheaply.")
    records = property(lambda self: defaultdict(dict, decode(self._client.get("/_records").content)))
    associations = property(lambda self: self._client.get("/_associations").json())


if __name__ == "__main__":
    with Crm(**json.loads(sys.argv[1])) as served:
        print(served.url, flush=True)
        sys.stdin.read()  # It ends with whoever started it.
