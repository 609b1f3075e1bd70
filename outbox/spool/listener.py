"""Lets a centre pull over HTTP: `POST /v1/pull` and `POST /v1/reconcile`, with JSON both ways."""

import hmac
import os
import re
import threading
from collections.abc import Callable
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec
import structlog

from ...runtime.errors import ConfigError, LanewayError, describe, remember_secrets
from ...runtime.listening import Address, open_server, reply_json
from ...schemas.config import Config
from . import pages
from .file import File, path_of
from .forwarder import Retention

TOKEN_VARIABLE = "LANEWAY_SPOOL_TOKEN"
MAX_REQUEST_BYTES = 4 * 2**20
MAX_CONNECTIONS, THREADS = 16, 4
PURGE_PAUSE_SECONDS = 0.1
_REQUESTS = {path: kind for kind, (path, _) in pages.ROUTES.items()}

log = structlog.get_logger()


def read_token() -> str | None:
    """From the environment, so that only the two commands that need it have to be given it."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if token and not re.fullmatch(r"[!-~]{16,1024}", token):
        raise ConfigError(f"{TOKEN_VARIABLE} must be 16 to 1024 ASCII characters, without spaces")
    remember_secrets("token", token)
    return token or None


def listen(
    config: Config,
    address: Address,
    token: str | None,
    stop: threading.Event,
    ready: Callable[[Address], None],
) -> None:
    """Answer pulls, and purge, until `stop` is set."""
    if not token and not address.loopback:
        raise ConfigError(
            f"whoever reaches {address.host} could read and retire the rows; set {TOKEN_VARIABLE}"
        )
    turn, retention = threading.Lock(), Retention(config)

    def application(request: WSGIEnvironment, respond: StartResponse) -> list[bytes]:
        def refuse(status: int, reason: Exception | str) -> list[bytes]:
            return reply_json(respond, status, {"error": describe(reason)})

        if not _allowed(request, token):
            return refuse(401, f"the token is missing or wrong; set {TOKEN_VARIABLE} alike on both sides")
        if request["REQUEST_METHOD"] != "POST" or request["PATH_INFO"] not in _REQUESTS:
            return refuse(
                404, f"this node speaks version {pages.PROTOCOL}, by POST to {' and '.join(_REQUESTS)}"
            )
        try:
            asked: Any = msgspec.json.decode(
                request["wsgi.input"].read(), type=_REQUESTS[request["PATH_INFO"]]
            )
            if asked.deployment != config.name:
                return refuse(400, f"this spool belongs to the deployment '{config.name}'; correct `name`")
            with turn:
                return reply_json(respond, 200, pages.answer(file, asked))
        except (msgspec.MsgspecError, UnicodeError, pages.BadRequest) as error:
            return refuse(400, error)
        except LanewayError as error:
            log.error("cannot serve a pull", error=describe(error))
            return refuse(503, error)

    with closing(File(path_of(config), config.name, create=True)) as file:
        server, bound = open_server(
            application, address, THREADS, MAX_REQUEST_BYTES, MAX_CONNECTIONS, dual_stack=True
        )
        threading.Thread(target=server.run, name="listener", daemon=True).start()
        ready(bound)
        while not stop.wait(PURGE_PAUSE_SECONDS):
            try:
                with turn:
                    retention.step(file)
            except LanewayError as error:
                log.error("cannot purge", error=describe(error))
        server.close()
        turn.acquire()  # For good: no request may use the file while it closes, or afterwards.


def _allowed(request: WSGIEnvironment, token: str | None) -> bool:
    if token:
        return hmac.compare_digest(request.get("HTTP_AUTHORIZATION", "").encode(), f"Bearer {token}".encode())
    # A web page that is open on the node can reach loopback too.
    try:
        host = urlsplit(f"//{request.get('HTTP_HOST', '')}").hostname
    except ValueError:
        return False
    return "HTTP_ORIGIN" not in request and Address(host or "", 0).loopback
