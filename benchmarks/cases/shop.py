"""A deployment that writes to Redis, and events for it."""

import secrets
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.paths.redis import pages
from benchmarks.worker import POLL_SECONDS, STALL_SECONDS
from benchmarks.workload import PARTITIONS
from laneway.runtime.errors import LanewayError
from laneway.schemas.events.wire import make_event
from tests.support.deployment import Deployment, query
from tests.support.waiting import until

KEYS = 100_000
PATIENCE_SECONDS = 3600


@contextmanager
def deployment(servers, prepare=lambda shop: None, **targets):
    """Each target takes the given types. `prepare` comes before `init`."""
    name = f"case{secrets.token_hex(3)}"
    with (
        tempfile.TemporaryDirectory() as directory,
        servers.database() as source,
        servers.database() as unused,
        closing(Deployment(name, Path(directory), source, unused, servers.kafka, servers.redis)) as shop,
    ):
        redis = {"sink": "redis", "url": servers.redis, "max_parked": 10**8}
        shop.document["partitions"] = PARTITIONS
        shop.document["targets"] = {
            target: redis | {"types": types, "key": f"{name}:{target}:{{type}}:{{id}}"}
            for target, types in targets.items()
        }
        prepare(shop)
        yield shop.init()
        while shop.workers:  # So that their logs are shown only after a failure.
            shop.workers.pop().kill()
        for keys in pages(shop.redis, f"*{name}:*"):
            shop.redis.delete(*keys)


def require_streamed(dsn):
    """A table that the WAL cannot serve gets triggers, and those would be measured instead."""
    if query(dsn, "SELECT bool_and(streamed) FROM laneway.watched") != [(True,)]:
        raise LanewayError("A table is not read from the WAL.")


def settled(shop, workers=1):
    """Wait until that many share every target."""
    owners = "SELECT count(*), count(DISTINCT worker) FROM laneway.owners WHERE state = 'running'"
    wanted = [(PARTITIONS * len(shop.document["targets"]), workers)]
    until(lambda: shop.ledger(owners) == wanted)


def wait(left):
    """Until nothing is left."""
    last, moved_at = None, time.monotonic()
    while now := left():
        if now != last:
            last, moved_at = now, time.monotonic()
        if time.monotonic() - moved_at > STALL_SECONDS:
            raise LanewayError(f"Nothing of the backlog was finished for {STALL_SECONDS} s.")
        time.sleep(POLL_SECONDS)


def parked(shop):
    return shop.ledger("SELECT sum(held) FROM laneway.owners")[0][0] or 0


def orders(first, count, lanes=KEYS, keys=KEYS):
    for n in range(first, first + count):
        data = {"note": secrets.token_hex(112)}
        yield make_event("order", {"id": n % keys}, n + 1, data, link_key=f"lane:{n % lanes}")


def poison(lanes, prefix):
    for n in range(lanes):
        yield make_event("note", {"id": n}, 1, b"not JSON", link_key=f"{prefix}:{n}")
