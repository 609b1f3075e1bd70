"""Qdrant's own storage engine, behind as much of its REST interface as the sink calls.

The client's local mode is a separate program in Python, and has no segments.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import qdrant_edge as edge
from qdrant_client import QdrantClient, models


class Engine:
    """One collection, whose vectors have these names and three dimensions."""

    def __init__(self, folder, names):
        vectors = {name: edge.EdgeVectorParams(3, edge.Distance.Dot) for name in names}
        optimizers = edge.EdgeOptimizersConfig(indexing_threshold=1)
        self.shard = edge.EdgeShard.create(str(folder), edge.EdgeConfig(vectors, optimizers=optimizers))
        space, describer = models.VectorParams(size=3, distance="Dot"), QdrantClient(":memory:")
        describer.create_collection("it", space if names == [""] else dict.fromkeys(names, space))
        self._description = describer.get_collection("it").model_dump(mode="json")

    def found(self, name):
        """The payload of each point that a search with this vector finds."""
        nearest = edge.Query.Nearest([1.0, 0.0, 0.0], using=name)
        hits = self.shard.query(edge.QueryRequest(10_000, query=nearest, with_payload=True))
        return [hit.payload for hit in hits]

    def answer(self, call, body):
        if call == "points":
            return _records(self.shard.retrieve(body["ids"], body["with_payload"], body["with_vector"]))
        if call == "scroll":
            request = edge.ScrollRequest(body.get("offset"), body["limit"], None, body["with_payload"])
            points, offset = self.shard.scroll(request)
            return {"points": _records(points), "next_page_offset": offset and str(offset)}
        if call == "batch":
            for operation in body["operations"]:
                self.shard.update(_operation(*next(iter(operation.items()))))
            return [{"status": "completed"}] * len(body["operations"])
        return self._description


def _records(points):
    return [{"id": str(each.id), "payload": each.payload, "vector": each.vector} for each in points]


def _operation(kind, given):
    if kind == "delete_vectors":
        return edge.UpdateOperation.delete_vectors_by_filter(_filter(given["filter"]), given["vector"])
    assert kind == "upsert", kind
    points = [edge.Point(each["id"], each["vector"], each["payload"]) for each in given["points"]]
    return edge.UpdateOperation.upsert_points(points, _filter(given["update_filter"]))


def _filter(given):
    def condition(each):
        if "has_id" in each:
            return edge.HasIdCondition(set(each["has_id"]))
        return edge.FieldCondition(each["key"], range=edge.RangeFloat(**each["range"]))

    return edge.Filter(**{clause: list(map(condition, each)) for clause, each in given.items()})


@contextmanager
def qdrant_engine(folder, names):
    engine = Engine(folder, names)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
            if call := self.path.partition("?")[0].rpartition("/")[2]:
                reply = {"status": "ok", "time": 0, "result": engine.answer(call, body)}
            else:
                reply = {"title": "qdrant", "version": "1.18.0"}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        engine.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield engine
        finally:
            server.shutdown()
            engine.shard.close()
