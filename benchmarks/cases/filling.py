"""The first fill of a target beside the plainest way to copy the table, and then its verification."""

import json
import subprocess
from collections import defaultdict
from functools import partial

import psycopg

from benchmarks.cases import job, load
from benchmarks.cases.copies import require_in_postgres, require_in_redis
from benchmarks.cases.shop import deployment, require_streamed
from benchmarks.cases.turns import in_turn, ours, ratio, theirs, timed
from benchmarks.loops.redis import writer
from benchmarks.paths.redis import pages
from laneway.ops.stack.postgres import Postgres
from laneway.runtime.errors import LanewayError
from tests.support.deployment import ORDERS

ROWS, CHUNK = 100_000, 2000
RELAYS = {"wal": "the WAL relay", "builtin": "the built-in relay"}
SELECT = f"SELECT id, to_json(o)::text::bytea FROM orders o WHERE id > %s ORDER BY id LIMIT {CHUNK}"


class IntoRedis:
    NAME, PEER, LEAST = "Redis", "the plain loop", 0.8

    def __init__(self, servers, shop, name):
        self._shop, self._prefix = shop, f"{shop.name}:{name}:order:"
        self.target = {"sink": "redis", "url": servers.redis, "key": self._prefix + "{id}"}

    def copy(self):
        write, last = writer(self.target), 0
        with psycopg.connect(self._shop.source, autocommit=True) as connection:
            while rows := connection.execute(SELECT, [last], binary=True).fetchall():
                write({b"order:%d" % id: (b"1", row) for id, row in rows})
                last = rows[-1][0]

    def check_and_empty(self):
        require_in_redis(self._shop.source, self._shop.redis, self._prefix)
        for keys in pages(self._shop.redis, f"*{self._shop.name}:*"):
            self._shop.redis.delete(*keys)


class IntoPostgres:
    NAME, PEER, LEAST = "Postgres", "COPY", 0.5

    def __init__(self, servers, shop, name):
        self._shop, self._table = shop, name
        self._psql = [Postgres().install() / "bin" / "psql", "--no-psqlrc", "--quiet", "--command"]
        self.target = {"sink": "postgres", "dsn": shop.reporting, "table": name}
        shop.report(ORDERS.replace("orders", name))

    def copy(self):
        read = [*self._psql, "COPY orders TO STDOUT (FORMAT binary)", self._shop.source]
        write = [*self._psql, f"COPY {self._table} FROM STDIN (FORMAT binary)", self._shop.reporting]
        with subprocess.Popen(read, stdout=subprocess.PIPE) as reader:
            subprocess.run(write, stdin=reader.stdout, check=True)

    def check_and_empty(self):
        require_in_postgres(self._shop.source, self._shop.reporting, self._table)
        self._shop.report(f"TRUNCATE {self._table}")


def fill(servers, scale, repeats=3, sinks=(IntoRedis, IntoPostgres)):
    """The rows are older than `init`. Only the relay runs, as a target's worker would begin a repair."""
    for kind, relay in RELAYS.items():
        found = _trials(servers, kind, sinks, max(int(ROWS * scale), 100), repeats)
        for sink in sinks:
            filled, verified, plain = (found[sink, it] for it in ("backfill", "verify", "peer"))
            yield from ours(f"backfill into {sink.NAME} under {relay}", filled, "row")
            yield from theirs(sink.PEER, plain, "row")
            yield ratio(f"backfill to {sink.PEER}", filled, plain, sink.LEAST)
            yield from ours("verify", verified, "row")
            yield ratio("verify to backfill", verified, filled, 1.0)


def fill_redis(servers, scale, repeats=3):
    return fill(servers, scale, repeats, [IntoRedis])


def fill_postgres(servers, scale, repeats=3):
    return fill(servers, scale, repeats, [IntoPostgres])


def _trials(servers, kind, sinks, rows, repeats):
    """Each trial has a destination of its own."""
    turns, found = [], defaultdict(list)

    def prepare(shop):
        shop.document["relay"]["kind"] = kind
        del shop.document["types"]["order"]["link_key"]
        load.fill(shop, rows=rows)
        for repeat in range(repeats):
            for sink in sinks:
                for who in in_turn(("laneway", "peer"), repeat):
                    name = f"{who}_{sink.NAME.lower()}{repeat}"
                    turns.append((who, name, copy := sink(servers, shop, name)))
                    if who == "laneway":
                        shop.document["targets"][name] = copy.target | {"types": ["order"]}

    with deployment(servers, prepare) as shop:
        if kind == "wal":
            require_streamed(shop.source)
        run = partial(job.run, shop, shop.start("relay").process.pid, rows=rows)
        shop.relayed()
        for who, name, copy in turns:
            shop.sql("CHECKPOINT")
            if who == "peer":
                found[type(copy), who].append(timed(rows, copy.copy))
            else:
                found[type(copy), "backfill"].append(run("backfill", name)[0])
                result, printed = run("verify", name)
                if (counts := json.loads(printed)["counts"]).get("equal") != rows:
                    raise LanewayError(f"Of {rows} rows, `laneway verify` found {counts}.")
                found[type(copy), "verify"].append(result)
            copy.check_and_empty()
    return found
