"""Where commands go: to one server, to a proxy before several, or to the primaries of a cluster."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha1
from typing import Any

import redis
from redis.exceptions import AskError, MovedError, NoScriptError

from ...runtime.backoff import Backoff
from ..base import Unavailable
from .connection import Address, Command, Connection, CrossSlot
from .fences import SLOTS, slot_of

MAX_SCANS = 3
MAX_PAUSE_SECONDS = 0.2
#: A key that every usual hashing policy reads alike: with no braces, or with one tag.
PLAIN_KEY = re.compile(r"[^{}\n]+|[^{}\n]*\{([^{}\n]+)\}[^{}\n]*")
#: By url, the nodes that its cluster last had. A sink is opened anew after each outage, and the node that
#: the url names may be the one that failed.
_last_seen: dict[str, list[Address]] = {}


class Server:
    """A single primary, on which any keys can share a command."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def primaries(self) -> list[Connection]:
        return [self._connection]

    def slots(self, keys: Sequence[str]) -> list[int] | None:
        """Each key's slot, where a command must keep to one."""
        return None

    def run(self, commands: Sequence[tuple[int, Command]]) -> list[Any]:
        """The reply to each command, which comes with its slot. They may run in any order."""
        return [self._connection.call(*command) for _, command in commands]

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return self._connection.call("MGET", *keys) if keys else []

    def scan(self, pattern: str, count: int) -> Iterator[list[bytes]]:
        for node in self.primaries():
            cursor = None
            while cursor != b"0":
                cursor, names = node.call(
                    "SCAN", cursor or 0, "MATCH", pattern, "COUNT", count, "TYPE", "string"
                )
                yield names

    def close(self) -> None:
        self._connection.close()

    def sharded(self) -> "Server":
        """What it turns out to be when it refuses keys of several slots."""
        return Proxy(self._connection)

    def _owner(self, slot: int) -> Connection:
        return self._connection

    def _exchange(
        self,
        commands: Sequence[tuple[int, Command]],
        waiting: dict[int, Connection | None],
        replies: list[Any],
    ) -> dict[int, Connection]:
        """One pipeline for each node, all sent before any is read. Returns who refused which command."""
        queues: defaultdict[Connection, list[int]] = defaultdict(list)
        for index, importer in waiting.items():
            queues[importer or self._owner(commands[index][0])].append(index)
        refused: dict[int, Connection] = {}
        try:
            for node, queue in queues.items():
                node.send(_pipeline([(commands[index][1], waiting[index] is not None) for index in queue]))
            for node, queue in queues.items():
                for index in queue:
                    if waiting[index]:
                        node.receive()
                    try:
                        replies[index] = node.receive()
                    except CrossSlot as refusal:
                        replies[index] = refusal
                    if isinstance(replies[index], redis.RedisError):
                        refused[index] = node
        except BaseException:
            self.close()  # Unread replies would answer the next commands.
            raise
        return refused


class Proxy(Server):
    """Redis Software or Redis Cloud. It finds the shards itself, but a script must keep to one slot."""

    def slots(self, keys: Sequence[str]) -> list[int]:
        """Its number of slots is unknown, so only keys with one tag are sure to share a slot."""
        tags = [((plain := PLAIN_KEY.fullmatch(key)) and plain[1]) or key for key in keys]
        numbers = {tag: number for number, tag in enumerate(tags)}
        return [numbers[tag] for tag in tags]

    def run(self, commands: Sequence[tuple[int, Command]]) -> list[Any]:
        """The reply is a `CrossSlot` for a command that is refused even so."""
        replies: list[Any] = [None] * len(commands)
        waiting: Iterable[int] = range(len(commands))
        while waiting := self._exchange(commands, dict.fromkeys(waiting), replies):
            if not all(isinstance(replies[index], NoScriptError) for index in waiting):
                raise Unavailable(
                    f"Redis at {self._connection.address} is a cluster; allow the user CLUSTER SLOTS",
                    code="permission_denied",
                )
        return replies


