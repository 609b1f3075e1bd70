"""Kafka to an API that answers after 50 ms, with 64 calls at once. That allows 1,280 effects a second."""

from collections import defaultdict
from types import ModuleType

from benchmarks.drain import drain
from benchmarks.trial import Result, Site
from benchmarks.workload import Workload, require_equal
from laneway.runtime.errors import LanewayError
from tests.support.crm import CrmProcess, decode

SERVICES = ("postgres", "kafka")
EVENTS = 21_000
MIN_RATE = 1000
LATENCY_SECONDS, CONCURRENCY = 0.05, 64


def measure(site: Site, contender: ModuleType, workload: Workload) -> Result:
    with CrmProcess(latency=LATENCY_SECONDS) as api:
        target = {
            "sink": "http",
            "start": "earliest",
            "concurrency": CONCURRENCY,
            "create": {"url": f"{api.url}/order", "id": "id"},
            "update": {"url": f"{api.url}/order/{{remote_id}}"},
        }
        result = drain(site, contender, workload, target)
        calls = api.calls

    # Each order is created once, and then gets each of its updates once, in order, under that remote id.
    expected, found, remote_ids = defaultdict(list), defaultdict(list), {}
    for event in (*workload.warming(), *workload.timed()):
        order = decode(event.payload)
        expected[order["id"]].append(("update" if expected[order["id"]] else "create", order))
    for call in calls:
        order = call.data
        found[order["id"]].append((call.action, order))
        if remote_ids.setdefault(order["id"], call.id) != call.id:
            raise LanewayError(f"Order {order['id']} is both {remote_ids[order['id']]} and {call.id}")
    require_equal(expected, found)
    return result
