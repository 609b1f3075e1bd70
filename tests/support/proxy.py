"""A loopback TCP proxy that misbehaves on request, in front of one of the test run's servers.

    with Proxy(redis_url) as proxy:
        client = connect(proxy.url)
        proxy.hang()
        ...
        proxy.restore()

Kafka clients follow the broker's advertised address, so they pass through here only to bootstrap.
"""

import select
import socket
import struct
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

HOST = "127.0.0.1"
POLL_SECONDS = 0.02


class Proxy:
    """`url` is the upstream URL, or `host:port`, with the proxy's address in it."""

    def __init__(self, upstream):
        parts = urlsplit(upstream if "://" in upstream else f"//{upstream}")
        if parts.hostname not in (HOST, "localhost") or not parts.port:
            raise ValueError("the proxy serves only a port on loopback")
        self.connections = 0
        self.swallowed_bytes = 0
        self._upstream = (HOST, parts.port)
        self._mode = "pass"
        self._links = {}
        self._lock = threading.Lock()
        self._listener = _bound(0)
        self.port = self._listener.getsockname()[1]
        credentials, at, _ = parts.netloc.rpartition("@")
        self.url = parts._replace(netloc=f"{credentials}{at}{HOST}:{self.port}").geturl().removeprefix("//")
        self._acceptor = None
        self.restore()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def hang(self):
        """Accept connections and requests, pass nothing on and never answer."""
        self._listen("hang")

    def drop_replies(self):
        """Requests reach the server, and its replies are lost."""
        self._listen("drop_replies")

    def refuse(self):
        """Cut every connection and refuse new ones, like a server that is down."""
        self.close()
        self._listener = _bound(self.port)  # keeps the port

    def restore(self):
        """Pass everything again. A connection that lost bytes is cut, since its stream has a hole."""
        self._listen("pass")

    @contextmanager
    def outage(self, kind):
        """The sink contract's outage `down` or `frozen`."""
        {"down": self.refuse, "frozen": self.hang}[kind]()
        try:
            yield
        finally:
            self.restore()

    def cut(self):
        """Reset the connections that are open now."""
        with self._lock:
            links = dict(self._links)
        for ended in links.values():
            ended.set()
        for thread in links:
            thread.join()

    def close(self):
        self._mode = "closed"
        if self._acceptor:
            self._acceptor.join()
            self._acceptor = None
        self._listener.close()
        self.cut()

    def _listen(self, mode):
        self._mode = mode
        if not self._acceptor:
            self._listener.listen()
            self._acceptor = threading.Thread(target=self._accept, daemon=True)
            self._acceptor.start()

    def _accept(self):
        while self._mode != "closed":
            if _readable([self._listener]):
                client, _ = self._listener.accept()
                ended = threading.Event()
                thread = threading.Thread(target=self._serve, args=(client, ended), daemon=True)
                with self._lock:
                    self.connections += 1
                    self._links[thread] = ended
                    thread.start()

    def _serve(self, client, ended):
        with client, socket.socket() as server, suppress(OSError):
            _reset_on_close(client, True)
            server.connect(self._upstream)
            self._relay(client, server, ended)
        with self._lock:
            del self._links[threading.current_thread()]

    def _relay(self, client, server, ended):
        other = {client: server, server: client}
        for end in other:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            end.settimeout(POLL_SECONDS)
        holed = False
        while not ended.is_set():
            sources = _readable(list(other))
            mode = self._mode
            if mode == "closed" or (holed and mode == "pass"):
                return
            for source in sources:
                data = source.recv(65536)
                lost = mode == "hang" or (mode == "drop_replies" and source is server)
                if not data and (source is client or not lost):
                    _reset_on_close(client, False)
                    return
                if not lost:
                    _send(other[source], data, ended)
                    continue
                holed = True
                with self._lock:
                    self.swallowed_bytes += len(data)
                if not data:
                    del other[server]  # the server's goodbye is lost too


def _bound(port):
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind((HOST, port))
    return listener


def _readable(sockets):
    poll = select.poll()  # select() fails on descriptors past 1023
    for end in sockets:
        poll.register(end, select.POLLIN)
    ready = dict(poll.poll(POLL_SECONDS * 1000))
    return [end for end in sockets if end.fileno() in ready]


def _send(end, data, ended):
    while data and not ended.is_set():
        with suppress(TimeoutError):
            data = data[end.send(data) :]


def _reset_on_close(end, enabled):
    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", enabled, 0))
