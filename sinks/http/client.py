"""Makes one request within bounds of time and size, and knows whether any of it was sent."""

import asyncio
import os
import ssl
import zlib
from pathlib import Path
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx

from ...runtime.errors import describe
from ..base import OptionError, SinkContext, Unavailable, Uncertain
from .options import HttpOptions
from .replies import Answer
from .requests import Outgoing
from .transport import SENDING, DirectTransport

#: The parts of the target's timeout by which a request must have begun, and its reply must have ended.
BEGIN_SHARE, END_SHARE = 0.5, 0.95


class Client:
    def __init__(self, options: HttpOptions, context: SinkContext) -> None:
        self._options, self._context = options, context
        self._transports: dict[int, tuple[httpx.URL, httpx.AsyncBaseTransport]] = {}
        self._shared: dict[httpx.URL, httpx.AsyncBaseTransport] = {}
        self._tls: ssl.SSLContext | None = None
        if options.proxy not in (None, "environment") and not _is_proxy(options.proxy):
            raise OptionError("proxy", 'write an address such as http://proxy.example:3128, or "environment"')

    def begin_by(self, started: float) -> float:
        return started + self._context.timeout * BEGIN_SHARE

    async def exchange(
        self, label: str, outgoing: Outgoing, more: list[tuple[bytes, bytes]], started: float
    ) -> Answer:
        """Raises `Unavailable` if nothing was sent, and `Uncertain` if no status came back."""
        method, origin, target, headers, body = outgoing
        limit, sent = asyncio.timeout_at(self.begin_by(started)), False

        async def trace(event: str, about: dict[str, Any]) -> None:
            nonlocal sent
            if event == SENDING and about["request"].method != b"CONNECT":
                if asyncio.get_running_loop().time() >= self.begin_by(started):
                    raise TimeoutError
                limit.reschedule(started + self._context.timeout * END_SHARE)
                sent = True

        headers = headers + more
        if body or method in ("POST", "PUT", "PATCH"):
            headers.append((b"content-length", b"%d" % len(body)))
        response, content, flaw = None, b"", ""
        try:
            transport = self._transport(origin)
            extensions: dict[str, Any] = {"trace": trace}
            if isinstance(transport, DirectTransport):  # Which spares the parsing of an address.
                url, extensions["target"] = origin, target
            else:
                url = origin.copy_with(raw_path=target)
            stream = httpx.ByteStream(body)
            request = httpx.Request(method, url, headers=headers, stream=stream, extensions=extensions)
            async with limit:
                response = await transport.handle_async_request(request)
                content, flaw = await self._read(response)
        except Unavailable:
            raise
        except Exception as error:
            flaw = _cause(error)
            if not sent:
                code = "timeout" if isinstance(error, TimeoutError) else "unreachable"
                raise Unavailable(f"{label} could not connect: {flaw}", code=code) from None
            if response is None:
                raise Uncertain(f"{label} was sent, and got no reply: {flaw}") from None
        finally:
            if response is not None:
                await response.aclose()
        return Answer(response.status_code, response.headers, content, flaw, request, target)

    async def aclose(self) -> None:
        shared, self._shared, self._transports = self._shared, {}, {}
        for transport in shared.values():
            await transport.aclose()

    async def _read(self, response: httpx.Response) -> tuple[bytes, str]:
        """Not `aread`, which would decompress without a bound."""
        most, content = self._options.max_response, bytearray()
        too_long = b"", f"the reply is longer than max_response, {most} bytes"
        assert isinstance(response.stream, httpx.AsyncByteStream)
        async for chunk in response.stream:
            content += chunk
            if len(content) > most:
                return too_long
        if content and response.headers.get("content-encoding", "").lower() not in ("", "identity"):
            try:
                plain = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(content, most + 1)
            except zlib.error:
                return b"", "the reply's compression cannot be read"
            return too_long if len(plain) > most else (plain, "")
        return bytes(content), ""

    def _transport(self, origin: httpx.URL) -> httpx.AsyncBaseTransport:
        if id(origin) not in self._transports:  # Hashing an address is slow.
            if origin not in self._shared:
                self._shared[origin] = self._open(origin)
            self._transports[id(origin)] = origin, self._shared[origin]
        return self._transports[id(origin)][1]

    def _open(self, origin: httpx.URL) -> httpx.AsyncBaseTransport:
        proxy, keep_alive = self._options.proxy, self._options.keep_alive
        if proxy == "environment":
            known = {} if proxy_bypass(origin.netloc.decode()) else getproxies()
            if proxy := known.get(origin.scheme) or known.get("all"):
                proxy = proxy if "://" in proxy else f"http://{proxy}"
                if not _is_proxy(proxy):
                    raise Unavailable("the environment's proxy is not an http:// or https:// address")
        if not proxy:
            return DirectTransport(origin, self._trust() if origin.scheme == "https" else None, keep_alive)
        limits = httpx.Limits(
            max_connections=None, max_keepalive_connections=None, keepalive_expiry=keep_alive
        )
        return httpx.AsyncHTTPTransport(verify=self._trust(), proxy=proxy, limits=limits)

    def _trust(self) -> ssl.SSLContext:
        if self._tls is None and (name := self._options.ca_file):
            file = (self._context.folder or Path()) / Path(name).expanduser()
            try:
                self._tls = ssl.create_default_context(cafile=file)
            except OSError as error:
                raise Unavailable(f"ca_file: {file} cannot be read as PEM: {error.strerror}") from None
        self._tls = self._tls or httpx.create_ssl_context()
        return self._tls


def _is_proxy(address: str | None) -> bool:
    try:
        url = httpx.URL(address or "")
    except httpx.InvalidURL:
        return False
    return url.scheme in ("http", "https") and bool(url.host)


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "the target's timeout ran out"
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({error.verify_message}); for a private authority, set ca_file"
        )
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    if isinstance(error, httpx.ProtocolError) and error.__cause__:  # h11 quotes what it could not parse.
        return "the connection was cut, or the reply is not valid HTTP"
    return describe(error)[:200]
