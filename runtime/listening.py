"""The address and the HTTP server of the console, of a worker's endpoint and of a spool's listener."""

import ipaddress
import logging
import re
import socket
from http import HTTPStatus
from typing import Any, NamedTuple
from wsgiref.types import StartResponse, WSGIApplication

import msgspec

from .errors import ConfigError, LanewayError

MAX_BODY_BYTES, MAX_CONNECTIONS = 65_536, 100
#: A peer that sends nothing for this long, or takes nothing of a reply, is dropped.
SILENCE_SECONDS = 30


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, written: str) -> "Address":
        """A port alone is on loopback."""
        found = re.fullmatch(r"(?:(?:\[([\w:.%-]+)\]|([\w.-]*)):)?([0-9]{1,5})", written.strip())
        if not found or int(found[3]) > 65535:
            raise ConfigError("--listen: write a port, or HOST:PORT as in 0.0.0.0:9464 or [::1]:9464")
        return cls(found[1] or found[2] or "127.0.0.1", int(found[3]))

    @property
    def loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def open_server(
    application: WSGIApplication,
    address: Address,
    threads: int,
    max_body_bytes: int = MAX_BODY_BYTES,
    max_connections: int = MAX_CONNECTIONS,
    dual_stack: bool = False,
) -> tuple[Any, Address]:
    """It is listening, and answers once its `run` is called. Port 0 gets a free one."""
    from waitress.server import create_server

    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        dual_stack = dual_stack and family == socket.AF_INET6 and socket.has_dualstack_ipv6()
        listener = socket.create_server(address, family=family, dualstack_ipv6=dual_stack)
    except OSError as error:
        raise LanewayError(f"cannot listen on {address}: {error.strerror}; choose another --listen") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Waitress drops only a peer that it can write to.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, SILENCE_SECONDS * 1000)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = create_server(
        application,
        sockets=[listener],
        threads=threads,
        ident="laneway",
        channel_timeout=SILENCE_SECONDS,
        cleanup_interval=1,
        connection_limit=max_connections + 2,  # It counts its own socket and pipe.
        max_request_body_size=max_body_bytes + 1,  # The least that it refuses.
        inbuf_overflow=2**31,  # No body goes into a temporary file: a node's disk may be full.
        outbuf_overflow=2**31,
        asyncore_use_poll=True,  # A worker can have more descriptors than select() takes.
    )
    return server, address._replace(port=listener.getsockname()[1])


def reply_json(respond: StartResponse, status: int, value: object) -> list[bytes]:
    respond(f"{status} {HTTPStatus(status).phrase}", [("Content-Type", "application/json")])
    return [msgspec.json.encode(value) + b"\n"]
