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
from confluent_kafka.admin import NewTopic

from benchmarks.cases import Figure
from benchmarks.cases.memory import MAX_RATIO
from benchmarks.cases.shop import PATIENCE_SECONDS, require_streamed
from benchmarks.contenders import debezium, laneway
from benchmarks.paths.postgres import TABLE, Order
from benchmarks.report import MAX_MEGABYTES
from benchmarks.topic import length, messages, records
from benchmarks.trial import fresh_site
from benchmarks.worker import Job, installed, peak_bytes, working
from benchmarks.workload import BYTES, PARTITIONS, Workload, require_equal
from laneway.runtime import kafka
from laneway.runtime.errors import LanewayError
from tests.support.deployment import query
from tests.support.waiting import until

CHANGES, REPEATS, HUGE = 100_000, 3, 10_000_000
SHAPES = {
    "inserts in one transaction": """
        INSERT INTO orders
        SELECT id + {first}, customer_id, status, total, placed_at, reference, email, note FROM samples
    """,
    "updates in a transaction each": """
        DO $$ BEGIN FOR n IN 1..{count} LOOP
            UPDATE orders SET total = total + 1 WHERE id = n + {first};
            COMMIT;
        END LOOP; END $$
    """,
}
NOT_STREAMING = """
    SELECT (count(*) = 0)::int FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
    WHERE database = current_database() AND state = 'streaming'
"""
BLOCKED = "SELECT pid FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid))"


def wal_backlog(servers, scale):
    """Each backlog is written while the worker is frozen, and the clock starts when it is let go."""
    count = max(int(CHANGES * scale), 100)
    samples = Workload(count, "distinct", BYTES).final
    ours, theirs = (
        _backlogs(servers, it, [samples[n + 1] for n in range(count)]) for it in (laneway, debezium)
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


def _backlogs(servers, contender, samples):
    """By shape. The first round is not timed, as a JVM compiles while it runs."""
    count, results, total = len(samples), defaultdict(list), 0
    with (
        _relaying(servers, contender, TABLE) as (job, topic, sent),
        working(contender, job) as worker,
        psycopg.connect(job.site.database, autocommit=True) as connection,
    ):
        connection.execute("CREATE TEMP TABLE samples (LIKE orders); SET synchronous_commit = off")
        fill = "INSERT INTO samples SELECT * FROM json_populate_recordset(NULL::orders, %s)"
        connection.execute(fill, [(b"[%b]" % b",".join(samples)).decode()])

        def release(total):
            os.kill(worker.pid, signal.SIGCONT)
            worker.wait(lambda: max(total - sent(), 0))

        worker.wait(lambda: connection.execute(NOT_STREAMING).fetchone()[0])
        for repeat in range(1 + REPEATS):
            for shape, statement in SHAPES.items():
                os.kill(worker.pid, signal.SIGSTOP)
                connection.execute(statement.format(first=repeat * count, count=count))
                total += count
                results[shape].append(worker.timed(count, partial(release, total)))
        _require_history(job, topic, samples)
    return {shape: each[1:] for shape, each in results.items()}


def _require_history(job, topic, samples):
    """Each row as it was inserted, and then as it was updated."""
    decode, found, expected = msgspec.json.Decoder(Order).decode, defaultdict(list), {}
    for message in messages(job.site, topic):
        order = decode(message.value())
        found[order.id].append(order)
    for order in map(decode, samples):
        for id in range(order.id, (1 + REPEATS) * len(samples) + 1, len(samples)):
            expected[id] = [msgspec.structs.replace(order, id=id, total=order.total + n) for n in (0, 1)]
    require_equal(expected, found)


@contextmanager
def _relaying(servers, contender, table, memory="1GB"):
    """Gives the job, its topic, and a function that counts what is there."""
    contender.install()
    with fresh_site(servers.env("postgres", "kafka")) as site:
        query(site.database, table)
        query(site.database, f"ALTER DATABASE {site.name} SET logical_decoding_work_mem = '{memory}'")
        job = Job(site, None, 0, "public.orders")
        admin = kafka.admin(job.config)
        topic = job.config.events_topic if contender is laneway else f"{site.name}.{job.table}"
        with _streamed(job) if contender is laneway else _topic(admin, topic):
            try:
                yield job, topic, partial(length, admin, topic)
            finally:  # A database cannot be dropped while its slot is in use.
                slots = "pg_replication_slots WHERE database = current_database() AND active"
                until(
                    lambda: not query(site.database, f"SELECT pg_terminate_backend(active_pid) FROM {slots}")
                )


@contextmanager
def _streamed(job):
    with installed(job.config):
        require_streamed(job.site.database)
        yield


@contextmanager
def _topic(admin, name):
    admin.create_topics([NewTopic(name, PARTITIONS)])[name].result()
    try:
        yield
    finally:
        admin.delete_topics([name])[name].result()


def wal_transaction(servers, scale):
    """The relay is killed halfway, with events in Kafka that its checkpoint does not have."""
    count = int(HUGE * scale)
    small = count // 10
    table, total = "CREATE TABLE orders (id bigint PRIMARY KEY, n integer)", small + count
    with _relaying(servers, laneway, table, memory="64MB") as (job, topic, sent):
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
