"""What capture costs the application: single-row updates as fast as they go, with durable commits."""

from statistics import median

import psutil

from benchmarks.cases import Figure
from benchmarks.cases.load import UPDATE, fill, pgbench
from benchmarks.cases.shop import deployment
from tests.support.deployment import ORDERS

TABLES = {"plain": "plain", "captured": "own_lanes", "captured with a link key": "orders"}


def capture(servers, scale):
    """No relay runs, so the cores are the application's and the server's."""
    with deployment(servers) as shop:
        for table in ("plain", "own_lanes"):
            shop.sql(ORDERS.replace("orders", table))
        shop.document["types"]["own"] = {"table": "own_lanes"}
        shop.init()
        for table in TABLES.values():
            fill(shop, table)
        for clients in (1, 4):
            trials = [[_trial(shop, it, clients, 4 * scale) for it in TABLES.values()] for _ in range(3)]
            medians = [list(map(median, zip(*each, strict=True))) for each in zip(*trials, strict=True)]
            for name, (rate, cpu) in zip(TABLES, medians, strict=True):
                yield Figure(f"updates/s, {clients} client(s), {name}", rate)
                yield Figure("the machine's CPU µs/update", cpu)
                if name != "plain":
                    yield Figure("ratio", rate / medians[0][0], least=0.85)


def _trial(shop, table, clients, seconds):
    shop.sql("TRUNCATE laneway.outbox, laneway.lane_locks")
    before = psutil.cpu_times()
    with pgbench(shop, UPDATE.format(table), seconds, f"--client={clients}") as rate:
        pass
    now = psutil.cpu_times()
    busy = now.user + now.system + now.softirq - before.user - before.system - before.softirq
    return rate[0], busy / (rate[0] * max(round(seconds), 1)) * 1e6
