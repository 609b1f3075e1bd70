"""Redis Software and Redis Cloud shard a database behind one address."""

import pytest

from laneway.sinks.base import APPLIED, NOT_ATTEMPTED, STALE, Unavailable
from laneway.sinks.redis.sink import RedisSink
from laneway.testing.contract import delete, put
from tests.sinks.backends.redis_software import sharding_proxy

pytestmark = pytest.mark.quick


@pytest.fixture
def proxy(own_redis, client):
    with sharding_proxy(own_redis) as proxy:
        yield proxy


@pytest.mark.parametrize("key", ["order:{id}", "{{eu}}:order:{id}", "order:{{{id}}}"])
def test_a_batch_is_written_read_and_reopened(proxy, client, open_sink, key):
    events = [put(id, 2, link_key=f"lane {id % 3}") for id in range(30)]
    sink, proxy.lost_scripts = open_sink(RedisSink, url=proxy.url, key=key), 2
    assert sink.write(events) == [APPLIED] * 30
    assert sink.write([put(1, 1), delete(2, 3)]) == [STALE, APPLIED]
    assert sink.read(events[1:3]) == [events[1].data, None]
    assert sum(map(len, sink.keys(7))) == 29
    open_sink(RedisSink, url=proxy.url, key=key).reopen(events)
    assert sink.write(events) == [APPLIED, APPLIED, STALE, *[APPLIED] * 27]


def test_a_key_that_cannot_share_a_slot_with_its_fence_stops_its_own_lane(proxy, client, open_sink):
    sink = open_sink(RedisSink, url=proxy.url, key="order:{id}")
    events = [put("a", 1, link_key="x"), put("b{c", 2, link_key="x"), put("d", 3, link_key="x"), put("e", 1)]
    first, refusal, *rest = sink.write(events)
    assert (first, refusal.code, rest) == (APPLIED, "cross_slot", [NOT_ATTEMPTED, APPLIED])
    assert sorted(client.keys("order:*")) == [b"order:a", b"order:e"]
    sink.reopen(events)


def test_a_policy_that_parts_every_key_from_its_fence_blames_no_event(proxy, open_sink):
    proxy.policy = rb"(.*)"
    with pytest.raises(Unavailable, match="hashing policy"):
        open_sink(RedisSink, url=proxy.url, key="order:{id}").write([put("a", 1), put("b", 1)])


@pytest.mark.parametrize("active_active", [False, True])
def test_invalidation(proxy, client, open_sink, active_active):
    proxy.active_active = active_active
    client.mset({"order:a": 1, "order:b}{": 1, "order:c": 1})
    sink = open_sink(RedisSink, url=proxy.url, key="order:{id}", mode="invalidate")
    assert sink.write([put("a", 1), delete("b}{", 1)]) == [APPLIED] * 2
    assert client.keys() == [b"order:c"]
