"""Carries one request: directly, on asyncio and the llhttp parser, or through a proxy, with httpx.

No library makes the direct call within a tenth of the speed. From an event to its parsed reply, the sink
takes 140 microseconds of CPU with this, 230 with pycurl, 280 with aiohttp, and over 500 with urllib3 or
httpcore; a whole worker takes 370 with this, 500 with pycurl and 640 with aiohttp. Those two also refuse
some replies that h11 understands.

llhttp refuses replies that are only untidy, such as one that states its length twice, and a create would
then be uncertain. So a reply that it refuses is read again from its start by h11, which has the last word.
"""

import asyncio
import select
import ssl
from collections import deque
from collections.abc import Callable
from contextlib import aclosing
from typing import Any, cast
from urllib.parse import SplitResult

import h11
import httptools
import httpx

from .replies import Answer
from .requests import Outgoing

MAX_HEAD_BYTES = 128 * 1024
#: Past its head, the most that a reply may take on the wire for each byte of its body.
MAX_FRAMING_RATIO = 16
_MISDIRECTED = 421  # The next try needs another connection.


class Direct:
    """For one origin. It opens as many connections as there are requests at once, and never resends."""

    def __init__(self, origin: SplitResult, tls: ssl.SSLContext | None, keep_alive: float) -> None:
        self._address = origin.hostname or "", origin.port or (443 if tls else 80)
        self._tls, self._keep_alive = tls, keep_alive
        self._idle: deque[tuple[float, _Connection]] = deque()

    async def exchange(self, outgoing: Outgoing, answer: Answer, sending: Callable[[], None]) -> None:
        """Calls `sending` before the first byte, and fills `answer` until it ends or is too long."""
        loop = asyncio.get_running_loop()
        if not (connection := self._reuse(loop.time())):
            _, connection = await loop.create_connection(
                _Connection, *self._address, ssl=self._tls, happy_eyeballs_delay=0.25
            )
            if not connection.usable:
                raise ConnectionError("the server closed the connection at once")
        start = b"%b %b HTTP/1.1" % (outgoing.method.encode(), outgoing.target)
        request = b"\r\n".join([start, *map(b": ".join, answer.sent), b"", outgoing.body])
        try:
            sending()
            await connection.exchange(request, answer)
        except BaseException:
            connection.close()
            raise
        if connection.usable:
            self._idle.append((loop.time(), connection))
        else:
            connection.close()

    async def aclose(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()
        await asyncio.sleep(0)  # The loop closes the sockets in its next turn.

    def _reuse(self, now: float) -> "_Connection | None":
        """The one used last. A server may be closing an older one, and a request on that is uncertain."""
        idle = self._idle
        while idle and idle[0][0] < now - self._keep_alive:
            idle.popleft()[1].close()
        while idle:
            # It asks the kernel, as the server may have closed it since the loop last looked.
            if (connection := idle.pop()[1]).usable and not connection.readable.poll(0):
                return connection
            connection.close()
        return None


class Proxied:
    def __init__(self, proxy: str, tls: ssl.SSLContext, keep_alive: float) -> None:
        pool = httpx.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=keep_alive)
        self._httpx = httpx.AsyncHTTPTransport(verify=tls, proxy=proxy, limits=pool)
        self.aclose = self._httpx.aclose

    async def exchange(self, outgoing: Outgoing, answer: Answer, sending: Callable[[], None]) -> None:
        async def trace(event: str, about: dict[str, Any]) -> None:
            if event == "http11.send_request_headers.started" and about["request"].method != b"CONNECT":
                sending()

        url = httpx.URL(outgoing.origin.geturl(), raw_path=outgoing.target)
        request = httpx.Request(outgoing.method, url, headers=answer.sent, content=outgoing.body)
        request.extensions["trace"] = trace
        async with aclosing(await self._httpx.handle_async_request(request)) as response:
            answer.status, answer.received = response.status_code, response.headers.raw
            async for chunk in response.aiter_raw():  # Not `aread`, which would decompress without a bound.
                if not answer.add(chunk):
                    break


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._parser, self.readable = httptools.HttpResponseParser(self), select.poll()
        self._reply: asyncio.Future[None] | None = None
        self._received, self._persistent = bytearray(), True
        self._second: h11.Connection | None = None

    @property
    def usable(self) -> bool:
        """A server may answer before it has read the whole request."""
        return self._persistent and not (self._socket.is_closing() or self._socket.get_write_buffer_size())

    def exchange(self, request: bytes, answer: Answer) -> asyncio.Future[None]:
        self._answer, self._reply = answer, asyncio.get_running_loop().create_future()
        self._socket.write(request)
        return self._reply

    def close(self, problem: str | None = None) -> None:
        self._persistent = False
        self._socket.abort()
        self._finish(problem)

    def _finish(self, problem: str | None = None) -> None:
        reply, self._reply = self._reply, None
        self._received.clear()
        if reply and not reply.done():
            reply.set_exception(ConnectionError(problem)) if problem else reply.set_result(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self.readable.register(transport.get_extra_info("socket").fileno(), select.POLLIN)

    def connection_lost(self, error: Exception | None) -> None:
        self._persistent = False
        if self._reply:
            framed = any(name in self._answer.headers for name in ("content-length", "transfer-encoding"))
            self._finish("the connection was cut" if framed or error or not self._answer.status else None)

    def data_received(self, data: bytes) -> None:
        if not self._reply:  # Such as a 408 for an idle connection. It must not answer the next request.
            self.close()
            return
        self._received += data
        try:
            self._parse(data)
        except h11.RemoteProtocolError:
            self.close("the reply is not valid HTTP")
        if len(self._received) > MAX_HEAD_BYTES + MAX_FRAMING_RATIO * len(self._answer.body):
            self.close("the reply's headers are too long")

    def _parse(self, data: bytes) -> None:
        if self._second is None:
            try:
                return self._parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                self._persistent = False
            self._second, data = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES), bytes(self._received)
            self._second.send(h11.Request(method="GET", target="/", headers=[("host", "any")]))
        self._second.receive_data(data)
        while self._reply and (event := self._second.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Response):
                self._answer.status, self._answer.received = event.status_code, event.headers.raw_items()
                self._answer.body.clear()
            elif isinstance(event, h11.Data):
                self.on_body(event.data)
            elif isinstance(event, h11.EndOfMessage):
                self._finish()
        return None

    def on_message_begin(self) -> None:
        if not self._reply:
            raise ValueError("a second reply to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._answer.status:
            if b"\t" in value:  # After "chunked", llhttp would take the framing for the body.
                raise ValueError("a tab in a header")
            self._answer.received.append((name, value.rstrip()))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self._answer.status = status
            self._persistent = status != _MISDIRECTED and self._parser.should_keep_alive()
        else:
            self._answer.received = []

    def on_body(self, chunk: bytes) -> None:
        if not self._answer.add(chunk):
            self.close()

    def on_message_complete(self) -> None:
        if self._answer.status:
            self._finish()
