"""Measures promises 4 and 6: memory under backlog and parked events, and healthy lanes beside parked ones."""

import argparse
import secrets
import statistics
import sys
import tempfile
import time
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from confluent_kafka import TopicPartition

from laneway.ops.stack import Stack
from laneway.schemas import kafka
from laneway.schemas.wire import make_event
from laneway.streams.offsets import Offsets
from tests.support.deployment import Deployment
from tests.support.servers import Servers
from tests.support.waiting import until

MAX_MEMORY_RATIO, MIN_RATE_RATIO = 1.2, 0.9
KEYS, PARKED_LANES, EVENTS_PER_PARKED_LANE = 100_000, 10_000, 10
PATIENCE_SECONDS = 3600


@contextmanager
def deployment(servers, **targets):
    """Redis targets, each with the given types."""
    name = f"bounds{secrets.token_hex(3)}"
    with (
        tempfile.TemporaryDirectory() as directory,
        servers.database() as source,
        servers.database() as unused,
        closing(Deployment(name, Path(directory), source, unused, servers.kafka, servers.redis)) as shop,
    ):
        redis = {"sink": "redis", "url": servers.redis, "max_parked": 10**8}
        shop.document["partitions"] = 12
        shop.document["targets"] = {
            target: redis | {"types": types, "key": f"{name}:{target}:{{type}}:{{id}}"}
            for target, types in targets.items()
        }
        yield shop.init()
        shop.workers.clear()  # They have stopped, and their logs are of no interest.


def orders(first, count, lanes):
    for n in range(first, first + count):
        data = {"note": secrets.token_hex(112)}
        yield make_event("order", {"id": n % KEYS}, n + 1, data, link_key=f"lane:{n % lanes}")


def poison(lanes, prefix):
    for n in range(lanes):
        yield make_event("note", {"id": n}, 1, b"not JSON", link_key=f"{prefix}:{n}")


def peak_then_stop(worker):
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    worker.stop()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def backlog_memory(servers, count):
    with deployment(servers, cache=["order"]) as shop:
        shop.produce(orders(0, count, KEYS))
        worker = shop.start("lanes")
        until(lambda: shop.lag("cache") == 0, PATIENCE_SECONDS)
        return peak_then_stop(worker)


def parked_memory(servers, count):
    """One worker parks them all, and then drains them all."""
    lanes = count // EVENTS_PER_PARKED_LANE
    with deployment(servers, cache=["order", "note"]) as shop:

        def parked():
            return shop.ledger("SELECT sum(held) FROM laneway.owners")[0][0]

        shop.produce(poison(lanes, "lane"))
        shop.produce(orders(0, count - lanes, lanes))
        worker = shop.start("lanes")
        until(lambda: parked() == count, PATIENCE_SECONDS)
        shop.resolve("discarded")
        until(lambda: parked() == 0, PATIENCE_SECONDS)
        return peak_then_stop(worker)


def rate(shop, target):
    """Events a second, from the worker's first commit to its last."""
    offsets = Offsets(shop.config)
    topic = offsets.topic()

    places = [TopicPartition(shop.config.events_topic, n) for n in range(topic.partitions)]
    asker = kafka.consumer(shop.config, shop.config.group(target))

    def reached():
        return sum(max(each.offset, 0) for each in asker.committed(places, timeout=30))

    before, end = reached(), sum(offsets.ends(topic).values())
    worker, first = shop.start("lanes", targets=[target]), None
    while (now := reached()) < end:
        if first is None and now > before:
            first = now, time.perf_counter()
        time.sleep(0.02)
    measured = (end - first[0]) / (time.perf_counter() - first[1])
    worker.stop()
    asker.close()
    return measured


def rates(servers, count, repeats):
    """Two targets read the same healthy events. Only one of them also receives the poison."""
    found = {"clear": [], "parked": []}
    with deployment(servers, clear=["order"], parked=["order", "note"]) as shop:
        shop.produce(poison(PARKED_LANES, "other"))
        worker = shop.start("lanes")
        shop.caught_up()
        shop.read(shop.config.dlq_topic, PARKED_LANES)
        worker.stop()
        for repeat in range(repeats):
            shop.produce(orders(repeat * count, count, KEYS))
            for target in sorted(found, reverse=bool(repeat % 2)):
                found[target].append(rate(shop, target))
    return found


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.bounds", description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000, help="compared with a tenth as many")
    parser.add_argument("--only", choices=["backlog", "parked", "rate"], action="append")
    parser.add_argument("--stack", metavar="DIR", help="use this stack, and leave it running")
    options = parser.parse_args()
    wanted, met = options.only or ["backlog", "parked", "rate"], True
    with nullcontext(Stack(options.stack)) if options.stack else Stack.temporary() as stack:
        servers = Servers(stack)
        for name, measure in [("backlog", backlog_memory), ("parked", parked_memory)]:
            if name in wanted:
                small, large = (measure(servers, count) for count in (options.events // 10, options.events))
                print(f"{name}: peak {small / 1e6:.0f} MB, and {large / 1e6:.0f} MB at ten times as many")
                met &= large <= MAX_MEMORY_RATIO * small
        if "rate" in wanted:
            found = rates(servers, options.events // 5, repeats=5)
            clear, parked = (statistics.median(found[target]) for target in ("clear", "parked"))
            for target, each in found.items():
                print(f"{target}: {', '.join(f'{value:,.0f}' for value in each)} events/s")
            print(f"with {PARKED_LANES:,} lanes parked, the others keep {parked / clear:.0%} of their rate")
            met &= parked >= MIN_RATE_RATIO * clear
    return 0 if met else "a bound was not met"


if __name__ == "__main__":
    sys.exit(main())
