"""A table's changes from the WAL to Kafka: a backlog beside Debezium, and one huge transaction."""

import os
import signal
import time
from array import array
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from statistics import median

import msgspec
import psycopg

from benchmarks.cases import Figure
from benchmarks.cases.memory import MAX_RATIO
from benchmarks.cases.relaying import NOT_STREAMING, SHAPES, load_samples, relaying
from benchmarks.cases.shop import PATIENCE_SECONDS
from benchmarks.contenders import debezium, laneway
from benchmarks.paths.postgres import TABLE, Order
from benchmarks.report import MAX_MEGABYTES
from benchmarks.topic import messages, records
from benchmarks.worker import peak_bytes, working
from benchmarks.workload import BYTES, Workload, require_equal
from laneway.runtime.errors import LanewayError
from tests.support.deployment import query
from tests.support.waiting import until

CHANGES, HUGE = 100_000, 10_000_000
BLOCKED = "SELECT pid FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid))"


def wal_backlog(servers, scale, repeats=3):
    """Each backlog is written while the worker is frozen, and the clock starts when it is let go."""
    count = max(int(CHANGES * scale), 100)
    samples = Workload(count, "distinct", BYTES).final
    ours, theirs = (
        _backlogs(servers, it, [samples[n + 1] for n in range(count)], repeats) for it in (laneway, debezium)
    )
    for shape in SHAPES:
        rates = []
        for name, results in ("Laneway", ours[shape]), ("Debezium", theirs[shape]):
            rates.append(count / median(it.seconds for it in results))
            yield Figure(f"changes/s, {shape}, {name}", rates[-1])
            yield Figure("  in its slowest trial", count / max(it.seconds for it in results))
            yield Figure("  in its fastest", count / min(it.seconds for it in results))
            yield Figure("  its CPU µs/change", median(it.cpu_seconds for it in results) / count * 1e6)
        yield Figure("ratio of the rates", rates[0] / rates[1], least=1.3)
    peaks = [max(it.peak_bytes for each in found.values() for it in each) / 1e6 for found in (ours, theirs)]
    yield Figure("peak MB, Laneway", peaks[0])
    yield Figure("peak MB, Debezium", peaks[1])
    yield Figure("ratio of the peaks", peaks[0] / peaks[1], most=0.2)


def _backlogs(servers, contender, samples, repeats):
    """By shape. The first round is not timed, as a JVM compiles while it runs."""
    count, results, total = len(samples), defaultdict(list), 0
    with (
        relaying(servers, contender, TABLE) as (job, topic, sent),
        working(contender, job) as worker,
        psycopg.connect(job.site.database, autocommit=True) as connection,
    ):
        load_samples(connection, samples)

        def release(total):
            os.kill(worker.pid, signal.SIGCONT)
            worker.wait(lambda: max(total - sent(), 0))

        worker.wait(lambda: connection.execute(NOT_STREAMING).fetchone()[0])
        for repeat in range(1 + repeats):
            for shape, statement in SHAPES.items():
                os.kill(worker.pid, signal.SIGSTOP)
                connection.execute(statement.format(first=repeat * count, count=count))
                total += count
                results[shape].append(worker.timed(count, partial(release, total)))
        _require_history(job, topic, samples, repeats)
    return {shape: each[1:] for shape, each in results.items()}


def _require_history(job, topic, samples, repeats):
    """Each row as it was inserted, and then as it was updated."""
    decode, found, expected = msgspec.json.Decoder(Order).decode, defaultdict(list), {}
    for message in messages(job.site, topic):
        order = decode(message.value())
        found[order.id].append(order)
    for order in map(decode, samples):
        for id in range(order.id, (1 + repeats) * len(samples) + 1, len(samples)):
            expected[id] = [msgspec.structs.replace(order, id=id, total=order.total + n) for n in (0, 1)]
    require_equal(expected, found)


def wal_transaction(servers, scale):
    """The relay is killed halfway, with events in Kafka that its checkpoint does not have."""
    count = int(HUGE * scale)
    small = count // 10
    table, total = "CREATE TABLE orders (id bigint PRIMARY KEY, n integer)", small + count
    with relaying(servers, laneway, table, memory="64MB") as (job, topic, sent):
        sql = partial(query, job.site.database)
        insert = "INSERT INTO orders SELECT n, n FROM generate_series(%s::integer, %s::integer) n"
        with working(laneway, job) as worker:
            sql(insert, 1, small)
            worker.wait(lambda: max(small - sent(), 0))
            peaks = [peak_bytes(worker.pid)]
            sql(insert, small + 1, total)
            until(lambda: sent() > small + count // 2, PATIENCE_SECONDS)
            with _before_checkpoint(job) as done:
                peaks.append(peak_bytes(worker.pid))
                os.kill(worker.pid, signal.SIGKILL)
                until(lambda: not worker.alive())
        ahead = sent() - small - done
        if not 0 < done < count or ahead <= 0:
            raise LanewayError(f"The kill missed: the checkpoint has {done} rows, and Kafka {ahead} more.")
        with working(laneway, job) as worker:
            started, [(signalled,)] = time.perf_counter(), sql("SELECT laneway.signal()")
            until(lambda: sent() > small + done + ahead, PATIENCE_SECONDS)
            pause = time.perf_counter() - started
            answer = "SELECT count(version) FROM laneway.signals WHERE id = %s"
            worker.wait(lambda: time.sleep(0.5) or (not sql(answer, signalled)[0][0] and sent()))
            peaks.append(peak_bytes(worker.pid))
        repeats = count_repeats(_versions(job.site, topic), total)
    yield Figure(f"peak MB with {small:,} rows in a transaction", peaks[0] / 1e6, most=MAX_MEGABYTES)
    yield Figure("with ten times as many, until the kill", peaks[1] / 1e6, most=MAX_MEGABYTES)
    yield Figure("after it", peaks[2] / 1e6, most=MAX_MEGABYTES)
    yield Figure("ratio", max(peaks) / peaks[0], most=MAX_RATIO)
    yield Figure("rows in the checkpoint at the kill", done)
    yield Figure("seconds until the next relay sent", pause)
    yield Figure("rows that were sent again, under the same version", repeats, least=ahead, most=ahead)


@contextmanager
def _before_checkpoint(job):
    """Holds the relay at its next checkpoint, which is lost. Gives the rows that the last one has."""
    sql = partial(query, job.site.database)
    with psycopg.connect(job.site.database) as holder:
        [(done,)] = holder.execute("SELECT done FROM laneway.stream FOR UPDATE")
        [(pid,)] = until(lambda: sql(BLOCKED, holder.info.backend_pid))
        yield done
        sql("SELECT pg_terminate_backend(%s, 60000)", pid)


def _versions(site, topic):
    return ((id, int(dict(message.headers())["ce_sequence"])) for id, message in records(site, topic))


def count_repeats(events, rows):
    """Of ids and versions. Every row from 1 on must be there, and under one version only."""
    versions, repeats = array("q", bytes(8 * rows)), 0
    for id, version in events:
        if first := versions[id - 1]:
            repeats += 1
            if version != first:
                raise LanewayError(f"Row {id} was sent as version {first}, and again as {version}.")
        versions[id - 1] = version
    if missing := versions.count(0):
        raise LanewayError(f"{missing} rows are not in the topic.")
    return repeats
