"""One request of conditional upserts. It reads nothing first, so it cannot tell which were stale."""

import msgspec
from qdrant_client import QdrantClient, models


def writer(job):
    client = QdrantClient(path=job["path"], force_disable_check_same_thread=True)

    def upsert(version, payload):
        order = msgspec.json.decode(payload)
        vector = order.pop(job["vector"])
        point = models.PointStruct(
            id=order["id"], vector=vector, payload={**order, "_laneway": {"version": version}}
        )
        older = models.FieldCondition(key="_laneway.version", range=models.Range(lt=version))
        return models.UpsertOperation(
            upsert=models.PointsList(points=[point], update_filter=models.Filter(must=[older]))
        )

    def write(latest):
        operations = [upsert(int(version), payload) for version, payload in latest.values()]
        client.batch_update_points(job["collection"], operations, ordering=models.WriteOrdering.STRONG)

    return write
