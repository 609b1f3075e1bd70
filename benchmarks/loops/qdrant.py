"""One request of conditional upserts. It reads nothing first, so it cannot tell which were stale."""

import uuid

import msgspec
from qdrant_client import QdrantClient, models

FENCE = {"format": 1, "deleted": False, "type": "order", "tenant": ""}


def writer(job):
    client = QdrantClient(path=job["path"], force_disable_check_same_thread=True)

    def upsert(version, payload):
        order = msgspec.json.decode(payload)
        vector = order.pop(job["vector"])
        key = f'{{"id":{order["id"]}}}'
        order["_laneway"] = {**FENCE, "version": version, "key": key}
        point = models.PointStruct(id=str(uuid.uuid5(uuid.NAMESPACE_OID, key)), vector=vector, payload=order)
        older = models.FieldCondition(key="_laneway.version", range=models.Range(lt=version))
        return models.UpsertOperation(
            upsert=models.PointsList(points=[point], update_filter=models.Filter(must=[older]))
        )

    def write(latest):
        operations = [upsert(int(version), payload) for version, payload in latest.values()]
        client.batch_update_points(job["collection"], operations, ordering=models.WriteOrdering.STRONG)

    return write
