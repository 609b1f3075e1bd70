"""Makes one request within bounds of time and size, and knows whether any of it was sent."""

import asyncio
import os
import ssl
from functools import cache, partial
from urllib.parse import SplitResult
from urllib.request import getproxies, proxy_bypass

import httpx

from ...runtime.errors import describe
from ..base import OptionError, SinkContext, Unavailable, Uncertain
from ..options import trust
from .options import HttpOptions
from .replies import Answer
from .requests import Outgoing
from .transport import Direct, Proxied

#: The parts of the target's timeout by which a request must have begun, and its reply must have ended.
BEGIN_SHARE, END_SHARE = 0.5, 0.95


class Client:
    def __init__(self, options: HttpOptions, context: SinkContext) -> None:
        self._options, self._context = options, context
        self._transports: dict[SplitResult, Direct | Proxied] = {}
        self._trust = cache(partial(trust, options.ca_file, context))
        if options.proxy not in (None, "environment") and not _is_proxy(options.proxy):
            raise OptionError("proxy", 'write an address such as http://proxy.example:3128, or "environment"')

    def begin_by(self, started: float) -> float:
        return started + self._context.timeout * BEGIN_SHARE

    async def exchange(
        self, label: str, outgoing: Outgoing, more: list[tuple[bytes, bytes]], started: float
    ) -> Answer:
        """Raises `Unavailable` if nothing was sent, and `Uncertain` if no status came back."""
        limit, sent = asyncio.timeout_at(self.begin_by(started)), False

        def sending() -> None:
            nonlocal sent
            if asyncio.get_running_loop().time() >= self.begin_by(started):
                raise TimeoutError
            limit.reschedule(started + self._context.timeout * END_SHARE)
            sent = True

        answer = Answer(outgoing.target, outgoing.headers + more, self._options.max_response)
        if outgoing.body or outgoing.method in ("POST", "PUT", "PATCH"):
            answer.sent.append((b"content-length", b"%d" % len(outgoing.body)))
        try:
            if not (transport := self._transports.get(outgoing.origin)):
                transport = self._transports[outgoing.origin] = self._open(outgoing.origin)
            async with limit:
                await transport.exchange(outgoing, answer, sending)
            answer.decompress()
        except Unavailable:
            raise
        except Exception as error:
            answer.flaw = _cause(error)
            if not sent:
                code = "timeout" if isinstance(error, TimeoutError) else "unreachable"
                raise Unavailable(f"{label} could not connect: {answer.flaw}", code=code) from None
            if not answer.status:
                raise Uncertain(f"{label} was sent, and got no reply: {answer.flaw}") from None
        return answer

    async def aclose(self) -> None:
        while self._transports:
            await self._transports.popitem()[1].aclose()

    def _open(self, origin: SplitResult) -> Direct | Proxied:
        proxy, keep_alive = self._options.proxy, self._options.keep_alive
        if proxy == "environment":
            known = {} if proxy_bypass(origin.netloc) else getproxies()
            if proxy := known.get(origin.scheme) or known.get("all"):
                proxy = proxy if "://" in proxy else f"http://{proxy}"
                if not _is_proxy(proxy):
                    raise Unavailable("the environment's proxy is not an http:// or https:// address")
        if proxy:
            return Proxied(proxy, self._trust(), keep_alive)
        return Direct(origin, self._trust() if origin.scheme == "https" else None, keep_alive)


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
