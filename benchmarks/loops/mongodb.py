"""One transaction for a batch. A fence is a document in a collection of its own."""

import msgspec
from bson import Decimal128
from pymongo import InsertOne, MongoClient, ReplaceOne, WriteConcern
from pymongo.read_concern import ReadConcern

decode = msgspec.json.Decoder(float_hook=Decimal128).decode


def writer(job):
    client = MongoClient(job["url"])
    db = client[job["database"]]
    data, fences = db.create_collection(job["collection"]), db.create_collection("fences")

    def write(latest):
        events = {key.removeprefix(b"order:").decode(): event for key, event in latest.items()}
        with (
            client.start_session() as session,
            session.start_transaction(ReadConcern("snapshot"), WriteConcern("majority")),
        ):
            found = fences.find({"_id": {"$in": list(events)}}, session=session, batch_size=len(events) + 1)
            stored = {fence["_id"]: fence["version"] for fence in found}
            documents, moves = [], []
            for id, (version, payload) in events.items():
                if int(version) > stored.get(id, 0):
                    fence = {"_id": id, "format": 1, "version": int(version), "type": "order"}
                    documents.append(ReplaceOne({"_id": int(id)}, decode(payload), upsert=True))
                    moves.append(ReplaceOne({"_id": id}, fence) if id in stored else InsertOne(fence))
            if documents:
                data.bulk_write(documents, session=session)
                fences.bulk_write(moves, ordered=False, session=session)

    return write
