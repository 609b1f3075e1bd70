"""A whole deployment, at a steady rate or at rest."""

import time
from statistics import quantiles

import psycopg

from benchmarks.cases import Figure
from benchmarks.cases.load import UPDATE, fill, paced, percentiles, watched
from benchmarks.cases.shop import deployment, require_streamed, settled
from benchmarks.worker import cpu_seconds, peak_bytes

SIZES = """
    SELECT pg_total_relation_size('laneway.outbox') / 1e6::float8,
           pg_total_relation_size('laneway.lane_locks') / 1e6::float8
"""


def _warm(shop):
    worker = shop.start()
    settled(shop)
    worker.logs("control agent is active")
    with watched(shop, 10):
        return worker


def _delays(shop, seconds):
    with watched(shop, seconds) as delays:
        return delays


def latency(servers, scale):
    """Twice, as a new broker spends its first minute compiling itself, on the same cores."""
    with deployment(servers, cache=["order"]) as shop:
        _warm(shop)
        first, _, later = (_delays(shop, seconds * scale) for seconds in (30, 60, 30))
    yield Figure("events/s", len(later) / max(round(30 * scale), 1))
    yield from percentiles(first, " in the first half minute", p50=10, p99=25)
    yield from percentiles(later, " a minute later", p50=10, p99=25)


def wal_latency(servers, scale):
    """The relays take turns. Only one runs at a time, as a slot's reader pays for every database's writes."""
    with (
        deployment(
            servers, lambda it: it.document["relay"].update(kind="builtin"), cache=["order"]
        ) as builtin,
        deployment(servers, lambda it: it.document["relay"].update(kind="wal"), cache=["order"]) as wal,
    ):
        require_streamed(wal.source)
        found = {builtin: [], wal: []}
        for shop in builtin, wal, wal, builtin, builtin, wal:
            worker = shop.start("relay", "lanes")
            settled(shop)
            shop.relayed()
            _delays(shop, 3 * scale)
            found[shop] += _delays(shop, 10 * scale)
            worker.stop()
    yield from percentiles(found[builtin], ", built-in")
    yield from percentiles(found[wal], ", WAL")
    old, new = (quantiles(each, n=100) for each in found.values())
    yield Figure("ratio of p50", new[49] / old[49], most=1)
    yield Figure("ratio of p99", new[98] / old[98], most=1)


def restart(servers, scale):
    """The longest that any event waited. Each worker has every role."""
    with deployment(servers, cache=["order"]) as shop:
        old = _warm(shop)
        with watched(shop, 10) as rolling:
            new = shop.start()
            settled(shop, 2)
            old.stop()
        with watched(shop, 8) as alone:
            new.stop()
            shop.start()
    yield Figure("seconds, when the new worker starts first", max(rolling) / 1000, most=2)
    yield Figure("when the only worker stops first", max(alone) / 1000, most=2)


def idle(servers, scale):
    for roles in ("lanes",), ():
        with deployment(servers, **{f"cache{n}": ["order"] for n in range(5)}) as shop:
            pid = shop.start(*roles).process.pid
            settled(shop)
            time.sleep(10)  # The control agent starts, and the relay slows its polling.
            before = cpu_seconds(pid)
            time.sleep(30 * scale)
            share = (cpu_seconds(pid) - before) / (30 * scale)
        yield Figure(
            f"% of a core, five targets, {'lanes alone' if roles else 'every role'}", share * 100, most=2
        )


def open_transaction(servers, scale):
    """A snapshot that stays open, as pg_dump's does, keeps Postgres from removing the outbox's dead rows."""
    with deployment(servers, cache=["order"]) as shop:
        fill(shop)
        _warm(shop)
        with psycopg.connect(shop.source, autocommit=True) as reader:
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            with paced(shop, UPDATE.format("orders"), 285 * scale):
                pass
            yield from percentiles(_delays(shop, 15 * scale), f" after {300 * scale:.0f} s")
            yield Figure("MB of outbox", shop.sql(SIZES)[0][0])
        yield from percentiles(_delays(shop, 15 * scale), " once it has ended")


def steady(servers, scale):
    """An hour of updates."""
    with deployment(servers, cache=["order"]) as shop:
        fill(shop)
        pid = _warm(shop).process.pid
        with paced(shop, UPDATE.format("orders"), 3600 * scale) as rate:
            for minutes in (5, 10, 15, 15, 15):
                time.sleep(minutes * 60 * scale)
                [(outbox, locks)] = shop.sql(SIZES)
                yield Figure(f"MB of outbox, after a further {minutes * scale:g} minutes", outbox)
                yield Figure("of lane locks", locks)
                yield Figure("of the worker's peak, with its control agent", peak_bytes(pid) / 1e6)
        yield Figure("events/s", rate[0])
        shop.caught_up()
