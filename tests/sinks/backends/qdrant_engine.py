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

    def close(self):
        self.shard.close()

    def found(self, name):
        """The payload of each point that a search with this vector finds."""
        nearest = edge.Query.Nearest([1.0, 0.0, 0.0], using=name)
        hits = self.shard.query(edge.QueryRequest(10_000, query=nearest, with_payload=True))
        return [hit.payload for hit in hits]

    def answer(self, call, body, query):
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


class Replicas:
    """Qdrant's published rules for reads, over several engines. The first is the one that is asked."""

    def __init__(self, folder, names):
        self.engines = []
        for number in range(3):
            (folder / str(number)).mkdir()
            self.engines.append(Engine(folder / str(number), names))
        self.reached, self.one_is_down = self.engines, False

    def close(self):
        for engine in self.engines:
            engine.close()

    def answer(self, call, body, query):
        if call == "batch":
            return [engine.answer(call, body, query) for engine in self.reached].pop()
        if "consistency=majority" in query:
            answers = [engine.answer(call, body, query) for engine in self.engines]
            return None if self.one_is_down else max(answers, key=answers.count)
        answer = self.engines[0].answer(call, body, query)
        if "config" in answer:
            answer["config"]["params"]["replication_factor"] = 3
        return answer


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
def qdrant_engine(folder, names, kind=Engine):
    engine = kind(folder, names)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
            (path, _, query), status = self.path.partition("?"), 200
            if not (call := path.rpartition("/")[2]):
                reply = {"title": "qdrant", "version": "1.18.0"}
            elif (result := engine.answer(call, body, query)) is None:
                status, reply = (
                    500,
                    {"status": {"error": "The replica set does not have enough active replicas"}},
                )
            else:
                reply = {"status": "ok", "time": 0, "result": result}
            self.send_response(status)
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
            engine.close()
