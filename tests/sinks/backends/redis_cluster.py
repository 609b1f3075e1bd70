"""A real Redis cluster on loopback: three primaries, and a replica of the first."""

import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from laneway.ops.stack import ports
from laneway.ops.stack.redis import Redis
from laneway.schemas.events.event import exact_json
from laneway.testing.contract import WRONG_PASSWORD
from tests.sinks.backends.redis import RedisBackend
from tests.support.waiting import until

HOST = "127.0.0.1"


class Node:
    def __init__(self, folder):
        self.port, self.bus = ports.pick(), ports.pick()
        self.folder, self.url = Path(folder), f"redis://{HOST}:{self.port}"
        self.folder.mkdir()
        self.client = redis.Redis(HOST, self.port, protocol=2, retry=Retry(NoBackoff(), 0))
        self.client.response_callbacks.clear()
        self.start()

    def __call__(self, *command):
        return self.client.execute_command(*command)

    def start(self):
        settings = {
            "bind": HOST,  # The bus listens on the same address.
            "port": self.port,
            "cluster-port": self.bus,
            "cluster-enabled": "yes",
            "cluster-node-timeout": 60_000,  # A slow machine must not cause a failover.
            "cluster-ping-interval": 100,
            "cluster-allow-replica-migration": "no",
            "repl-diskless-sync-delay": 0,
            "appendonly": "yes",
            "save": "",
        }
        options = [word for name, value in settings.items() for word in (f"--{name}", str(value))]
        self.process = subprocess.Popen(
            [Redis().install(), *options], cwd=self.folder, stdout=subprocess.DEVNULL
        )
        self.id = until(lambda: self.answer("CLUSTER", "MYID")).decode()

    def answer(self, *command):
        with suppress(redis.ConnectionError):
            return self(*command)
        return b""

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.close()


class Cluster:
    def __init__(self, nodes):
        self.nodes = nodes
        first, *others = nodes
        for epoch, (node, slots) in enumerate(
            zip(nodes, [(0, 5460), (5461, 10922), (10923, 16383)], strict=False), 1
        ):
            node("CLUSTER", "SET-CONFIG-EPOCH", epoch)
            node("CLUSTER", "ADDSLOTSRANGE", *slots)
        for i, node in enumerate(nodes):
            for other in nodes[:i]:
                node("CLUSTER", "MEET", HOST, other.port, other.bus)
        until(lambda: first.id.encode() in others[-1]("CLUSTER", "NODES"))
        others[-1]("CLUSTER", "REPLICATE", first.id)
        self.settle()

    def settle(self):
        def view(node):
            return [(low, high, [n[1] for n in nodes]) for low, high, *nodes in node("CLUSTER", "SLOTS")]

        def agreed():
            return all(
                b"cluster_state:ok" in node.answer("CLUSTER", "INFO")
                and b"master_link_status:down" not in node("INFO", "replication")
                and view(node) == view(self.nodes[0])
                for node in self.nodes
            )

        until(agreed)

    def primaries(self):
        return [node for node in self.nodes if node("ROLE")[0] == b"master"]

    def owner(self, key):
        slot = key_slot(key if isinstance(key, bytes) else key.encode())
        (port,) = [n[1] for low, high, n, *_ in self.nodes[1]("CLUSTER", "SLOTS") if low <= slot <= high]
        return next(node for node in self.nodes if node.port == port)

    def everywhere(self, command):
        for node in self.nodes:
            node(*command.split())


@contextmanager
def redis_cluster():
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        nodes = []
        for number in range(4):
            nodes.append(Node(f"{folder}/{number}"))
            cleanup.callback(nodes[-1].kill)
        yield Cluster(nodes)


class ClusterBackend(RedisBackend):
    def __init__(self, cluster):
        self.cluster = cluster
        for node in cluster.primaries():
            node("FLUSHALL")

    def create(self, key, per_tenant):
        return {"url": self.cluster.nodes[0].url, "key": self.template(key, per_tenant)}

    def records(self):
        values = [node("GET", key) for node in self.cluster.primaries() for key in strings(node, "data:*")]
        return list(map(exact_json.decode, values))

    def command(self, name, key, *arguments):
        return self.cluster.owner(key)(name, key, *arguments)

    def lose(self, kind):
        for node in self.cluster.primaries():
            for key in strings(node, "data:*" if kind == "emptied" else "*"):
                node("DEL", key)

    def restart(self):
        for node in self.cluster.nodes:
            node.kill()
        for node in self.cluster.nodes:
            node.start()
        self.cluster.settle()

    @contextmanager
    def outage(self, kind):
        with ExitStack() as repair:
            if kind == "frozen":  # Not the node of the url, which answers all the while.
                for node in self.cluster.nodes[1:]:
                    node.process.send_signal(signal.SIGSTOP)
                    repair.callback(node.process.send_signal, signal.SIGCONT)
            elif kind == "full":
                self.cluster.everywhere("CONFIG SET maxmemory 1")
                repair.callback(self.cluster.everywhere, "CONFIG SET maxmemory 0")
            wrong = {"url": self.cluster.nodes[0].url.replace("//", f"//nobody:{WRONG_PASSWORD}@")}
            yield wrong if kind == "password" else None


def strings(node, pattern):
    cursor, found = node("SCAN", 0, "MATCH", pattern, "COUNT", 1_000_000, "TYPE", "string")
    assert cursor == b"0"
    return found
