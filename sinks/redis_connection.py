"""One connection to Redis, on which every error is an outage: the script reports an event's own faults."""

import re
from typing import Any
from urllib.parse import urlsplit

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from ..schemas.errors import describe
from .base import Unavailable

CONNECT_TIMEOUT_SECONDS = 5
_RIGHTS = "allow the user EVAL, MGET, MSET, SET, DEL, EXISTS and TYPE, on its keys and on _laneway:*"
_CLUSTER = "Redis Cluster is not supported; point url at a single primary"
#: Matched against the error's class and text. Inside a script, some servers wrap the original error.
_CAUSES = [
    (r"^Authentication|WRONGPASS|NOAUTH", "authentication", "correct the user and password in url"),
    (r"^NoPermission|ACL failure|can't (run|access)", "permission_denied", _RIGHTS),
    (r"^OutOfMemory|\bOOM\b", "full", "raise maxmemory, or free some memory"),
    (r"^ReadOnly|^MasterDown|READONLY", "read_only", "point url at the primary"),
    (r"^BusyLoading", "loading", "writes resume when it has loaded its data"),
    (r"MISCONF", "full", "Redis cannot save its data; free its disk"),
    (r"^Cluster|^Moved|^Ask|CROSSSLOT", "unsupported", _CLUSTER),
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


def _connection(url: str, timeout: float) -> Any:
    options: dict[str, Any] = {
        "socket_timeout": timeout,
        "socket_connect_timeout": min(timeout, CONNECT_TIMEOUT_SECONDS),
        "protocol": 2,
        **parse_url(url),  # type: ignore[no-untyped-call]
        "retry": Retry(NoBackoff(), 0),
        "decode_responses": False,
    }
    return options.pop("connection_class", redis.Connection)(**options)


class Connection:
    """Connects at the first call."""

    def __init__(self, url: str, timeout: float) -> None:
        parts = urlsplit(url)
        self.address = parts.netloc.rpartition("@")[2] + parts.path
        self._connection = _connection(url, timeout)

    def call(self, *command: Any) -> Any:
        try:
            # redis-py would pass each of a batch's thousands of arguments through Python code first.
            self._connection.send_packed_command([hiredis.pack_command(command)])
            return self._connection.read_response()
        except redis.RedisError as error:
            raise self._outage(error) from None

    def info(self) -> dict[str, str]:
        """What INFO says, or nothing where the user may not ask."""
        try:
            lines = self.call("INFO").decode(errors="replace").splitlines()
        except Unavailable as error:
            if error.code in ("permission_denied", Unavailable.default_code):
                return {}
            raise
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def require_primary(self) -> None:
        info = self.info()
        if info.get("cluster_enabled") == "1":
            raise self._outage(redis.exceptions.ClusterError("it is a node of a cluster"))
        if info.get("role") == "slave":
            raise self._outage(redis.ReadOnlyError("it is a replica"))
        if info.get("loading") == "1":
            raise self._outage(redis.BusyLoadingError("it is starting"))

    def close(self) -> None:
        self._connection.disconnect()

    def _outage(self, error: redis.RedisError) -> Unavailable:
        problem = f"Redis at {self.address}: {describe(error).rstrip('.')}"
        for pattern, code, fix in _CAUSES:
            if re.search(pattern, f"{type(error).__name__} {error}"):
                return Unavailable(f"{problem}; {fix}", code=code)
        return Unavailable(problem)
