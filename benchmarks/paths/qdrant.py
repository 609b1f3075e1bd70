"""Kafka to Qdrant: a point with a small vector for each order. Local mode runs inside the worker."""

from contextlib import closing
from random import Random
from types import ModuleType

import msgspec
from qdrant_client import QdrantClient, models

from benchmarks.drain import drain
from benchmarks.trial import Result, Site
from benchmarks.workload import Workload, require_equal

SERVICES = ("postgres", "kafka")
EVENTS = 2100
KEYS = ("distinct",)
MAX_MEGABYTES = 400
DIMENSIONS = 32


def more_fields(random: Random) -> dict[str, list[float]]:
    """Multiples of 1/64, which 32-bit floats hold exactly."""
    return {"embedding": [random.randint(-64, 64) / 64 for _ in range(DIMENSIONS)]}


def measure(site: Site, contender: ModuleType, workload: Workload) -> Result:
    folder = str(site.directory / "qdrant")
    with closing(QdrantClient(path=folder)) as client:
        client.create_collection("orders", models.VectorParams(size=DIMENSIONS, distance=models.Distance.DOT))
    target = {"sink": "qdrant", "path": folder, "collection": "orders", "vector": "embedding"}
    result = drain(site, contender, workload, target)
    with closing(QdrantClient(path=folder)) as client:
        fields = models.PayloadSelectorExclude(exclude=["_laneway"])
        points, _ = client.scroll("orders", limit=10**9, with_payload=fields, with_vectors=True)
    found = {point.payload["id"]: {**point.payload, "embedding": point.vector} for point in points}
    require_equal({id: msgspec.json.decode(payload) for id, payload in workload.final.items()}, found)
    return result
