"""Invalidation, fences that expire, and reading back what others have edited."""

from datetime import UTC, datetime, timedelta

import pytest
import redis
from msgspec.structs import replace
from pydantic import ValidationError

from laneway.sinks.base import APPLIED, NOT_ATTEMPTED, STALE, OptionError, Reject, Retry, Unavailable
from laneway.sinks.reading import StoredKey
from laneway.sinks.redis.fences import fence_key
from laneway.sinks.redis.sink import RedisSink
from laneway.testing.contract import delete, put
from tests.support.waiting import until


@pytest.fixture
def make_sink(open_sink, client, own_redis, name):
    return lambda **more: open_sink(RedisSink, **{"url": own_redis, "key": name + ":{id}", **more})


def dated(event, time):
    """`time` is a number of minutes from now, the header's own text, or None for no header."""
    if isinstance(time, int):
        time = (datetime.now(UTC) + timedelta(minutes=time)).isoformat()
    headers = [header for header in event.headers if header[0] != "ce_time"]
    return replace(event, headers=headers + ([("ce_time", time.encode())] if time else []))


def test_invalidation_removes_the_key_and_stores_nothing(make_sink, client, name):
    sink = make_sink(mode="invalidate")
    client.mset({f"{name}:1": "page", f"{name}:4": "kept"})
    client.hset(f"{name}:2", "field", "value")
    events = [put(1, 5), delete(2, 5), put(3, 5)]
    assert sink.write(events) == [APPLIED] * 3
    assert client.keys(f"*{name}*") == [f"{name}:4".encode()]
    client.set(f"{name}:1", "filled again")
    assert sink.read(events) == sink.expected(events) == sink.versions(events) == [None] * 3
    assert list(sink.keys(10)) == []
    assert sink.write([put(1, 4)]) == [APPLIED]
    assert not client.exists(f"{name}:1")


@pytest.mark.parametrize("option", ["ttl", "fence_ttl"])
def test_invalidation_has_nothing_to_expire(make_sink, option):
    with pytest.raises(OptionError, match="nothing is stored") as raised:
        make_sink(mode="invalidate", **{option: "1h"})
    assert raised.value.option == option


def test_seeds_are_addresses_of_a_cluster(make_sink):
    with pytest.raises(ValidationError, match="host:port"):
        make_sink(seeds=["redis://127.0.0.1:1"])
    with pytest.raises(Unavailable, match="not a node of a cluster"):
        make_sink(seeds=["127.0.0.1:1"])


@pytest.mark.parametrize(("ttl", "live_hours"), [(None, None), ("1h", 11), ("20h", 21)])
def test_a_fence_outlives_fence_ttl_and_its_data(make_sink, client, name, ttl, live_hours):
    def hours():
        seconds = client.ttl(fence_key(f"{name}:1"))
        return None if seconds == -1 else round(seconds / 3600)

    sink = make_sink(ttl=ttl, fence_ttl="10h")
    history = [put(1, 1), delete(1, 2), put(1, 3), delete(1, 4, tenant="other")]
    found = [(sink.write([event]), hours()) for event in history]
    assert found == [([APPLIED], each) for each in (live_hours, 11, live_hours, live_hours)]


def test_a_replay_after_the_fence_expired_is_parked(make_sink, client, name):
    sink, old = make_sink(fence_ttl="1s"), put(1, 1)
    until(lambda: sink.write([delete(1, 2)]) == [APPLIED])
    until(lambda: not client.exists(fence_key(f"{name}:1")))
    for _ in ("the replay", "a requeue"):
        (outcome,) = sink.write([old])
        assert (type(outcome), outcome.code) == (Reject, "too_old")
    assert client.keys(f"*{name}*") == []
    until(lambda: sink.write([put(1, 3)]) == [APPLIED])


@pytest.mark.parametrize(
    ("time", "kind", "code"),
    [
        (-101, Reject, "too_old"),
        ("0001-01-01T00:00:00+14:00", Reject, "too_old"),
        (15, Retry, "clock_skew"),
        (None, Reject, "missing_time"),
        ("2026-01-01T00:00:00", Reject, "missing_time"),
    ],
)
def test_an_event_outside_the_window_stops_its_lane(make_sink, client, name, time, kind, code):
    sink = make_sink(fence_ttl="100m")
    sink.write([put("seen", 2)])
    failure, *rest = sink.write(
        [
            dated(put("bad", 1, link_key="lane"), time),
            put("behind", 2, link_key="lane"),
            dated(put("seen", 1), time),
            dated(put("late", 1), -90),
            dated(put("early", 1), 9),
        ]
    )
    assert (type(failure), failure.code) == (kind, code)
    assert rest == [NOT_ATTEMPTED, STALE, APPLIED, APPLIED]
    assert sink.versions([put("bad", 1), put("behind", 1)]) == [None, None]
    assert not client.exists(f"{name}:bad", f"{name}:behind")


def test_expiring_fences_are_warned_of_under_a_volatile_policy(open_sink, own_stack):
    url = own_stack("redis").env()["REDIS_URL"]
    with redis.from_url(url) as client:
        client.config_set("maxmemory-policy", "volatile-lru")
    (warning,) = open_sink(RedisSink, url=url, key="{id}", fence_ttl="1h").advice()
    assert "volatile-lru" in warning


def test_what_was_changed_by_hand_is_read(make_sink, client, name):
    sink, events = make_sink(), [put(i, 1) for i in range(1, 7)]
    sink.write([*events[:4], delete(5, 1)])
    client.mset({f"{name}:1": '{"n": 2}', f"{name}:2": b"\xff", f"{name}:5": "{}", f"{name}:6": "[]"})
    client.delete(f"{name}:3")
    unreadable = [{"(not a JSON object)": text} for text in ("\\xff", "[]")]
    assert sink.read(events) == [{"n": 2}, unreadable[0], None, events[3].data, {}, unreadable[1]]
    assert sorted((s.key["id"], s.type) for page in sink.keys(1000) for s in page) == [
        *[("1", "order"), ("2", "order"), ("4", "order"), ("5", "order"), ("6", None)]
    ]


def test_a_key_is_read_and_listed_as_its_owners(make_sink, name):
    sink = make_sink(key=f"[{name}]*:{{id}}")
    sink.write([put(1, 1, tenant="acme"), put(2, 1, type="of_another_target")])
    assert sink.read([put(1, 1), put(1, 1, tenant="acme"), put(2, 1)]) == [None, {"id": 1, "n": 1}, None]
    assert [s for page in sink.keys(1000) for s in page] == [StoredKey({"id": "1"}, "order", "acme")]


def test_fences_are_not_listed_under_a_template_without_a_prefix(make_sink, name):
    sink = make_sink(key="{id}")
    sink.write([put(name, 1)])
    assert [s.key["id"] for page in sink.keys(1000) for s in page if name in s.key["id"]] == [name]
