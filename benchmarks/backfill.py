"""A backfill into Redis under live updates and deletes, killed three times, against its bounds."""

import argparse
import json
import multiprocessing
import random
import statistics
import subprocess
import sys
import threading
import time
from contextlib import nullcontext, suppress

import psutil
import psycopg

from benchmarks.cases.load import fill as fill_table
from benchmarks.cases.shop import PATIENCE_SECONDS, deployment
from laneway.ops.stack import Stack
from laneway.streams.jobs import Jobs
from tests.support.launcher import LANEWAY
from tests.support.servers import Servers
from tests.support.waiting import until

MAX_MEMORY_RATIO, MAX_LATENCY_RATIO, KILLS = 1.2, 2, 3


def write(dsn, redis_url, prefix, rows, per_second, stop, results):
    """Live traffic, in a process of its own. An update's latency is from its start until Redis shows it."""
    import redis

    client, choose = redis.Redis.from_url(redis_url), random.Random(1)
    pending, latencies, done = {}, [], threading.Event()

    def watch():
        while not done.wait(0.003):
            if waiting := list(pending.items()):
                values, now = client.mget([f"{prefix}{id}" for id, _ in waiting]), time.time()
                for (id, (status, began)), value in zip(waiting, values, strict=True):
                    if value and json.loads(value)["status"] == status:
                        latencies.append((began, now - began))
                        del pending[id]

    watcher = threading.Thread(target=watch)
    watcher.start()
    with psycopg.connect(dsn, autocommit=True) as connection:
        while not stop.wait(choose.expovariate(per_second)):
            if (id := choose.randint(1, rows)) in pending:
                continue
            if choose.random() < 0.2:
                connection.execute("DELETE FROM orders WHERE id = %s", [id])
                continue
            began = time.time()
            if connection.execute("UPDATE orders SET status = %s WHERE id = %s", [str(began), id]).rowcount:
                pending[id] = str(began), began
    until(lambda: not pending, PATIENCE_SECONDS)
    done.set()
    watcher.join()
    results.put(latencies)


def fill(shop, rows, rate):
    """Returns each process's peak memory, and the CPU seconds of them all, without their start."""
    peaks, cpu = [], 0.0
    with Jobs(shop.config) as jobs:
        jobs.start("fill", {"kind": "backfill", "target": "cache"})
        for life in range(1, KILLS + 2):
            command = [*LANEWAY, "backfill", "--target=cache", "--id=fill", f"--rate={rate}"]
            process = psutil.Popen(command, env=shop.environment, stdout=subprocess.DEVNULL)
            before, peak, first, last = jobs.get("fill").sequence, 0, None, None
            while process.poll() is None:
                job = jobs.get("fill")
                with suppress(psutil.NoSuchProcess):
                    peak, last = max(peak, process.memory_info().rss), sum(process.cpu_times()[:2])
                if job.sequence > before:
                    first = first or last
                    if life <= KILLS and job.progress.keys >= rows * life / (KILLS + 1):
                        process.kill()
                        process.wait()
                time.sleep(0.1)
            peaks.append(peak)
            cpu += last - (first or last)
        assert jobs.get("fill").state == "completed", jobs.get("fill")
    return peaks, cpu


def differences(shop, prefix):
    wrong = count = 0
    with psycopg.connect(shop.source) as connection, connection.cursor("rows") as cursor:
        cursor.execute("SELECT id, to_json(o)::text FROM orders o")
        while page := cursor.fetchmany(10_000):
            values = shop.redis.mget([f"{prefix}{id}" for id, _ in page])
            wrong += sum(value != row.encode() for (_, row), value in zip(page, values, strict=True))
            count += len(page)
    stored = shop.redis.scan_iter(f"{prefix}*", 10_000)
    return wrong + abs(len(set(stored)) - count)


def p99(latencies, start, end):
    return statistics.quantiles([took for began, took in latencies if start <= began < end], n=100)[-1]


def measure(servers, options):
    with deployment(servers, cache=["order"]) as shop:
        del shop.document["types"]["order"]["link_key"]
        fill_table(shop.init(), rows=options.rows)
        worker, prefix = shop.start("relay", "lanes"), f"{shop.name}:cache:order:"
        shop.sql("UPDATE orders SET total = 0 WHERE id = 1")
        shop.caught_up()

        spawn = multiprocessing.get_context("spawn")
        stop, results = spawn.Event(), spawn.Queue()
        live = (shop.source, servers.redis, prefix, options.rows, options.writes, stop, results)
        spawn.Process(target=write, args=live, daemon=True).start()
        calm = time.time()
        time.sleep(options.calm)
        began = time.time()
        peaks, cpu = fill(shop, options.rows, options.rate)
        ended = time.time()
        stop.set()
        latencies = results.get(timeout=PATIENCE_SECONDS)
        shop.caught_up()
        worker.stop()
        wrong = differences(shop, prefix)

    rate, usual, during = (
        options.rows / (ended - began),
        p99(latencies, calm, began),
        p99(latencies, began, ended),
    )
    print(
        f"{options.rows:,} rows in {ended - began:.1f} s with {KILLS} kills and restarts: {rate:,.0f} rows/s"
    )
    print(f"the job's own process took {cpu / options.rows * 1e6:.0f} µs of CPU a row")
    print(f"its peak memory in each life: {', '.join(f'{peak / 1e6:.0f}' for peak in peaks)} MB")
    print(f"live p99: {usual * 1000:.0f} ms before, {during * 1000:.0f} ms during")
    print(f"records that differ from the source: {wrong}")
    bounds = {
        "equality": not wrong,
        "memory": max(peaks) <= MAX_MEMORY_RATIO * peaks[0],
        "latency": during <= MAX_LATENCY_RATIO * usual,
    }
    return [name for name, met in bounds.items() if not met]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.backfill", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--writes", type=float, default=200, help="live writes a second")
    parser.add_argument("--rate", type=int, default=0, help="the job's throttle, in rows a second")
    parser.add_argument("--calm", type=float, default=30, help="seconds of live traffic before the backfill")
    parser.add_argument("--stack", metavar="DIR", help="use this stack, and leave it running")
    options = parser.parse_args()
    with nullcontext(Stack(options.stack)) if options.stack else Stack.temporary() as stack:
        missed = measure(Servers(stack), options)
    return f"not met: {', '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
