"""What the embedded engines share. No server of theirs runs here, so outages use an address without one."""

import socket
from contextlib import contextmanager


@contextmanager
def dead_server(kind):
    """Options for a loopback port that refuses connections ("down") or never answers ("frozen")."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if kind == "frozen":
            port.listen()
        yield {"path": None, "url": f"http://127.0.0.1:{port.getsockname()[1]}"}
