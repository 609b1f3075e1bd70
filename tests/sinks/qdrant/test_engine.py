"""Once a segment is indexed, Qdrant's engine keeps the vectors that an upsert leaves out."""

import pytest
import qdrant_edge as edge

from laneway.sinks.base import APPLIED, STALE
from laneway.sinks.qdrant.points import FENCE, fence_of, point_id
from laneway.sinks.qdrant.sink import QdrantSink
from laneway.testing.contract import delete, put
from tests.sinks.backends.qdrant_engine import Replicas, qdrant_engine

IDS = set(range(300))


@pytest.fixture(params=[[""], ["text", "image"]], ids=["unnamed", "named"])
def indexed(request, tmp_path, open_sink):
    names = request.param
    with qdrant_engine(tmp_path, names) as engine:
        vector = "v" if names == [""] else dict.fromkeys(names, "v")
        sink = open_sink(QdrantSink, url=engine.url, collection="it", vector=vector)
        sink.write([put(id, 5, {"v": [1, 2, id]}) for id in IDS])
        assert engine.shard.optimize()
        yield sink, engine, lambda: [{each.get("id") for each in engine.found(name)} for name in names]


def test_a_search_finds_no_vector_that_was_deleted_or_set_to_null(indexed, monkeypatch):
    sink, _, searches = indexed
    events = [delete(1, 6), put(2, 6, {"v": None})]
    assert sink.write(events) == [APPLIED] * 2
    assert all(found == IDS - {1, 2} for found in searches())
    assert sink.read(events) == sink.expected(events)

    monkeypatch.setattr(sink, "_versions", lambda ids: [1] * len(ids))  # It looked before those were written.
    sink.write([delete(3, 4), put(4, 5, {"v": None})])
    assert all(found == IDS - {1, 2} for found in searches())


def test_a_tombstone_that_kept_its_vector_is_an_orphan_to_a_repair(indexed):
    sink, engine, searches = indexed
    left = edge.Point(point_id(delete(1, 6)), {}, {FENCE: fence_of(delete(1, 6))})
    engine.shard.update(edge.UpdateOperation.upsert_points([left]))
    assert all(None in found for found in searches())
    assert {stored.key["id"] for page in sink.keys(200) for stored in page} == IDS
    assert sink.read([delete(1, 7)]) != [None]
    sink.write([delete(1, 7)])
    assert all(found == IDS - {1} for found in searches())
    assert {stored.key["id"] for page in sink.keys(200) for stored in page} == IDS - {1}


@pytest.fixture
def replicated(tmp_path, open_sink):
    with qdrant_engine(tmp_path, [""], Replicas) as cluster:
        yield open_sink(QdrantSink, url=cluster.url, collection="it", vector="v"), cluster


def test_a_write_that_reached_some_replicas_is_completed(replicated):
    sink, cluster = replicated
    events = [put(1, 5, {"v": [1, 2, 3]})]
    cluster.reached = cluster.engines[:2]
    sink.write(events)
    cluster.reached = cluster.engines
    assert sink.write(events) == [STALE]
    assert [len(engine.found("")) for engine in cluster.engines] == [1, 1, 1]


def test_a_lagging_replica_is_outvoted_and_one_that_is_down_stops_nothing(replicated):
    sink, cluster = replicated
    events = [put(1, 5, {"v": [1, 2, 3]})]
    cluster.reached = cluster.engines[1:]
    sink.write(events)
    assert sink.read(events) == sink.expected(events)
    assert (sink.versions(events), [len(page) for page in sink.keys(5)]) == ([5], [1])
    cluster.reached, cluster.one_is_down = cluster.engines, True
    events = [put(1, 6, {"v": [1, 2, 4]})]
    assert sink.write(events) == [APPLIED]
    assert sink.read(events) == sink.expected(events)
