"""The headers that say who is calling: credentials, tokens and webhook signatures."""

import asyncio
import base64
import hmac
import math
import re
import time
from collections.abc import Sequence
from urllib.parse import quote, quote_plus, urlencode

from ...runtime.errors import remember_secrets
from ..base import Failure, Unavailable
from ..options import option
from .client import Client
from .options import AuthOptions
from .requests import FORM, IN_URL, Outgoing, split_url, usual_headers
from .values import dig


def basic(username: str, password: str) -> bytes:
    encoded = base64.b64encode(f"{username}:{password}".encode())
    for secret in encoded.decode(), password or username:  # Some APIs take their key as the username.
        remember_secrets("secret", secret)
    return b"Basic " + encoded


def signature(keys: Sequence[bytes], message_id: bytes, body: bytes) -> list[tuple[bytes, bytes]]:
    """The headers of the Standard Webhooks scheme."""
    now = b"%d" % time.time()
    signed = b".".join((message_id, now, body))
    signatures = b" ".join(b"v1," + base64.b64encode(hmac.digest(key, signed, "sha256")) for key in keys)
    return [(b"webhook-id", message_id), (b"webhook-timestamp", now), (b"webhook-signature", signatures)]


class Tokens:
    """OAuth2 client credentials. Calls that need a token at the same time share one request for it."""

    def __init__(self, auth: AuthOptions, client: Client) -> None:
        with option("auth.token_url"):
            origin, target = split_url(auth.token_url.strip())
        headers = [*usual_headers(origin).items(), (b"content-type", FORM)]
        form = {"grant_type": "client_credentials"} | ({"scope": auth.scope} if auth.scope else {})
        name, secret = auth.client_id.strip(), auth.client_secret.strip()
        for spelling in secret, quote_plus(secret):
            remember_secrets("secret", spelling)
        if auth.client_auth == "basic":
            headers.append((b"authorization", basic(quote_plus(name), quote_plus(secret))))
        else:
            form |= {"client_id": name, "client_secret": secret}
        body = urlencode(form | auth.params).encode()
        self._request = Outgoing("POST", origin, quote(target, IN_URL + "{}").encode(), headers, body)
        self._client, self._label = client, f"the token request to {origin.netloc}"
        self._header, self._renew_at = b"", 0.0
        self._fetching: asyncio.Task[Failure | None] | None = None

    async def header(self, started: float) -> bytes:
        if asyncio.get_running_loop().time() >= self._renew_at:
            if self._fetching is None or self._fetching.done():
                self._fetching = asyncio.create_task(self._fetch())
            fetching = self._fetching
            patience = self._client.begin_by(started) - asyncio.get_running_loop().time()
            await asyncio.wait([fetching], timeout=max(patience, 0))
            if not fetching.done():
                raise Unavailable(f"{self._label} got no reply in time", code="authentication")
            if failure := fetching.result():
                raise Unavailable(str(failure), code="authentication")
        return self._header

    def refused(self, header: bytes) -> None:
        """A late 401 for an older token says nothing of the present one."""
        if header is self._header:
            self._renew_at = 0.0

    async def aclose(self) -> None:
        if self._fetching:
            self._fetching.cancel()
            await asyncio.wait([self._fetching])
            self._fetching = None

    async def _fetch(self) -> Failure | None:
        started = asyncio.get_running_loop().time()
        try:
            answer = await self._client.exchange(self._label, self._request, [], started)
        except Failure as failure:
            return failure
        if answer.status // 100 != 2:
            return Unavailable(f"{self._label} {answer.explain()}")
        token, lifetime = dig(answer.json, ["access_token"]), str(dig(answer.json, ["expires_in"]))
        if not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
            return Unavailable(f"{self._label} answered without an access_token; check auth.token_url")
        seconds = float(lifetime) if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", lifetime) else math.inf
        self._header = f"Bearer {token}".encode()
        self._renew_at = started + max(seconds * 0.9, seconds - 60)
        return None
