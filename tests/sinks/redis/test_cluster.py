from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from redis.crc import key_slot

from laneway.sinks.base import APPLIED, NOT_ATTEMPTED, STALE, Unavailable
from laneway.sinks.redis import servers as redis_servers
from laneway.sinks.redis.sink import RedisSink
from laneway.testing.contract import LOSSES, SinkContract, delete, put
from tests.sinks.backends.redis_cluster import HOST, ClusterBackend, redis_cluster
from tests.support.waiting import until


@pytest.fixture(scope="module")
def cluster():
    with redis_cluster() as cluster:
        yield cluster


@pytest.fixture
def backend(cluster):
    return ClusterBackend(cluster)


@pytest.fixture
def make_sink(open_sink, cluster, backend):
    return lambda **more: open_sink(RedisSink, **backend.create(["id"], False) | more)


class TestRedisCluster(SinkContract):
    losses = LOSSES
    outages = ("frozen", "full", "password")


class Move:
    """The steps by which redis-cli moves the slot of `key` to another primary."""

    def __init__(self, cluster, key, goal=None):
        self.cluster, self.slot, self.source = cluster, key_slot(key.encode()), cluster.owner(key)
        self.goal = goal or next(node for node in cluster.primaries() if node is not self.source)
        self.goal("CLUSTER", "SETSLOT", self.slot, "IMPORTING", self.source.id)
        self.source("CLUSTER", "SETSLOT", self.slot, "MIGRATING", self.goal.id)

    def carry(self, *keys):
        if keys := keys or self.source("CLUSTER", "GETKEYSINSLOT", self.slot, 1000):
            self.source("MIGRATE", HOST, self.goal.port, "", 0, 30_000, "KEYS", *keys)

    def finish(self):
        self.carry()
        for node in dict.fromkeys([self.goal, self.source, *self.cluster.primaries()]):
            node("CLUSTER", "SETSLOT", self.slot, "NODE", self.goal.id)
        self.cluster.settle()


def counted(nodes, section, name):
    """The sum of a counter in INFO, such as that of a command's calls."""
    lines = [line for node in nodes for line in node("INFO", section).decode().splitlines()]
    return sum(int(line.split("=")[1].split(",")[0]) for line in lines if line.startswith(f"{name}:"))


def test_the_nodes_and_their_buses_listen_on_loopback(cluster):
    for node in cluster.nodes:
        sockets = psutil.Process(node.process.pid).net_connections()
        assert {s.laddr for s in sockets if s.status == "LISTEN"} == {(HOST, node.port), (HOST, node.bus)}


def test_a_batch_is_one_call_per_slot_and_carries_the_script_once_per_node(cluster, make_sink):
    sink = make_sink()
    cluster.everywhere("SCRIPT FLUSH")
    cluster.everywhere("CONFIG RESETSTAT")
    assert sink.write([put(f"{{{i % 50}}}{i}", 1) for i in range(500)]) == [APPLIED] * 500
    calls = [counted(cluster.nodes, "commandstats", f"cmdstat_{name}") for name in ("eval", "evalsha")]
    assert calls == [3, 47]


def test_a_lane_stops_at_its_first_failure_whatever_the_slots(make_sink, backend):
    backend.spoil("{b}bad")
    ids = ["{a}1", "{b}1", "{b}bad", "{b}2", "{a}2", "{c}1"]
    events = [*(put(id, 1, link_key="lane") for id in ids), put("{b}other", 1)]
    outcomes = list(make_sink().write(events))
    assert outcomes.pop(2).code == "wrong_type"
    assert outcomes == [APPLIED, APPLIED, NOT_ATTEMPTED, NOT_ATTEMPTED, NOT_ATTEMPTED, APPLIED]
    assert sorted(record["id"] for record in backend.records()) == ["{a}1", "{b}1", "{b}other"]


