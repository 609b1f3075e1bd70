"""An httpx transport for direct HTTP/1.1 connections, on asyncio's protocols and the llhttp parser.

httpx's own costs over ten times the CPU for each request, and aiohttp over half as much again. llhttp refuses
replies that are only untidy, such as one that states its length twice, and a create would then be uncertain.
So a reply that it refuses is read again from its start by h11, which has the last word.
"""

import asyncio
import select
import ssl
from collections import deque
from collections.abc import AsyncIterator
from typing import cast

import h11
import httptools
import httpx

#: The `trace` event that precedes a request's first byte, as httpx's own transport names it.
SENDING = "http11.send_request_headers.started"
MAX_HEAD_BYTES = 128 * 1024
#: Past its head, the most that a reply may take on the wire for each byte of its body.
MAX_FRAMING_RATIO = 16
_MISDIRECTED = 421  # The next try needs another connection.


class DirectTransport(httpx.AsyncBaseTransport):
    """For one origin. It opens as many connections as there are requests at once, and never resends."""

    def __init__(self, origin: httpx.URL, tls: ssl.SSLContext | None, keep_alive: float) -> None:
        self._address = origin.raw_host.decode(), origin.port or (443 if tls else 80)
        self._tls, self._keep_alive = tls, keep_alive
        self._idle: deque[_Connection] = deque()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        connection = self._reuse() or await self._connect()
        try:
            await request.extensions["trace"](SENDING, {"request": request})
            lines = [b"%b %b HTTP/1.1" % (request.method.encode(), request.extensions["target"])]
            lines += map(b": ".join, request.headers.raw)
            return await connection.exchange(b"\r\n".join([*lines, b"", await request.aread()]))
        except BaseException:
            connection.close()
            raise

    async def aclose(self) -> None:
        while self._idle:
            self._idle.pop().close()
        await asyncio.sleep(0)  # The loop closes the sockets in its next turn.

    def _reuse(self) -> "_Connection | None":
        """The one used last. A server may be closing an older one, and a request on that is uncertain."""
        idle, oldest = self._idle, asyncio.get_running_loop().time() - self._keep_alive
        while idle and idle[0].idle_since < oldest:
            idle.popleft().close()
        while idle:
            if (connection := idle.pop()).usable and connection.quiet:
                return connection
            connection.close()
        return None

    async def _connect(self) -> "_Connection":
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: _Connection(self._idle), *self._address, ssl=self._tls, happy_eyeballs_delay=0.25
        )
        if not connection.usable:
            raise httpx.ConnectError("the server closed the connection at once")
        return connection


class _Connection(asyncio.Protocol, httpx.AsyncByteStream):
    """It is also the body of its current response."""

    def __init__(self, idle: "deque[_Connection]") -> None:
        self._idle, self._loop = idle, asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._poll = select.poll()
        self._waiter: asyncio.Future[None] | None = None
        self._error: Exception | None = None
        self._headers: list[tuple[bytes, bytes]] = []
        self._chunks: list[bytes] = []
        self._received = bytearray()
        self._second: h11.Connection | None = None
        self._status = self._body_bytes = self._repeated_bytes = 0
        self._complete, self._persistent = True, False
        self.idle_since = 0.0

    @property
    def usable(self) -> bool:
        return self._error is None and not self._transport.is_closing()

    @property
    def quiet(self) -> bool:
        """Asks the kernel, as the server may have closed it since the loop last looked."""
        return not self._poll.poll(0)

    async def exchange(self, request: bytes) -> httpx.Response:
        self._headers, self._status, self._body_bytes, self._complete = [], 0, 0, False
        self._transport.write(request)
        while not self._status:
            await self._progress()
        return httpx.Response(self._status, headers=self._headers, stream=self)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._chunks or not self._complete:
            if self._chunks:
                chunks, self._chunks = self._chunks, []
                yield b"".join(chunks)
            else:
                await self._progress()

    async def aclose(self) -> None:
        # A server may answer before it has read the whole request.
        if (
            self._complete
            and self._persistent
            and self.usable
            and not self._transport.get_write_buffer_size()
        ):
            self._chunks, self.idle_since = [], self._loop.time()
            self._received.clear()
            self._idle.append(self)
        else:
            self.close()

    def close(self, problem: str = "the connection was closed") -> None:
        self._error = self._error or httpx.RemoteProtocolError(problem)
        self._transport.abort()

    async def _progress(self) -> None:
        if self._error:
            raise self._error
        self._waiter = self._loop.create_future()
        await self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._poll.register(transport.get_extra_info("socket").fileno(), select.POLLIN)

    def data_received(self, data: bytes) -> None:
        if self._complete:  # Such as a 408 for an idle connection. It must not answer the next request.
            return self.close()
        self._received += data
        try:
            self._parse(data)
        except h11.RemoteProtocolError:
            self.close("the reply is not valid HTTP")
        if len(self._received) > MAX_HEAD_BYTES + MAX_FRAMING_RATIO * self._body_bytes:
            self.close("the reply's headers are too long")
        return self._wake()

    def _parse(self, data: bytes) -> None:
        if self._second is None:
            try:
                return self._parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                self._persistent = False
            self._second = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)
            self._second.send(h11.Request(method="GET", target="/", headers=[("host", "any")]))
            data, self._repeated_bytes = bytes(self._received), self._body_bytes
        self._second.receive_data(data)
        while not self._complete and (event := self._second.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Response):
                self._status, self._headers = event.status_code, event.headers.raw_items()
            elif isinstance(event, h11.Data):
                self.on_body(event.data[self._repeated_bytes :])
                self._repeated_bytes = max(0, self._repeated_bytes - len(event.data))
            elif isinstance(event, h11.EndOfMessage):
                self._complete = True
        return None

    def connection_lost(self, error: Exception | None) -> None:
        framed = any(name.lower() in (b"content-length", b"transfer-encoding") for name, _ in self._headers)
        if self._status and not (framed or error or self._error):
            self._complete = True
        self._error = self._error or httpx.ReadError("the connection was cut")
        self._wake()

    def on_message_begin(self) -> None:
        if self._complete:
            raise ValueError("a second reply to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:
            if b"\t" in value:  # After "chunked", llhttp would take the framing for the body.
                raise ValueError("a tab in a header")
            self._headers.append((name, value.rstrip()))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self._status = status
            self._persistent = status != _MISDIRECTED and self._parser.should_keep_alive()
        else:
            self._headers = []

    def on_body(self, chunk: bytes) -> None:
        self._body_bytes += len(chunk)
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self._complete = bool(self._status)
