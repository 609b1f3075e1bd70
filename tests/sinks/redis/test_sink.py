import subprocess
import tempfile
from contextlib import ExitStack

import pytest
import redis
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from redis.crc import key_slot

from laneway.ops.stack.redis import Redis
from laneway.schemas.events.wire import make_event
from laneway.sinks.base import APPLIED, NOT_ATTEMPTED, STALE, OptionError, Unavailable
from laneway.sinks.redis.fences import fence_key
from laneway.sinks.redis.sink import RedisSink
from laneway.testing.contract import delete, put
from tests.schemas.properties import seeded
from tests.support.proxy import Proxy
from tests.support.waiting import until

pytestmark = pytest.mark.quick


@pytest.fixture
def sink(open_sink, client, own_redis, name):
    return open_sink(RedisSink, url=own_redis, key=name + ":{id}")


@pytest.fixture
def private(own_stack):
    url = own_stack("redis").env()["REDIS_URL"]
    with redis.from_url(url) as client:
        yield url, client


def test_payload_bytes_pass_unchanged(sink, client, name):
    payload = '{ "b":1.50,\n"a": 1e400, "é":"\\u00e9" }'.encode()
    sink.write([make_event("order", {"id": 1}, 1, payload)])
    assert client.get(f"{name}:1") == payload
    assert client.ttl(f"{name}:1") == -1


def test_the_stored_fence_is_as_documented(sink, client, name):
    sink.write([put(7, 41, tenant="acme")])
    assert client.get(f"_laneway:{{{name}:7}}") == b"1 41 + order\nacme"
    sink.write([delete(7, 42, tenant="acme")])
    assert not client.exists(f"{name}:7")
    sink.write([put(7, 43)])
    assert client.get(f"_laneway:{{{name}:7}}") == b"1 43 + order\n\x0042 order\nacme"
    assert sink.versions([put(7, 1), put(7, 1, tenant="acme"), put(7, 1, tenant="a")]) == [43, 42, None]


def test_the_fence_outlives_the_ttl(open_sink, client, own_redis, name):
    open_sink(RedisSink, url=own_redis, key=name + ":{id}", ttl="1h").write([put("long", 1)])
    assert 3500 < client.ttl(f"{name}:long") <= 3600
    sink = open_sink(RedisSink, url=own_redis, key=name + ":{id}", ttl="0.1ms")
    assert sink.write([put("short", 2)]) == [APPLIED]
    until(lambda: not client.exists(f"{name}:short"))
    assert sink.write([put("short", 1)]) == [STALE]


@seeded
@given(st.lists(st.text("{}:aé0", max_size=6), unique=True, min_size=2))
def test_a_fence_has_its_own_name_in_the_slot_of_its_key(keys):
    assert len(set(map(fence_key, keys))) == len(keys)
    for key in keys:
        assert key_slot(fence_key(key).encode()) == key_slot(key.encode())


def test_no_record_can_be_written_over_a_fence(open_sink, client, own_redis, name):
    sink = open_sink(RedisSink, url=own_redis, key="{id}")
    sink.write([put(name, 5)])
    assert sink.write([put(fence_key(name), 9)])[0].code == "reserved_key"
    assert sink.versions([put(name, 1), put(fence_key(name), 1)]) == [5, None]
    with pytest.raises(OptionError, match="hold fences"):
        open_sink(RedisSink, url=own_redis, key="_laneway:{id}")


def test_a_key_of_another_data_type_is_left_alone(sink, client, name):
    client.rpush(f"{name}:1", "mine")
    assert [sink.write([event])[0].code for event in (put(1, 1), delete(1, 2))] == ["wrong_type"] * 2
    assert client.lrange(f"{name}:1", 0, -1) == [b"mine"]
    client.delete(f"{name}:1")
    assert sink.write([put(1, 1)]) == [APPLIED]


def test_only_the_first_failure_of_a_lane_counts(sink, client, name):
    client.rpush(f"{name}:1", "mine")
    keyless = make_event("order", {"number": 1}, 2, link_key="lane")
    first, second = sink.write([put(1, 1, link_key="lane"), keyless])
    assert (first.code, second) == ("wrong_type", NOT_ATTEMPTED)
    assert sink.write([keyless])[0].code == "missing_key"


def test_a_collision_names_the_fix(sink):
    _, refused = sink.write([put(1, 1, tenant="a"), put(1, 2, tenant="b")])
    assert "add {tenant}" in str(refused)


def test_a_batch_past_the_lua_stack_is_written(sink, client, name):
    assert sink.write([put(i, 1) for i in range(9001)]) == [APPLIED] * 9001
    assert client.exists(*(f"{name}:{i}" for i in range(9001))) == 9001


