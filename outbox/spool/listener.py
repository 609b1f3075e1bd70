"""Lets a centre pull over HTTP: `POST /v1/pull` and `POST /v1/reconcile`, with JSON both ways."""

import hmac
import ipaddress
import os
import re
import socket
import socketserver
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import urlsplit

import msgspec
import structlog

from ...runtime.errors import ConfigError, LanewayError, describe, remember_secrets
from ...schemas.config import Config
from . import pages
from .file import File, path_of
from .forwarder import Retention

TOKEN_VARIABLE = "LANEWAY_SPOOL_TOKEN"
MAX_REQUEST_BYTES = 4 * 2**20
MAX_CONNECTIONS = 16
SILENCE_SECONDS = 30
_REQUESTS = {f"/v{pages.PROTOCOL}/pull": pages.Ask, f"/v{pages.PROTOCOL}/reconcile": pages.Confirm}

log = structlog.get_logger()


def read_token() -> str | None:
    """From the environment, so that only the two commands that need it have to be given it."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if token and not re.fullmatch(r"[!-~]{16,1024}", token):
        raise ConfigError(f"{TOKEN_VARIABLE} must be 16 to 1024 ASCII characters, without spaces")
    remember_secrets("token", token)
    return token or None


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, config: Config, address: str, token: str | None) -> None:
        found = re.fullmatch(r"(?:\[(.+)\]:|([^:]*):)?([0-9]{1,5})", address.strip())
        if not found or int(found[3]) > 65535:
            raise ConfigError(
                f"cannot listen on {address!r}; write a port, or HOST:PORT as in 127.0.0.1:8378"
            )
        host = found[1] or found[2] or "127.0.0.1"
        if not token and not _is_loopback(host):
            raise ConfigError(f"whoever reaches {host} could read and retire the rows; set {TOKEN_VARIABLE}")
        self.deployment, self.token = config.name, token
        self._slots, self._turn = threading.Semaphore(MAX_CONNECTIONS), threading.Lock()
        self._retention = Retention(config)
        self._file = File(path_of(config), config.name, create=True)
        self.address_family = socket.AF_INET6 if found[1] else socket.AF_INET
        try:
            super().__init__((host, int(found[3])), _Handler)
        except OSError as error:
            self._file.close()
            raise LanewayError(
                f"cannot listen on {address}: {error.strerror}; choose another --listen"
            ) from None
        self.url = f"http://{f'[{host}]' if found[1] else host}:{self.server_address[1]}"

    def answer(self, request: pages.Ask | pages.Confirm) -> pages.Page | pages.Retired:
        if request.deployment != self.deployment:
            raise pages.BadRequest(
                f"this spool belongs to the deployment '{self.deployment}'; correct `name`"
            )
        with self._turn:
            if isinstance(request, pages.Ask):
                return pages.serve(self._file, request)
            return pages.reconcile(self._file, request)

    def service_actions(self) -> None:
        try:
            with self._turn:
                self._retention.step(self._file)
        except LanewayError as error:
            log.error("cannot purge", error=describe(error))

    def process_request(self, request: Any, client_address: Any) -> None:
        if self._slots.acquire(blocking=False):
            super().process_request(request, client_address)
        else:
            self.shutdown_request(request)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(OSError):  # The link dropped. The centre will ask again.
                super().finish_request(request, client_address)
        finally:
            self._slots.release()

    def server_close(self) -> None:
        with self._turn, closing(self._file):
            super().server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Listener
    timeout = SILENCE_SECONDS
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > MAX_REQUEST_BYTES:
            return self._reply(413, f"a request needs a Content-Length of at most {MAX_REQUEST_BYTES}")
        body = self.rfile.read(
            int(length)
        )  # Also before a refusal, which unread bytes would turn into a reset.
        if not self._allowed():
            return self._reply(
                401, f"the token is missing or wrong; set {TOKEN_VARIABLE} alike on both sides"
            )
        if self.path not in _REQUESTS:
            return self._reply(
                404, f"this node speaks version {pages.PROTOCOL}, at {' and '.join(_REQUESTS)}"
            )
        try:
            request: Any = msgspec.json.decode(body, type=_REQUESTS[self.path])
            answer = self.server.answer(request)
        except (msgspec.MsgspecError, UnicodeError, pages.BadRequest) as error:
            return self._reply(400, describe(error))
        except LanewayError as error:
            log.error("cannot serve a pull", error=describe(error))
            return self._reply(503, describe(error))
        return self._reply(200, answer)

    def _allowed(self) -> bool:
        if token := self.server.token:
            return hmac.compare_digest(
                self.headers.get("Authorization", "").encode(), f"Bearer {token}".encode()
            )
        # A web page that is open on the node can reach loopback too.
        try:
            host = urlsplit(f"//{self.headers.get('Host', '')}").hostname
        except ValueError:
            return False
        return "Origin" not in self.headers and _is_loopback(host)

    def _reply(self, status: int, answer: object) -> None:
        body = msgspec.json.encode(answer if status == 200 else {"error": answer})
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        for start in range(0, len(body), 2**16):  # The timeout is for each write, however large.
            self.wfile.write(body[start : start + 2**16])

    def log_message(self, format: str, *args: Any) -> None:
        pass
