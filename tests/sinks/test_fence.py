"""One history of three owners, in each spelling of a fence. These are stored bytes, so they never change."""

import msgspec
import pytest

from laneway.sinks.base import APPLIED, NOT_ATTEMPTED, STALE
from laneway.sinks.fence import NO_FENCE, judge
from laneway.sinks.neo4j.nodes import read_state
from laneway.sinks.redis.fences import read_fence
from laneway.testing.contract import delete, put

pytestmark = pytest.mark.quick

HISTORY = [put("a", 1), delete("a", 2), put("a", 3, tenant="new"), delete("a", 9, type="Invoice")]


def moves():
    return [fence for _, fence in judge(HISTORY, ["a"] * 4, {}, lambda _: None, "a")[1]]


def test_the_document_of_mongodb_and_s3():
    first, *_, last = map(msgspec.json.encode, moves())
    assert first == b'{"format":1,"version":1,"type":"order"}'
    assert last == (
        b'{"format":1,"version":3,"type":"order","tenant":"new","others":[["order","",2],["invoice","",9]]}'
    )


def test_the_node_of_neo4j():
    state = read_state("a", None)
    for fence in moves():
        state.move(fence)
    text = r'{"format":1,"holder":"order\nnew","versions":{"order\n":2,"order\nnew":3,"invoice\n":9}}'
    assert msgspec.json.encode(state).decode() == text
    assert read_state("a", text).fence() == moves()[-1]


def test_the_key_of_redis():
    assert read_fence(b"1 3 + order\nnew\x002 order\n\x009 invoice\n") == moves()[-1]
    assert read_fence(None) is NO_FENCE


def test_only_the_owner_changes_a_record_and_a_collision_stops_its_lane():
    events = [
        put("a", 1),
        delete("a", 10, type="invoice"),
        put("a", 5, link_key="l"),
        put("b", 6, link_key="l"),
    ]
    taken = []
    outcomes, _ = judge([*events, put("c", 1)], "aaabc", {"a": moves()[-1]}, taken.append, "a")
    assert outcomes.pop(2).code == "collision"
    assert (outcomes, taken) == ([STALE, APPLIED, NOT_ATTEMPTED, APPLIED], [4])
