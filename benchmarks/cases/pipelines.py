"""The whole way from a table's changes to a target, beside Debezium with a consumer."""

import copy
import math
import os
import signal
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

import msgspec
import psycopg
import redis
from confluent_kafka import TopicPartition

from benchmarks.cases.copies import require_in_postgres, require_in_redis
from benchmarks.cases.relaying import NOT_STREAMING, SHAPES, load_samples, relaying
from benchmarks.cases.turns import ours, ratio, theirs
from benchmarks.contenders import debezium, jdbc, laneway, quix
from benchmarks.paths.postgres import TABLE, Order
from benchmarks.paths.redis import pages
from benchmarks.trial import Result
from benchmarks.worker import STALL_SECONDS, TARGET, cpu_seconds, peak_bytes, working
from benchmarks.workload import BYTES, MAX_WARM_UP, PARTITIONS, Workload
from laneway.ops.stack.process import failure
from laneway.runtime import kafka
from tests.support.deployment import query

CHANGES, WARM_UPS = 60_000, 2


class IntoRedis:
    NAME, PEER, CONSUMER, LEAST = "Redis", "Debezium with Quix", quix, 2.0

    def __init__(self, servers):
        self._url = servers.redis

    def target(self, site):
        return {"sink": "redis", "url": self._url, "key": site.name + ":order:{id}"}

    @contextmanager
    def checked(self, site, reader):
        """Quix names a key after the record's, which Debezium spells as JSON."""
        prefix, suffix = ("order:", "") if reader is laneway else ('{"id":', "}")
        with redis.Redis.from_url(self._url) as client:
            try:
                yield
                decode = msgspec.json.Decoder(Order).decode
                require_in_redis(site.database, client, f"{site.name}:{prefix}", suffix, decode)
            finally:
                for keys in pages(client, f"*{site.name}:*"):
                    client.delete(*keys)

    def close(self):
        pass


class IntoPostgres:
    NAME, PEER, CONSUMER, LEAST = "Postgres", "Debezium with its JDBC sink", jdbc, 1.5

    def __init__(self, servers):
        self._cleanup = ExitStack()
        self._dsn = self._cleanup.enter_context(servers.database())

    def target(self, site):
        query(self._dsn, TABLE)
        return {"sink": "postgres", "dsn": self._dsn, "table": "orders"}

    @contextmanager
    def checked(self, site, reader):
        yield
        require_in_postgres(site.database, self._dsn, "orders")

    def close(self):
        self._cleanup.close()


def whole_way(servers, scale, repeats=3, sinks=(IntoRedis, IntoPostgres)):
    """One pipeline runs at a time, as a slot's reader pays for every database's writes."""
    half = max(round(CHANGES * scale / 200), 1) * 100
    orders = Workload(half, "distinct", BYTES).final
    samples = [orders[n + 1] for n in range(half)]
    for sink in sinks:
        found = _backlogs(servers, sink, laneway, laneway, samples, repeats)
        peer = _backlogs(servers, sink, debezium, sink.CONSUMER, samples, repeats)
        yield from ours(f"into {sink.NAME}, Laneway", found, "change")
        yield from theirs(sink.PEER, peer, "change")
        yield ratio(f"Laneway to {sink.PEER}", found, peer, sink.LEAST)


def whole_way_redis(servers, scale, repeats=3):
    return whole_way(servers, scale, repeats, [IntoRedis])


def whole_way_postgres(servers, scale, repeats=3):
    return whole_way(servers, scale, repeats, [IntoPostgres])


def _backlogs(servers, kind, reader, consumer, samples, repeats):
    """Each is written while the reader is frozen. The first ones only warm up, as a JVM needs that."""
    half, results = len(samples), []
    inserts, updates = SHAPES.values()
    consumer.install()
    with (
        closing(kind(servers)) as sink,
        relaying(servers, reader, TABLE, target=sink.target) as (job, topic, sent),
        sink.checked(job.site, reader),
        working(reader, job) as first,
        working(consumer, _consuming(job, topic, 2 * half)) as second,
        closing(kafka.consumer(job.config, job.config.group(TARGET))) as watcher,  # It never joins.
        psycopg.connect(job.site.database, autocommit=True) as connection,
    ):
        partitions, pids = [TopicPartition(topic, n) for n in range(PARTITIONS)], (first.pid, second.pid)

        def left(total):
            if not first.alive():
                raise failure("The reader ended.", first.log)
            done = sum(max(it.offset, 0) for it in watcher.committed(partitions, STALL_SECONDS))
            return total - done if done < total else sent() - done

        load_samples(connection, samples)
        first.wait(lambda: connection.execute(NOT_STREAMING).fetchone()[0])
        for repeat in range(WARM_UPS + repeats):
            os.kill(first.pid, signal.SIGSTOP)
            connection.execute(inserts.format(first=repeat * half))
            connection.execute(updates.format(first=max(repeat - 1, 0) * half, count=half))
            connection.execute("CHECKPOINT")
            cpu, started = sum(map(cpu_seconds, pids)), time.perf_counter()
            os.kill(first.pid, signal.SIGCONT)
            second.wait(partial(left, (repeat + 1) * 2 * half))
            seconds, cpu = time.perf_counter() - started, sum(map(cpu_seconds, pids)) - cpu
            results.append(Result(2 * half, seconds, cpu, max(map(peak_bytes, pids))))
    return results[WARM_UPS:]


def _consuming(job, topic, count):
    """The same job for the second process."""
    other = copy.copy(job)
    other.role, other.site = "lanes", replace(job.site, directory=job.site.directory / "consumer")
    other.settings = job.settings | {"topic": topic, "lump": math.gcd(count, MAX_WARM_UP)}
    other.site.directory.mkdir()
    return other
