"""Damage to the copies of `things`, done with each backend's own client. Fences stay wherever they can."""

import json
from concurrent.futures import ThreadPoolExecutor

from laneway.schemas.events.wire import make_event
from laneway.sinks.base import SinkContext
from laneway.sinks.qdrant.points import point_id
from laneway.sinks.qdrant.sink import QdrantSink
from tests.sinks.backends.opensearch import INDEX


def _redis(backend, missing, edited, added):
    backend.client.delete(*(f"data:{id}" for id in missing))
    backend.client.mset({f"data:{id}": json.dumps({"id": id, "n": 2}) for id in edited + added})


def _postgres(backend, missing, edited, added):
    backend.run(f"""
        DELETE FROM copies WHERE id IN {tuple(missing)};
        UPDATE copies SET amount = 1.26 WHERE id IN {tuple(edited)};
        INSERT INTO copies (id) SELECT unnest(ARRAY{added})
    """)


def _mongodb(backend, missing, edited, added):
    backend.db.copies.delete_many({"_id": {"$in": missing}})
    backend.db.copies.update_many({"_id": {"$in": edited}}, {"$unset": {"text": True}})
    backend.db.copies.insert_many([{"_id": id, "id": id} for id in added])


def _s3(backend, missing, edited, added):
    def edit(id):
        backend.put(f"data/{id}", backend.get(f"data/{id}").replace(b"as it was", b"edited"))

    names = [{"Key": f"data/{id}"} for id in missing]
    backend.client.delete_objects(Bucket=backend.destination, Delete={"Objects": names})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(edit, edited))
        list(pool.map(lambda id: backend.put(f"data/{id}", b"{}"), added))


def _opensearch(backend, missing, edited, added):
    lines = [{"delete": {"_id": f"thing:{id}"}} for id in missing]
    for id in edited:
        lines += [{"update": {"_id": f"thing:{id}"}}, {"doc": {"n": 2}}]
    for id in added:
        lines += [{"index": {"_id": f"thing:{id}"}}, {"id": id}]
    body, headers = (
        "".join(json.dumps(line) + "\n" for line in lines),
        {"content-type": "application/x-ndjson"},
    )
    assert not backend.client.post(f"/{INDEX}/_bulk", content=body, headers=headers).json()["errors"]


def _clickhouse(backend, missing, edited, added):
    backend.sql(
        f"ALTER TABLE records DELETE WHERE id IN {missing} SETTINGS mutations_sync = 1",
        f"ALTER TABLE records UPDATE n = 2 WHERE id IN {edited} SETTINGS mutations_sync = 1",
        f"INSERT INTO records (id, _type, _version, _format) SELECT arrayJoin({added}), 'thing', 1, 1",
    )


def _qdrant(backend, missing, edited, added):
    def events(ids):
        return [make_event("thing", {"id": id}, 1) for id in ids]

    with backend.client() as client:
        client.delete("records", list(map(point_id, events(missing))))
        client.set_payload("records", {"n": 2}, list(map(point_id, events(edited))))
    # A point's id does not give its key, so one without a fence is nobody's.
    options = QdrantSink.Options(path=str(backend.folder), collection="records", vector={})
    sink = QdrantSink(options, SinkContext("other", "other", {"thing": ["id"]}, 30))
    sink.open()
    sink.write(events(added))
    sink.close()


def _neo4j(backend, missing, edited, added):
    backend.run(f"MATCH (n:{backend.label}) WHERE n.id IN $ids DETACH DELETE n", ids=missing)
    backend.run(f"MATCH (n:{backend.label}) WHERE n.id IN $ids SET n.extra = 1", ids=edited)
    backend.run(f"UNWIND $ids AS id CREATE (:{backend.label} {{id: id}})", ids=added)


PLANT = {
    "redis": _redis,
    "postgres": _postgres,
    "mongodb": _mongodb,
    "s3": _s3,
    "opensearch": _opensearch,
    "clickhouse": _clickhouse,
    "qdrant": _qdrant,
    "neo4j": _neo4j,
}
