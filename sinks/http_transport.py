"""An httpx transport for direct HTTP/1.1 connections, on asyncio's protocols and the llhttp parser.

httpx's own costs several times the CPU for each request, most of it in anyio, h11 and the search of its pool.
"""

import asyncio
import select
import ssl
from collections import deque
from collections.abc import AsyncIterator
from typing import cast

import httptools
import httpx

#: The `trace` event that precedes a request's first byte, as httpx's own transport names it.
SENDING = "http11.send_request_headers.started"
MAX_HEAD_BYTES = 128 * 1024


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
        self._status = self._overhead = 0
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
        self._headers, self._status, self._overhead, self._complete = [], 0, 0, False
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
        self._overhead += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close("the reply is not valid HTTP")
        if self._overhead > MAX_HEAD_BYTES:
            self.close("the reply's headers are too long")
        return self._wake()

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
            self._headers.append((name, value.rstrip()))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self._status, self._persistent = status, self._parser.should_keep_alive()
        else:
            self._headers = []

    def on_body(self, chunk: bytes) -> None:
        self._overhead = 0
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self._complete = bool(self._status)
