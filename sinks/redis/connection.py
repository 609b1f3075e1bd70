"""One connection to Redis, on which every error is an outage: the script reports an event's own faults."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import AskError, MovedError, NoScriptError, TryAgainError
from redis.retry import Retry

from ...runtime.errors import describe
from ..base import Unavailable

CONNECT_TIMEOUT_SECONDS = 5
Address = tuple[str, int]
Command = tuple[Any, ...]
_CROSS_SLOT = "hash to the same slot"  # Redis Software puts ERR before the usual code.
_RIGHTS = "allow the user the commands that docs/sinks/redis.md lists, on its keys and on _laneway:*"
#: Matched against the error's class and text. Inside a script, some servers wrap the original error.
_CAUSES = [
    (r"^Authentication|WRONGPASS|NOAUTH", "authentication", "correct the user and password in url"),
    (r"^NoPermission|ACL failure|can't (run|access)", "permission_denied", _RIGHTS),
    (r"^OutOfMemory|\bOOM\b", "full", "raise maxmemory, or free some memory"),
    (r"^ReadOnly|^MasterDown|READONLY", "read_only", "point url at the primary"),
    (r"^BusyLoading", "loading", "writes resume when it has loaded its data"),
    (r"MISCONF", "full", "Redis cannot save its data; free its disk"),
    (r"^ClusterDown", "cluster_down", "writes resume when every slot has a primary"),
    (r"^Moved|^Ask|^TryAgain", "resharding", "if this lasts, run redis-cli --cluster check"),
    (r"^Timeout", "timeout", "check the server and the network, or raise the target's timeout"),
    (r"^Connection", "unreachable", "check that it runs, and that url is right"),
]


def check_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        # An unescaped '/', '?' or '#' moves a piece of the password to where errors would show it.
        valid = "@" not in parts.path + parts.query + parts.fragment
        valid &= parts.scheme == "unix" or bool(parts.hostname and re.fullmatch(r"/?\d*/?", parts.path))
        _connection(url, 1)
    except (ValueError, TypeError, redis.RedisError):
        valid = False
    if not valid:
        raise ValueError(
            "write a Redis address such as redis://user:password@host:6379/0, "
            "with special characters in the password percent-encoded"
        )
    return url


def _connection(url: str, timeout: float, node: Address | None = None) -> Any:
    options: dict[str, Any] = {
        "socket_timeout": timeout,
        "socket_connect_timeout": min(timeout, CONNECT_TIMEOUT_SECONDS),
        "protocol": 2,
        **parse_url(url),  # type: ignore[no-untyped-call]
        "retry": Retry(NoBackoff(), 0),
        "decode_responses": False,
    }
    if node:
        options["host"], options["port"] = node
    return options.pop("connection_class", redis.Connection)(**options)


class CrossSlot(Unavailable):
    """The command's keys lie on several shards, so it did not run."""


class Connection:
    """Connects at the first call. With `node`, it goes there instead, with the url's other settings."""

    def __init__(self, url: str, timeout: float, node: Address | None = None) -> None:
        parts = urlsplit(url)
        self.address = f"{node[0]}:{node[1]}" if node else parts.netloc.rpartition("@")[2] + parts.path
        self._connection = _connection(url, timeout, node)
        self.host: str = getattr(self._connection, "host", "")

    def call(self, *command: Any) -> Any:
        self.send([command])
        reply = self.receive()
        if isinstance(reply, redis.RedisError):
            raise self.outage(reply)
        return reply

    def send(self, commands: Iterable[Command]) -> None:
        try:
            # redis-py would pass each of a batch's thousands of arguments through Python code first.
            self._connection.send_packed_command([b"".join(map(hiredis.pack_command, commands))])
        except redis.RedisError as error:
            raise self.outage(error) from None

    def receive(self) -> Any:
        """The next reply. An error that asks for the command to be sent again is returned."""
        try:
            return self._connection.read_response()
        except (AskError, MovedError, TryAgainError, NoScriptError) as error:
            return error
        except redis.RedisError as error:
            raise self.outage(error) from None

    def ask(self, *command: Any) -> Any:
        """The reply, or None where the server lacks the command or the user may not run it."""
        try:
            return self.call(*command)
        except Unavailable as error:
            if error.code in ("permission_denied", Unavailable.default_code):
                return None
            raise

    def info(self) -> dict[str, str]:
        lines = (self.ask("INFO") or b"").decode(errors="replace").splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def close(self) -> None:
        self._connection.disconnect()

    def outage(self, error: redis.RedisError) -> Unavailable:
        problem = f"Redis at {self.address}: {describe(error).rstrip('.')}"
        if _CROSS_SLOT in str(error):
            return CrossSlot(
                f"{problem}; it is a cluster, so allow the user CLUSTER SLOTS", code="permission_denied"
            )
        for pattern, code, fix in _CAUSES:
            if re.search(pattern, f"{type(error).__name__} {error}"):
                return Unavailable(f"{problem}; {fix}", code=code)
        return Unavailable(problem)