@pytest.mark.parametrize(
    ("stored", "problem"), [("2 later", "format version 2.*upgrade"), ("?", "delete it")]
)
def test_an_unknown_fence_is_refused_by_name(sink, client, name, stored, problem):
    client.set(fence_key(f"{name}:2"), stored)
    for call in (sink.write, sink.versions):
        with pytest.raises(Unavailable, match=problem):
            call([put(1, 1), put(2, 1)])
    assert not client.exists(f"{name}:1", f"{name}:2")


def test_a_write_whose_reply_was_lost_is_stale_afterwards(open_sink, sink, client, own_redis, name):
    with Proxy(own_redis) as proxy:
        cut_off = open_sink(RedisSink, url=proxy.url, key=name + ":{id}", timeout=1)
        proxy.drop_replies()
        with pytest.raises(Unavailable, match="timeout"):
            cut_off.write([put(1, 1)])
    until(lambda: client.exists(f"{name}:1"))
    assert sink.write([put(1, 1)]) == [STALE]


def test_the_documented_rights_are_enough_and_each_is_needed(open_sink, private):
    url, client = private
    commands = ["eval", "mget", "mset", "set", "del", "exists", "type"]
    url = url.replace("//", "//writer:secret@")

    def write(version, allowed, patterns=("~k:*", "~_laneway:*")):
        client.execute_command("ACL SETUSER writer reset on >secret", *patterns, *(f"+{c}" for c in allowed))
        sink = open_sink(RedisSink, url=url, key="k:{id}", ttl="1h")
        return sink.write([put(1, version), delete(2, version)])

    assert write(1, commands) == [APPLIED, APPLIED]
    for version, command in enumerate(commands, 2):
        with pytest.raises(Unavailable, match="allow the user") as raised:
            write(version, set(commands) - {command})
        assert raised.value.code == "permission_denied"
        assert write(version, commands) == [APPLIED, APPLIED], "a fence moved ahead of its data"
    for pattern in ("~k:*", "~_laneway:*"):
        with pytest.raises(Unavailable, match="allow the user"):
            write(99, commands, [pattern])


def test_a_full_server_and_a_wrong_password_are_named(open_sink, private):
    url, client = private
    sink = open_sink(RedisSink, url=url, key="{id}")
    client.config_set("maxmemory", 1)
    with pytest.raises(Unavailable, match="raise maxmemory"):
        sink.write([put(1, 1)])
    client.config_set("requirepass", "right")
    for wrong in (url, url.replace("//", "//:wrong@")):
        with pytest.raises(Unavailable, match="correct the user and password"):
            open_sink(RedisSink, url=wrong, key="{id}")


def test_settings_that_lose_fences_are_warned_of(open_sink, private):
    url, client = private
    sink = open_sink(RedisSink, url=url, key="{id}")
    client.config_set("maxmemory-policy", "volatile-lru")
    assert sink.advice() == []
    client.config_set("maxmemory-policy", "allkeys-lfu", "appendonly", "no")
    eviction, persistence = sink.advice()
    assert "allkeys-lfu" in eviction
    assert "appendonly" in persistence


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1:6379",
        "http://127.0.0.1",
        "redis://",
        "redis://127.0.0.1/cache",
        "redis://127.0.0.1:port",
        "redis://:hunter/2@127.0.0.1",
        "redis://user:1#hunter@127.0.0.1",
        "redis://127.0.0.1?sockettimeout=1",
    ],
)
def test_a_wrong_url_is_refused_without_being_repeated(url):
    with pytest.raises(ValidationError, match="write a Redis address") as raised:
        RedisSink.Options(url=url, key="{id}")
    assert "hunter" not in str(raised.value)


def test_a_server_that_is_loading_its_data_blames_no_event(open_sink):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        url = f"unix://{folder}/socket"
        command = [Redis().install(), "--port", "0", "--dir", folder, "--unixsocket", f"{folder}/socket"]

        def start(*options):
            server = cleanup.enter_context(subprocess.Popen([*command, *options], stdout=subprocess.DEVNULL))
            cleanup.callback(server.kill)
            return server

        def refusal():
            try:
                open_sink(RedisSink, url=url, key="{id}")
            except Unavailable as error:
                return error.code

        server = start()
        until(lambda: refusal() is None)
        open_sink(RedisSink, url=url, key="{id}").write([put(i, 1) for i in range(20_000)])
        server.terminate()  # It saves a snapshot first.
        server.wait()
        start("--key-load-delay", "2000", "--loading-process-events-interval-bytes", "1024")
        until(lambda: refusal() == "loading")
