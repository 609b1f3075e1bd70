"""What capture costs the application: single-row updates as fast as they go, with durable commits."""

import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.cases import Figure
from benchmarks.cases.load import UPDATE, fill, pgbench
from benchmarks.cases.shop import deployment, require_streamed
from benchmarks.cases.turns import in_turn
from benchmarks.topic import length
from benchmarks.worker import cpu_seconds
from laneway.runtime import kafka
from laneway.runtime.errors import LanewayError
from tests.support.deployment import ORDERS
from tests.support.waiting import until

TABLES = {"plain": "plain", "captured": "own_lanes", "captured with a link key": "orders"}
RELAYS, CLIENTS = {"wal": "WAL", "builtin": "triggers"}, (1, 4)
BACKENDS = """
    SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pgbench'
"""
READERS = "SELECT active_pid FROM pg_replication_slots WHERE database = current_database() AND active"


class Trial(NamedTuple):
    """CPU is in µs for an update."""

    rate: float
    backend: float
    relay: float
    reader: float
    machine: float
    behind: float
    """The seconds from the end of the load until Kafka had all of it."""


def capture(servers, scale, repeats=3):
    """No relay runs, so the cores are the application's and the server's."""
    with deployment(servers) as shop:
        for table in ("plain", "own_lanes"):
            shop.sql(ORDERS.replace("orders", table))
        shop.document["types"]["own"] = {"table": "own_lanes"}
        shop.init()
        for table in TABLES.values():
            fill(shop, table)
        for clients in (1, 4):
            trials = [
                [_trial(shop, it, clients, 4 * scale) for it in TABLES.values()] for _ in range(repeats)
            ]
            medians = [list(map(median, zip(*each, strict=True))) for each in zip(*trials, strict=True)]
            for name, (rate, cpu) in zip(TABLES, medians, strict=True):
                yield Figure(f"updates/s, {clients} client(s), {name}", rate)
                yield Figure("the machine's CPU µs/update", cpu)
                if name != "plain":
                    yield Figure("ratio", rate / medians[0][0], least=0.6)


def _trial(shop, table, clients, seconds):
    shop.sql("TRUNCATE laneway.outbox, laneway.lane_locks")
    before = _busy()
    with pgbench(shop, UPDATE.format(table), seconds, f"--client={clients}") as rate:
        pass
    return rate[0], (_busy() - before) / (rate[0] * max(round(seconds), 1)) * 1e6


def _busy():
    now = psutil.cpu_times()
    return now.user + now.system + now.softirq


def wal_capture(servers, scale, repeats=3):
    """The relay and Kafka share the cores. Nothing reads the WAL in the other trials."""
    seconds, found = max(round(3 * scale), 1), defaultdict(list)
    with (
        deployment(servers, partial(_prepare, "wal")) as wal,
        deployment(servers, partial(_prepare, "builtin")) as builtin,
    ):
        require_streamed(wal.source)
        turns = [(wal, None), (wal, "wal"), (builtin, "builtin")]
        for repeat in range(repeats if scale >= 1 else 1):
            for shop, kind in in_turn(turns, repeat):
                for case, trial in _turn(shop, kind, seconds):
                    found[case].append(trial)
    medians = {case: Trial(*map(median, zip(*trials, strict=True))) for case, trials in found.items()}
    for (clients, kind, name), it in sorted(medians.items(), key=lambda each: each[0][0]):
        plain = medians[clients, None, "plain"]
        yield Figure(
            f"updates/s, {clients} client(s), {name}{f' by {RELAYS[kind]}' if kind else ''}", it.rate
        )
        yield Figure("  its backend's CPU µs/update", it.backend)
        yield Figure("  the machine's", it.machine)
        if kind:
            least, most = ({"least": 0.8}, {"most": 1.1}) if kind == "wal" else ({}, {})
            yield Figure("  the relay's", it.relay)
            if kind == "wal":
                yield Figure("  the WAL sender's", it.reader)
            yield Figure("  seconds until Kafka had the last", it.behind)
            yield Figure("  ratio of the rate", it.rate / plain.rate, **least)
            yield Figure("  ratio of the backend's CPU", it.backend / plain.backend, **most)


def _prepare(kind, shop):
    shop.document["relay"]["kind"] = kind
    shop.document["types"]["own"] = {"table": "own_lanes"}
    for table in TABLES.values():
        if table != "orders":
            shop.sql(ORDERS.replace("orders", table))
        fill(shop, table)


def _turn(shop, kind, seconds):
    worker = shop.start("relay") if kind else None
    names = [name for name in TABLES if (name != "plain") == bool(kind)]
    shop.sql("CHECKPOINT")
    for name in names:  # A page's first change after a checkpoint puts all of it into the WAL.
        shop.sql(f"UPDATE {TABLES[name]} SET total = total WHERE id % 20 = 0")
    if worker:
        shop.relayed()
    for clients in CLIENTS:
        for name in names:
            yield (clients, kind, name), _relayed_trial(shop, worker, TABLES[name], clients, seconds)
    if worker:
        worker.stop()
        until(lambda: not shop.sql(READERS))


def _relayed_trial(shop, worker, table, clients, seconds):
    pids = [worker.process.pid] if worker else [], [pid for (pid,) in shop.sql(READERS)]
    admin, topic, total = (
        kafka.admin(shop.config),
        shop.config.events_topic,
        f"SELECT sum(total) FROM {table}",
    )

    def used():
        return [*(sum(map(cpu_seconds, each)) for each in pids), _busy()]

    sent, [(first,)], before = length(admin, topic), shop.sql(total), used()
    with pgbench(shop, UPDATE.format(table), seconds, f"--client={clients}") as rate:
        rows = until(lambda: len(found := shop.sql(BACKENDS)) == clients and found, 10)
        processes = [psutil.Process(pid) for (pid,) in rows]
        time.sleep(max(seconds - 0.5, 0))
        backends = _last_cpu(processes)
    ended = time.perf_counter()
    if worker:
        shop.relayed()
    behind, after, count = time.perf_counter() - ended, used(), int(shop.sql(total)[0][0] - first)
    if worker and length(admin, topic) - sent < count:
        raise LanewayError("Kafka has fewer events than there were updates.")
    spent = [backends, *(now - then for now, then in zip(after, before, strict=True))]
    return Trial(rate[0], *(each / count * 1e6 for each in spent), behind)


def _last_cpu(processes):
    """Their seconds when each was last seen."""
    seen = {}
    while any(each.is_running() for each in processes):
        for each in processes:
            with suppress(psutil.NoSuchProcess):
                seen[each] = sum(each.cpu_times()[:2])
        time.sleep(0.02)
    return sum(seen.values())
