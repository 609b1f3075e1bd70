"""Kafka to OpenSearch: a document for each order, under a mapping."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import httpx
import msgspec

from benchmarks.drain import drain
from benchmarks.trial import Result, Site
from benchmarks.workload import Workload, require_equal

SERVICES = ("postgres", "kafka", "opensearch")
EVENTS = 30_000
KEYS = ("distinct",)
FIELDS = {"id": "long", "customer_id": "long", "total": "double", "placed_at": "date", "note": "text"}
FIELDS |= dict.fromkeys(("status", "reference", "email"), "keyword")
INDEX = {
    "settings": {"number_of_replicas": 0},
    "mappings": {"properties": {name: {"type": kind} for name, kind in FIELDS.items()}},
}


def measure(site: Site, contender: ModuleType, workload: Workload) -> Result:
    url, index = site.env["OPENSEARCH_URL"], f"{site.name}-1"
    target = {"sink": "opensearch", "url": url, "index": index, "alias": site.name}
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
        client.put(index, json=INDEX).raise_for_status()
        try:
            result = drain(site, contender, workload, target)
            expected = {id: msgspec.json.decode(payload) for id, payload in workload.final.items()}
            require_equal(expected, {order["id"]: order for order in orders(client, index)})
            return result
        finally:
            client.delete(index)


def orders(client: httpx.Client, index: str) -> Iterator[dict[str, Any]]:
    client.post(f"{index}/_refresh").raise_for_status()
    search = {"size": 5000, "sort": "id", "_source": {"excludes": ["_laneway"]}}
    while hits := client.post(f"{index}/_search", json=search).raise_for_status().json()["hits"]["hits"]:
        yield from (hit["_source"] for hit in hits)
        search["search_after"] = hits[-1]["sort"]
