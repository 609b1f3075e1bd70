"""The address and the HTTP server of the console and of a worker's endpoint."""

import ipaddress
import logging
import re
import socket
from typing import Any, NamedTuple
from wsgiref.types import WSGIApplication

from ..runtime.errors import ConfigError, LanewayError

MAX_BODY_BYTES = 65_536


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, written: str) -> "Address":
        """A port alone is on loopback."""
        found = re.fullmatch(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?([0-9]{1,5})", written.strip())
        if not found or int(found[3]) > 65535:
            raise ConfigError("--listen: write a port, or an address such as 0.0.0.0:9464 or [::1]:9464")
        return cls(found[1] or found[2] or "127.0.0.1", int(found[3]))

    @property
    def loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def open_server(application: WSGIApplication, address: Address, threads: int) -> tuple[Any, Address]:
    """It is listening, and answers once its `run` is called. Port 0 gets a free one."""
    from waitress.server import create_server

    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise LanewayError(f"cannot listen on {address}: {error.strerror}; choose another --listen") from None
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = create_server(
        application,
        sockets=[listener],
        threads=threads,
        ident="laneway",
        channel_timeout=30,
        max_request_body_size=MAX_BODY_BYTES,
        asyncore_use_poll=True,  # A worker can have more descriptors than select() takes.
    )
    return server, address._replace(port=listener.getsockname()[1])
