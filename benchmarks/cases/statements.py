"""Many small statements on one lane in one transaction, under triggers and on a plain table."""

import json
import time
from collections import defaultdict
from statistics import median

import psycopg

from benchmarks.cases import Figure
from benchmarks.cases.shop import deployment
from benchmarks.cases.turns import in_turn
from benchmarks.trial import Result
from benchmarks.worker import cpu_seconds, peak_bytes
from laneway.runtime.errors import LanewayError
from tests.support.deployment import ORDERS

STATEMENTS = 1000
TABLES = {"orders": "captured", "plain": "plain"}
#: Work that grows linearly gives 1, and the rest is room for noise.
MAX_GROWTH = 1.2
INSERT = "INSERT INTO {} VALUES (%s, 1, 'new', 1), (%s, 1, 'new', 1)"


def statements(servers, scale, repeats=3):
    """No relay runs. Laneway's work is all in the application's backend."""
    counts, found = [max(int(STATEMENTS * scale), 1) * it for it in (1, 2, 4)], defaultdict(list)
    with deployment(servers) as shop:
        shop.sql(ORDERS.replace("orders", "plain"))
        for repeat in range(repeats):
            for count in in_turn(counts, repeat):
                for table in in_turn(TABLES, repeat):
                    found[table, count].append(_trial(shop, table, count))
    for table, name in TABLES.items():
        seconds = [median(it.seconds for it in found[table, count]) for count in counts]
        for count, took in zip(counts, seconds, strict=True):
            yield Figure(f"ms for {count:,} statements, {name}", took * 1000)
        largest = found[table, counts[-1]]
        yield Figure("  rows/s in the last", 2 * counts[-1] / seconds[-1])
        yield Figure("  its backend's CPU µs/row", median(it.cpu_seconds / it.events for it in largest) * 1e6)
        yield Figure("  its peak MB, with shared buffers", max(it.peak_bytes for it in largest) / 1e6)
        growth = (seconds[-1] / counts[-1]) / (seconds[0] / counts[0])
        limit = {"most": MAX_GROWTH} if name == "captured" else {}
        yield Figure("  ratio of a statement's time, the last to the first", growth, **limit)


def _trial(shop, table, count):
    insert = INSERT.format(table)
    with psycopg.connect(shop.source, autocommit=True) as connection:
        for n in range(-20, 0, 2):  # A new backend compiles the triggers.
            connection.execute(insert, [n, n + 1])
        connection.execute(f"DELETE FROM {table}")
        connection.execute(f"VACUUM {table}")
        connection.execute("TRUNCATE laneway.outbox, laneway.lane_locks")
        pid = connection.info.backend_pid
        cpu, started = cpu_seconds(pid), time.perf_counter()
        with connection.transaction():
            for n in range(0, 2 * count, 2):
                connection.execute(insert, [n, n + 1])
        result = Result(2 * count, time.perf_counter() - started, cpu_seconds(pid) - cpu, peak_bytes(pid))
    if table == "plain":
        ids = [id for (id,) in shop.sql("SELECT id FROM plain ORDER BY id")]
    else:
        events = shop.sql("SELECT payload::text FROM laneway.outbox ORDER BY version")
        ids = [json.loads(payload)["id"] for (payload,) in events]
    if ids != list(range(2 * count)):
        raise LanewayError(f"The {2 * count} rows of {table} were not all recorded once and in order.")
    return result
