"""Joined documents into OpenSearch beside PGSync: the first fill, and then a change to each of them."""

import os
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import psutil
import psycopg

from benchmarks.cases import catalogue, job
from benchmarks.cases.relaying import NOT_STREAMING, slots_released
from benchmarks.cases.shop import deployment, settled, wait
from benchmarks.cases.turns import in_turn, ours, ratio, theirs
from benchmarks.contenders import pgsync
from benchmarks.trial import Result, fresh_site
from benchmarks.worker import Job, cpu_seconds, peak_bytes, working
from tests.support.deployment import query

DOCUMENTS, WARM_UP, LEAST = 15_000, 300, 3.0


class Copy(NamedTuple):
    dsn: str
    index: catalogue.Index
    pids: list[int]
    wait: Callable


def documents(servers, scale, repeats=3):
    """Each trial has its own tables, index and processes."""
    count = max(int(DOCUMENTS * scale) // catalogue.MULTIPLE, 1) * catalogue.MULTIPLE
    env, found = servers.env("postgres", "kafka", "redis", "opensearch"), {_laneway: [], _pgsync: []}
    pgsync.install()
    _laneway(servers, env, min(count, DOCUMENTS))  # OpenSearch compiles as it runs.
    for repeat in range(repeats):
        for trial in in_turn(found, repeat):
            found[trial].append(trial(servers, env, count))
    for n, phase in enumerate(("filled", "live")):
        laneway, peer = ([trial[n] for trial in trials] for trials in found.values())
        yield from ours(f"{phase}, Laneway", laneway, "document")
        yield from theirs(f"{phase}, PGSync", peer, "document")
        yield ratio(f"{phase}, Laneway to PGSync", laneway, peer, LEAST)


def _laneway(servers, env, count):
    url = env["OPENSEARCH_URL"]

    def prepare(shop):
        shop.sql("DROP TABLE orders")
        shop.sql(catalogue.TABLES.format(count=count))
        order = {"table": "orders", "refresh_on": ["lines", "customers"], "query": catalogue.QUERY}
        search = {"sink": "opensearch", "url": url, "index": index.name, "alias": shop.name}
        shop.document |= {"relay": {"kind": "wal"}, "types": {"order": order}, "targets": {"search": search}}

    with catalogue.index(url) as index, deployment(servers, prepare) as shop:
        relay = shop.start("relay").process.pid
        shop.relayed()
        shop.sql("CHECKPOINT")
        filled, _ = job.run(shop, relay, "backfill", "search", count)
        index.require_equal(shop.source)
        lanes = shop.start("lanes").process.pid
        settled(shop)
        return filled, _live(Copy(shop.source, index, [relay, lanes], wait), count)


def _pgsync(servers, env, count):
    url = env["OPENSEARCH_URL"]
    with catalogue.index(url) as index, fresh_site(env) as site, slots_released(site.database):
        query(site.database, catalogue.TABLES.format(count=count))
        query(site.database, f"ALTER DATABASE {site.name} SET jit = off")  # Each of its queries is new.
        work = Job(site, None, 0)
        work.settings |= {"url": url, "index": index.name, "nodes": catalogue.NODES}
        with working(pgsync, work) as worker:
            copy = Copy(site.database, index, [worker.pid], worker.wait)
            worker.wait(lambda: psutil.Process(worker.pid).status() != psutil.STATUS_STOPPED)
            query(site.database, "CHECKPOINT")
            filled = _timed(copy, count, 0, partial(os.kill, worker.pid, signal.SIGCONT))
            index.require_equal(site.database)
            worker.wait(lambda: query(site.database, NOT_STREAMING)[0][0])
            return filled, _live(copy, count)


def _live(copy, count):
    with psycopg.connect(copy.dsn) as connection:
        for revision, changed in enumerate((min(count, WARM_UP), count), 1):
            query(copy.dsn, "CHECKPOINT")
            connection.execute(catalogue.REVISE.format(revision=revision, count=changed))
            result = _timed(copy, changed, revision, connection.commit)
    copy.index.require_equal(copy.dsn)
    return result


def _timed(copy, count, revision, release):
    """Until the index has counted enough writes. The refresh that confirms it is not timed."""
    wanted, cpu = copy.index.writes() + count, sum(map(cpu_seconds, copy.pids))
    started, seconds, spent = time.perf_counter(), 0, 0

    def left():
        nonlocal wanted, seconds, spent
        if (writes := copy.index.writes()) < wanted:
            return wanted - writes
        seconds, spent = time.perf_counter() - started, sum(map(cpu_seconds, copy.pids)) - cpu
        wanted = writes + (missing := count - copy.index.revised(revision))  # Some were written twice.
        return missing

    release()
    copy.wait(left)
    return Result(count, seconds, spent, max(map(peak_bytes, copy.pids)))
