from contextlib import contextmanager
from unittest.mock import patch

from bson import Decimal128, ObjectId
from pymongo import MongoClient

from laneway.ops.stack.mongodb import MongoDB
from laneway.sinks.mongodb.sink import MongoDBSink
from laneway.testing.contract import WRONG_PASSWORD, Backend
from tests.support.proxy import Proxy

VALIDATOR = {"$jsonSchema": {"properties": {"n": {"bsonType": ["int", "long"]}}}}
# No test can fill the disk, so a fail point makes the server give the error that a full one does.
ERRORS = {"full": 14031, "denied": 13}


class MongoDBBackend(Backend):
    sink = MongoDBSink
    destination = "copies"

    def __init__(self, stack, client, proxy):
        self.stack, self.client, self.proxy = stack, client, proxy
        self.db = client.app

    def create(self, key, per_tenant):
        self.db.create_collection("copies", validator=VALIDATOR)
        options = {"url": self.proxy.url, "collection": "copies"}
        if per_tenant:
            options["key"] = ":".join(f"{{{field}}}" for field in ("tenant", *key))
        return options

    def records(self):
        return [_with_decimals(found) for found in self.db.copies.find({}, {"_id": False})]

    def lose(self, kind):
        if kind == "emptied":
            self.db.copies.delete_many({})
        elif kind == "recreated":
            self.db.copies.drop()
            self.db.create_collection("copies")
        else:
            self.client.drop_database(self.db)
            self.db.create_collection("copies")

    def restart(self):
        self.stack.stop("mongodb", kill=True)
        _start(self.stack)

    def add_foreign(self):
        self.db.copies.insert_many([{"_id": id} for id in (ObjectId(), None, {"other": 1}, float("nan"))])

    @contextmanager
    def failing(self, commands, times=None, **how):
        """The server fails the sink's `commands`, always or a number of `times`."""
        data = {"failCommands": commands, "appName": "laneway sink copies", **how}
        mode = {"times": times} if times else "alwaysOn"
        self.client.admin.command("configureFailPoint", "failCommand", mode=mode, data=data)
        try:
            yield
        finally:
            self.client.admin.command("configureFailPoint", "failCommand", mode="off")

    @contextmanager
    def outage(self, kind):
        if kind == "password":
            yield {"url": self.proxy.url.replace("//", f"//nobody:{WRONG_PASSWORD}@")}
        elif kind in ("down", "frozen"):
            with self.proxy.outage(kind):
                yield None
        elif kind in ERRORS:
            with self.failing(["update"], errorCode=ERRORS[kind]):
                yield None
        elif kind == "missing":
            self.db.copies.rename("gone")
            yield None
            self.db.gone.rename("copies")
        else:
            self.client.admin.command({"setUserWriteBlockMode": 1, "global": True})
            try:
                yield None
            finally:
                self.client.admin.command({"setUserWriteBlockMode": 1, "global": False})


def _with_decimals(value):
    if isinstance(value, dict):
        return {name: _with_decimals(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_decimals(item) for item in value]
    return value.to_decimal() if isinstance(value, Decimal128) else value


def _start(stack):
    if not stack.status().get("mongodb"):
        with patch.object(MongoDB, "parameters", (*MongoDB.parameters, "enableTestCommands=1")):
            stack.up(["mongodb"])


@contextmanager
def mongodb_backend(stack):
    """An empty database, on a stack whose MongoDB no other test uses meanwhile."""
    _start(stack)
    url = stack.env()["MONGODB_URL"]
    with MongoClient(url) as client, Proxy(url) as proxy:
        for name in client.app.list_collection_names(filter={"name": {"$ne": "system.views"}}):
            client.app.drop_collection(name)
        yield MongoDBBackend(stack, client, proxy)
