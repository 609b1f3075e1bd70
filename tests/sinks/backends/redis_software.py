"""A stand-in for the proxy of Redis Software and Redis Cloud, in front of a real Redis.

It keeps their published rules: it does not look like a cluster, MGET and UNLINK may span slots, and a script
may not. An Active-Active database refuses UNLINK too.
"""

import re
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import hiredis

from laneway.sinks.redis.fences import slot_of

#: The standard hashing policy, which unlike Redis's own takes the last pair of braces.
STANDARD = rb".*\{(.*)\}.*"


class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        requests, replies = hiredis.Reader(), hiredis.Reader()
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with socket.create_connection(self.server.upstream) as upstream, suppress(OSError):
            while data := self.request.recv(65536):
                requests.feed(data)
                while command := requests.gets():
                    if refusal := self.refusal(*command):
                        self.request.sendall(refusal)
                        continue
                    upstream.sendall(hiredis.pack_command(tuple(command)))
                    while replies.gets() is False:
                        if not (piece := upstream.recv(65536)):
                            return
                        replies.feed(piece)
                        self.request.sendall(piece)

    def refusal(self, name, *arguments):
        keys = arguments[2 : 2 + int(arguments[1])] if name.startswith(b"EVAL") else ()
        keys = arguments if name == b"UNLINK" and self.server.active_active else keys
        tags = [found[1] if (found := re.match(self.server.policy, key)) else key for key in keys]
        if len({slot_of(tag.hex()) for tag in tags}) > 1:
            return b"-ERR CROSSSLOT Keys in request don't hash to the same slot (command='%b')\r\n" % name
        if name == b"EVALSHA" and self.server.lost_scripts:
            self.server.lost_scripts -= 1
            return b"-NOSCRIPT No matching script. Please use EVAL.\r\n"
        return None


@contextmanager
def sharding_proxy(url):
    parts = urlsplit(url)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.upstream = True, (parts.hostname, parts.port)
        server.policy, server.active_active, server.lost_scripts = STANDARD, False, 0
        server.url = url.replace(f":{parts.port}", f":{server.server_address[1]}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
