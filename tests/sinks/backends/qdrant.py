import shutil
import tempfile
from contextlib import closing, contextmanager
from decimal import Decimal

from qdrant_client import QdrantClient, models

from laneway.sinks.qdrant.connection import Connection
from laneway.sinks.qdrant.sink import QdrantSink
from laneway.testing.contract import Backend
from tests.sinks.backends.embedded import dead_server

COSINE = models.VectorParams(size=3, distance=models.Distance.COSINE)


class QdrantBackend(Backend):
    """`records` and `copy` read a copy of the folder, so they work beside an idle worker that holds it."""

    sink = QdrantSink
    destination = "records"

    def __init__(self, folder):
        self.folder = folder.resolve()

    @contextmanager
    def client(self):
        """The client that this process's sinks share: local mode allows no second one."""
        with (
            closing(Connection(None, self.folder, None, "", 30)) as connection,
            connection.client() as client,
        ):
            yield client

    @contextmanager
    def copy(self):
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(self.folder, folder, dirs_exist_ok=True)
            with closing(QdrantClient(path=folder)) as client:
                yield client

    def collection(self, vectors=COSINE, name="records"):
        with self.client() as client:
            client.create_collection(name, vectors)
        return {"path": str(self.folder), "collection": name}

    def create(self, key, per_tenant):
        return {**self.collection(), "vector": {}}  # The suite's events have no vector.

    def records(self):
        deleted = models.FieldCondition(key="_laneway.deleted", match=models.MatchValue(value=True))
        with self.copy() as client:
            points, _ = client.scroll("records", models.Filter(must_not=[deleted]), limit=10**6)
        return [_with_decimals(point.payload) for point in points]

    def lose(self, kind):
        with self.client() as client:
            if kind == "emptied":
                client.delete("records", models.Filter())
            else:
                client.delete_collection("records")
                self.collection()

    def restart(self):
        """The folder is closed with its last sink, and read again by the next."""

    def spoil(self, id):
        return {"n": 2**64}

    def add_foreign(self):
        with self.client() as client:
            client.upsert("records", [models.PointStruct(id=1, vector=[1, 0, 0], payload={"id": "foreign"})])

    @contextmanager
    def outage(self, kind):
        if kind in ("down", "frozen"):
            with dead_server(kind) as options:
                yield options
        elif kind == "missing":
            with self.client() as client:
                client.delete_collection("records")
            yield None
            self.collection()
        else:
            with self.client() as client:
                storage = client._client.collections["records"].storage.storage
            storage.execute("PRAGMA query_only = on")
            yield None
            storage.execute("PRAGMA query_only = off")


def _with_decimals(payload):
    return {
        name: Decimal(repr(value)) if isinstance(value, float) else value for name, value in payload.items()
    }


@contextmanager
def qdrant_backend(folder):
    """The client's local mode, on an empty folder."""
    yield QdrantBackend(folder)
