"""Kafka to MongoDB: a document for each order, with exact numbers."""

from types import ModuleType

from pymongo import MongoClient

from benchmarks.drain import drain
from benchmarks.loops.mongodb import decode
from benchmarks.trial import Result, Site
from benchmarks.workload import Workload, require_equal

SERVICES = ("postgres", "kafka", "mongodb")
EVENTS = 30_000
KEYS = ("distinct",)


def measure(site: Site, contender: ModuleType, workload: Workload) -> Result:
    url = site.env["MONGODB_URL"]
    target = {"sink": "mongodb", "url": url, "database": site.name, "collection": "orders"}
    with MongoClient(url) as client:
        try:
            result = drain(site, contender, workload, target)
            found = {order.pop("_id"): order for order in client[site.name].orders.find()}
            require_equal({id: decode(payload) for id, payload in workload.final.items()}, found)
            return result
        finally:
            client.drop_database(site.name)
