"""A proxy that can catch one request by its content, and hold it while a fault is arranged around it."""

import re
import threading
from contextlib import contextmanager

from tests.support.proxy import POLL_SECONDS, Proxy

_APPLICATION = re.compile(rb"\0application_name\0([^\0]+)")


class Catch:
    def __init__(self, pattern):
        self.pattern = pattern
        self.caught, self.released = threading.Event(), threading.Event()
        self.sender = None
        """The Postgres application name of the connection."""
        self.deliver, self.answer = True, True
        """Whether the server gets the request, and whether the sender keeps its connection."""


class AmbushProxy(Proxy):
    def __init__(self, upstream):
        self._armed = []
        super().__init__(upstream)

    @contextmanager
    def ambush(self, pattern):
        """Hold the next request that contains `pattern` until the block ends, even if its sender dies."""
        catch = Catch(pattern)
        with self._lock:
            self._armed.append(catch)
        try:
            yield catch
        finally:
            with self._lock:
                self._armed = [other for other in self._armed if other is not catch]
            catch.released.set()

    def spring(self, data):
        with self._lock:
            catch = next((catch for catch in self._armed if catch.pattern in data), None)
            if catch:
                self._armed.remove(catch)
        return catch

    def _relay(self, client, server, ended):
        super()._relay(_Watched(client, server, ended, self), server, ended)


class _Watched:
    """The client's socket."""

    def __init__(self, client, server, ended, proxy):
        self._client, self._server, self._ended, self._proxy = client, server, ended, proxy
        self._name = None

    def __getattr__(self, name):
        return getattr(self._client, name)

    def recv(self, size):
        data = self._client.recv(size)
        if self._name is None and (found := _APPLICATION.search(data, 0, 500)):
            self._name = found[1].decode()
        if catch := self._proxy.spring(data):
            catch.sender = self._name
            catch.caught.set()
            while not catch.released.wait(POLL_SECONDS) and not self._ended.is_set():
                pass
            if catch.deliver and not catch.answer:
                self._server.sendall(data)
            if not (catch.deliver and catch.answer):
                raise ConnectionAbortedError
        return data
