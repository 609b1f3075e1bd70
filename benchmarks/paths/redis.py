"""Kafka to Redis: a string key for each order, holding its payload."""

from collections.abc import Iterator
from itertools import islice
from types import ModuleType

import redis

from benchmarks.drain import drain
from benchmarks.trial import Result, Site
from benchmarks.workload import Workload, require_equal

SERVICES = ("postgres", "kafka", "redis")
SIZES = (250, 4096)
TARGETS = {"quix": 3, "bare": 0.95}
MAX_CPU_MICROSECONDS = 25
PAGE = 5000


def measure(site: Site, contender: ModuleType, workload: Workload) -> Result:
    target = {"sink": "redis", "url": site.env["REDIS_URL"], "key": site.name + ":order:{id}"}
    with redis.Redis.from_url(target["url"]) as client:
        try:
            result = drain(site, contender, workload, target)
            found = {
                int(key.rpartition(b":")[2]): value
                for keys in pages(client, f"{site.name}:*")
                for key, value in zip(keys, client.mget(keys), strict=True)
            }
            require_equal(workload.final, found)
            return result
        finally:
            for keys in pages(client, f"*{site.name}:*"):  # With the fences.
                client.delete(*keys)


def pages(client: redis.Redis, pattern: str) -> Iterator[list[bytes]]:
    keys = client.scan_iter(pattern, count=PAGE)
    while page := list(islice(keys, PAGE)):
        yield page