class Cluster(Server):
    def __init__(self, url: str, timeout: float, seed: Connection) -> None:
        super().__init__(seed)
        self._url, self._timeout = url, timeout
        self._nodes: dict[Address, Connection] = {}
        self._owners: list[Connection] = []
        self._learn(seed)
        seed.close()

    def primaries(self) -> list[Connection]:
        return list(dict.fromkeys(self._owners))

    def slots(self, keys: Sequence[str]) -> list[int]:
        return list(map(slot_of, keys))

    def run(self, commands: Sequence[tuple[int, Command]]) -> list[Any]:
        """A command that is redirected has not run, so sending it again is no second attempt."""
        replies: list[Any] = [None] * len(commands)
        waiting: dict[int, Connection | None] = dict.fromkeys(range(len(commands)))  # to an importing node
        deadline, backoff = time.monotonic() + self._timeout / 2, Backoff(0.001, MAX_PAUSE_SECONDS)
        while True:
            refused = self._exchange(commands, waiting, replies)
            if not refused:
                return replies
            waiting, moved = dict.fromkeys(refused), {}
            for index, node in refused.items():
                error = replies[index]
                if isinstance(error, MovedError):
                    moved[error.slot_id] = self._node(node, error.host, error.port)
                elif isinstance(error, AskError):
                    waiting[index] = self._node(node, error.host, error.port)
                # TRYAGAIN: a slot is on the move, and a key and its fence are not both on one side.
                if time.monotonic() > deadline and not isinstance(error, NoScriptError):
                    raise node.outage(error)
            if moved:
                self._learn(next(iter(moved.values())))
            for slot, owner in moved.items():
                self._owners[slot] = owner
            time.sleep(backoff.last)
            backoff.next()

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return [value for (value,) in self.run([(slot_of(key), ("MGET", key)) for key in keys])]

    def scan(self, pattern: str, count: int) -> Iterator[list[bytes]]:
        """A key can move from a node not yet scanned to one that was, so a change means another scan."""
        for _ in range(MAX_SCANS):
            before = self._layout()
            yield from super().scan(pattern, count)
            if self._layout() == before and not any(b"[" in line for line in before):
                return
        raise Unavailable(
            "slots of the Redis cluster kept moving while its keys were listed; try again after resharding",
            code="resharding",
        )

    def close(self) -> None:
        for node in self._nodes.values():
            node.close()

    def _owner(self, slot: int) -> Connection:
        return self._owners[slot]

    def _learn(self, source: Connection) -> None:
        owners: list[Connection] = []
        members: dict[Address, None] = {}
        for first, last, *nodes in sorted(source.call("CLUSTER", "SLOTS")):
            if first == len(owners):
                addresses = [_address(source, (host or b"").decode(), port) for host, port, *_ in nodes]
                owners += [self._node(source, *addresses[0])] * (last - first + 1)
                members |= dict.fromkeys(addresses)
        if len(owners) < SLOTS:
            raise source.outage(redis.exceptions.ClusterDownError(f"no node serves slot {len(owners)}"))
        self._owners, _last_seen[self._url] = owners, list(members)

    def _layout(self) -> list[bytes]:
        """Each primary's own account of its id, epoch and slots, which shows a moving slot in brackets."""
        self._learn(self._owners[0])
        lines = [line for node in self.primaries() for line in node.call("CLUSTER", "NODES").splitlines()]
        mine = [words for words in map(bytes.split, lines) if b"myself" in words[2]]
        return [b" ".join([words[0], *words[6:]]) for words in mine]

    def _node(self, source: Connection, host: str, port: int) -> Connection:
        address = _address(source, host, port)
        if address not in self._nodes:
            self._nodes[address] = Connection(self._url, self._timeout, address)
        return self._nodes[address]


def _address(source: Connection, host: str, port: int) -> Address:
    """A node that does not announce its host is on the host that spoke of it."""
    return source.host if host in ("", "?") else host, port


def _pipeline(commands: Sequence[tuple[Command, bool]]) -> Iterator[Command]:
    """Only the first call of a script carries its text, which leaves it in the node's cache for the rest."""
    digests: dict[bytes, str] = {}
    for command, asking in commands:
        if asking:
            yield ("ASKING",)
        if command[0] != "EVAL":
            yield command
        elif digest := digests.get(command[1]):
            yield ("EVALSHA", digest, *command[2:])
        else:
            digests[command[1]] = sha1(command[1], usedforsecurity=False).hexdigest()
            yield command


def connect(url: str, seeds: Sequence[Address], timeout: float) -> Server:
    """Tries the url, and then the other nodes of its cluster. If all fail, the url's error is raised."""
    failures: list[Unavailable] = []
    for node in dict.fromkeys([None, *seeds, *_last_seen.get(url, ())]):
        connection = Connection(url, timeout, node)
        try:
            return _identify(url, timeout, connection, alone=node is None and not seeds)
        except Unavailable as error:
            connection.close()
            failures.append(error)
            if error.code not in ("unreachable", "timeout", "loading", "cluster_down"):
                break
    raise failures[0]


def _identify(url: str, timeout: float, connection: Connection, alone: bool) -> Server:
    info = connection.info()
    if info.get("cluster_enabled") == "1" or (not info and connection.ask("CLUSTER", "SLOTS") is not None):
        if not connection.host:
            raise Unavailable("a Redis cluster is reached by host and port; correct url", code="unsupported")
        return Cluster(url, timeout, connection)
    if not alone:
        raise Unavailable(
            f"Redis at {connection.address} is not a node of a cluster; correct url, or remove seeds",
            code="unsupported",
        )
    if info.get("role") == "slave":
        raise connection.outage(redis.ReadOnlyError("it is a replica"))
    if info.get("loading") == "1":
        raise connection.outage(redis.BusyLoadingError("it is starting"))
    _last_seen.pop(url, None)
    return Server(connection)