def test_fences_hold_at_each_step_of_resharding(cluster, make_sink, backend):
    sink, hasty = make_sink(), make_sink(timeout=1)
    sink.write([put("a", 5)])
    move = Move(cluster, "data:a")
    assert [sink.write([put("a", n)]) for n in (4, 6)] == [[STALE], [APPLIED]]
    move.carry("data:a")  # The key is on one node, and its fence on the other.
    with pytest.raises(Unavailable) as raised:
        hasty.write([put("a", 1)])
    assert raised.value.code == "resharding"
    assert sink.versions([put("a", 1)]) == [6]
    assert sink.read([put("a", 1)]) == [{"id": "a", "n": 6}]
    move.carry()
    assert [sink.write([put("a", n)]) for n in (5, 7)] == [[STALE], [APPLIED]]
    move.finish()
    assert [sink.write([put("a", n)]) for n in (6, 8)] == [[STALE], [APPLIED]]
    assert backend.records() == [{"id": "a", "n": 8}]


def test_a_new_record_waits_for_its_slot_to_arrive(cluster, make_sink, backend):
    sink, events = make_sink(), [put(i, 1) for i in range(100)]
    cluster.everywhere("CONFIG RESETSTAT")
    move = Move(cluster, "data:0")
    with ThreadPoolExecutor(1) as pool:
        written = pool.submit(sink.write, events)
        until(lambda: counted(cluster.nodes, "errorstats", "errorstat_TRYAGAIN"))
        move.finish()
        assert written.result() == [APPLIED] * 100
    assert len(backend.records()) == 100


def test_a_key_that_moves_to_a_node_already_scanned_is_listed(cluster, make_sink):
    sink = make_sink()
    sink.write([put(i, 1) for i in range(30)])
    pages = sink.keys(1000)
    seen = {stored.key["id"] for stored in next(pages)}
    scanned = cluster.owner(f"data:{min(seen)}")
    late = next(i for i in range(30) if cluster.owner(f"data:{i}") is not scanned)
    Move(cluster, f"data:{late}", scanned).finish()
    assert seen | {stored.key["id"] for page in pages for stored in page} == set(map(str, range(30)))


def test_invalidation_reaches_every_node(make_sink, backend):
    make_sink().write([put(i, 1) for i in range(40)])
    assert make_sink(mode="invalidate").write([put(i, 1) for i in range(1, 40)]) == [APPLIED] * 39
    assert backend.records() == [{"id": 0, "n": 1}]


def test_the_documented_rights_are_enough(cluster, make_sink):
    rights = "+eval +evalsha +asking +cluster|slots +mget +mset +set +del +exists +type"
    cluster.everywhere(f"ACL SETUSER writer reset on >secret ~data:* ~_laneway:* {rights}")
    sink = make_sink(url=cluster.nodes[0].url.replace("//", "//writer:secret@"))
    assert sink.write([*(put(i, 1) for i in range(20)), delete(20, 1)]) == [APPLIED] * 21


def test_failovers_are_followed(cluster, make_sink, backend, monkeypatch):
    def write(sink, version):
        return set(sink.write([put(i, version) for i in range(100)]))

    first, other, _, replica = cluster.nodes
    sink = make_sink()
    assert write(sink, 1) == {APPLIED}
    replica("CLUSTER", "FAILOVER")
    until(lambda: replica in cluster.primaries() and first not in cluster.primaries())
    cluster.settle()
    assert [write(sink, 1), write(sink, 2)] == [{STALE}, {APPLIED}]

    until(lambda: replica("WAIT", 1, 100))
    sink = make_sink(url=replica.url)
    replica.kill()
    try:
        with pytest.raises(Unavailable):
            write(sink, 2)
        first("CLUSTER", "FAILOVER", "FORCE")
        until(lambda: all(replica.port not in serving(n) for n in cluster.nodes[:3]))
        assert write(make_sink(url=replica.url), 3) == {APPLIED}

        monkeypatch.setattr(redis_servers, "_last_seen", {})  # As in a new process.
        with pytest.raises(Unavailable, match=f"{replica.port}"):
            make_sink(url=replica.url)
        assert write(make_sink(url=replica.url, seeds=[f"{HOST}:{other.port}"]), 3) == {STALE}
    finally:
        replica.start()
    cluster.settle()


def serving(node):
    return [primary[1] for _, _, primary, *_ in node("CLUSTER", "SLOTS")]
