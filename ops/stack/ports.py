"""Loopback ports for servers that must find them free again after a restart."""

import random
import socket

from ...runtime.errors import LanewayError
from .service import HOST

# Below the range from which kernels number outgoing connections: one of those could otherwise
# take the port while its server is down.
RANGE = range(12000, 32000)


def pick() -> int:
    # SystemRandom, because test runners seed `random` alike in every worker.
    for port in random.SystemRandom().sample(RANGE, 200):
        if free(port):
            return port
    raise LanewayError(f"Found no free port on {HOST} between {RANGE.start} and {RANGE.stop}.")


def free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def listening(port: int) -> bool:
    try:
        socket.create_connection((HOST, port), timeout=1).close()
    except OSError:
        return False
    return True
