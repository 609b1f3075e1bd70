"""Cuts a connection to Postgres whose server has been silent for too long.

`statement_timeout` needs a server that still runs, and TCP timeouts need one that is gone. Neither ends the
wait for a server that is frozen, or for a proxy that swallows the reply. So one thread looks at every
connection, and shuts down the socket of one that waits in vain. Its caller then wakes with an error.
"""

import os
import socket
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from psycopg.pq import TransactionStatus

LOOK_SECONDS = 0.25
#: Where Linux's `tcp_info` counts the bytes that the other side has acknowledged, and those that it has sent.
_BYTES_MOVED = slice(120, 136)


class Silence:
    """One connection's. It is counted in looks, so the time in which this process stood still is not."""

    def __init__(self, connection: psycopg.Connection[Any], limit: float | None) -> None:
        self.limit, self.cut = limit, False
        self._seconds, self._moved = 0.0, b""
        if limit is not None:
            _watched(os.getpid())[connection] = self

    def end(self) -> None:
        """The server has answered."""
        self._seconds = 0.0

    def look(self, connection: psycopg.Connection[Any]) -> None:
        if connection.info.transaction_status != TransactionStatus.ACTIVE:
            self.end()
            return
        with socket.socket(fileno=os.dup(number := connection.fileno())) as link:
            # A large value on a slow link takes as long as it takes.
            if self._moved != (moved := _bytes_moved(link)):
                self._seconds, self._moved = 0.0, moved
            self._seconds += LOOK_SECONDS
            # Had it been closed meanwhile, the number could be another socket's.
            if self._seconds > (self.limit or 0) and connection.fileno() == number:
                self.cut = True
                link.shutdown(socket.SHUT_RDWR)


def _bytes_moved(link: socket.socket) -> bytes:
    if sys.platform != "linux" or link.family == socket.AF_UNIX:
        return b""
    return link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_MOVED.stop)[_BYTES_MOVED]


@cache
def _watched(process: int) -> WeakKeyDictionary[psycopg.Connection[Any], Silence]:
    """By process: a fork has no thread, and its parent's connections are not its to cut."""
    watched = WeakKeyDictionary[psycopg.Connection[Any], Silence]()

    def look() -> None:
        for reference in watched.keyrefs():  # A copy, as other threads add to it.
            if connection := reference():
                with suppress(psycopg.Error, OSError):  # It has just ended.
                    watched[connection].look(connection)

    def watch() -> None:
        while True:
            time.sleep(LOOK_SECONDS)
            look()

    threading.Thread(target=watch, name="postgres silence", daemon=True).start()
    return watched
