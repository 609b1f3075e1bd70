"""A real cluster of two shards, whose collection is sharded by a field that changes."""

from contextlib import ExitStack

import pytest
from bson import MinKey
from pymongo import MongoClient

from laneway.ops.stack import ports, process
from laneway.ops.stack.mongodb import MongoDB
from laneway.sinks.base import APPLIED, STALE
from laneway.sinks.mongodb.sink import MongoDBSink
from laneway.testing.contract import delete, put
from laneway.testing.contract_backend import deliver
from tests.support.waiting import until


@pytest.fixture
def cluster(tmp_path):
    with ExitStack() as cleanup:

        def start(program, name, *options):
            (folder := tmp_path / name).mkdir()
            port = ports.pick()
            argv = [MongoDB().install().with_name(program), "--bind_ip=127.0.0.1", f"--port={port}", *options]
            cleanup.enter_context(
                process.running(process.Command([*argv, "--nounixsocket"], folder), folder / "log")
            )
            return port

        def connect(port):
            until(lambda: ports.listening(port), 180)
            return cleanup.enter_context(MongoClient("127.0.0.1", port, directConnection=True))

        sets = {
            name: start(
                "mongod", name, role, f"--replSet={name}", "--dbpath=.", "--wiredTigerCacheSizeGB=0.25"
            )
            for name, role in {"config": "--configsvr", "east": "--shardsvr"}.items()
        }
        for name, port in sets.items():
            admin = connect(port).admin
            admin.command(
                "replSetInitiate", {"_id": name, "members": [{"_id": 0, "host": f"127.0.0.1:{port}"}]}
            )
            until(lambda admin=admin: admin.command("hello")["isWritablePrimary"], 180)
        port = start("mongos", "router", f"--configdb=config/127.0.0.1:{sets['config']}")
        router = connect(port)
        router.admin.command("transitionFromDedicatedConfigServer")
        router.admin.command("addShard", f"east/127.0.0.1:{sets['east']}", name="east")
        router.admin.command("enableSharding", "app", primaryShard="config")
        router.admin.command("shardCollection", "app.copies", key={"region": 1})
        router.admin.command(
            "moveRange", "app.copies", min={"region": MinKey()}, max={"region": "m"}, toShard="east"
        )
        yield f"mongodb://127.0.0.1:{port}/app", router.app.copies, connect(sets["east"]).app.copies


def test_a_record_follows_its_shard_key(cluster, open_sink):
    url, copies, east = cluster
    sink = open_sink(MongoDBSink, url=url, collection="copies", timeout=120)
    assert sink.write([put(id, 1, {"region": "east"}) for id in "abcd"]) == [APPLIED] * 4
    moves = [put("a", 2, {"region": "west"}), put("b", 2, {"region": "far east"}), delete("c", 2)]
    assert sink.write([*moves, put("d", 1, {"region": "west"})]) == [*[APPLIED] * 3, STALE]
    assert sorted((each["_id"], each["region"]) for each in copies.find()) == [
        ("a", "west"),
        ("b", "far east"),
        ("d", "east"),
    ]
    assert sorted(east.distinct("_id")) == ["b", "d"]
    assert sink.read(moves) == sink.expected(moves)
    assert sink.write([put("a", 3, {"region": "east"})]) == [APPLIED]
    assert sorted(east.distinct("_id")) == sorted(copies.distinct("_id")) == ["a", "b", "d"]
    refusal, good = deliver(
        sink, [put("a", 4, {"region": ["east", "west"]}), put("e", 1, {"region": "west"})]
    )
    assert (refusal.code, good) == ("invalid_value", APPLIED)
