"""A worker's peak memory does not grow with its backlog, or with what is parked."""

from benchmarks.cases import Figure, shop
from benchmarks.cases.shop import PATIENCE_SECONDS, deployment, orders, poison
from benchmarks.report import MAX_MEGABYTES
from benchmarks.worker import peak_bytes
from tests.support.waiting import until

EVENTS, EVENTS_PER_PARKED_LANE, MAX_RATIO = 100_000, 10, 1.2


def backlog(servers, scale):
    def peak(count):
        with deployment(servers, cache=["order"]) as it:
            it.produce(orders(0, count))
            worker = it.start("lanes")
            until(lambda: it.lag("cache") == 0, PATIENCE_SECONDS)
            return peak_bytes(worker.process.pid)

    return _tenfold(peak, scale)


def parked(servers, scale):
    """One worker parks them all, and then drains them all."""

    def peak(count):
        lanes = count // EVENTS_PER_PARKED_LANE
        with deployment(servers, cache=["order", "note"]) as it:
            it.produce(poison(lanes, "lane"))
            it.produce(orders(0, count - lanes, lanes))
            worker = it.start("lanes")
            until(lambda: shop.parked(it) == count, PATIENCE_SECONDS)
            it.resolve("discarded")
            until(lambda: shop.parked(it) == 0, PATIENCE_SECONDS)
            return peak_bytes(worker.process.pid)

    return _tenfold(peak, scale)


def _tenfold(peak, scale):
    count = int(EVENTS * scale)
    small, large = peak(count) / 1e6, peak(10 * count) / 1e6
    yield Figure(f"peak MB with {count:,} events", small, most=MAX_MEGABYTES)
    yield Figure("with ten times as many", large, most=MAX_MEGABYTES)
    yield Figure("ratio", large / small, most=MAX_RATIO)
