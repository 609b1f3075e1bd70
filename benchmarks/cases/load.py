"""The application, played by pgbench, and how soon Redis shows what it wrote."""

import os
import re
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from statistics import quantiles
from urllib.parse import urlsplit

from benchmarks.cases import Figure
from benchmarks.cases.shop import KEYS
from laneway.ops.stack.postgres import Postgres
from laneway.runtime.errors import LanewayError
from tests.support.untracked import untracked
from tests.support.waiting import until

RATE = 1000
UPDATE = f"\\set id random(1, {KEYS})\nUPDATE {{}} SET total = total + 1 WHERE id = :id;\n"
INSERT = """
    INSERT INTO orders
    VALUES (nextval('ids'), lastval() % 50000, repeat('new ', 45), extract(epoch FROM clock_timestamp()));
"""


def fill(shop, table="orders", rows=KEYS):
    """With rows of about 250 bytes, which fire no trigger."""
    values = f"SELECT n, n % 50000, repeat(md5(n::text), 5), n / 100.0 FROM generate_series(1, {rows}) n"
    shop.sql(untracked(f"INSERT INTO {table} {values}"))
    shop.sql(f"VACUUM ANALYZE {table}")


@contextmanager
def pgbench(shop, script, seconds, *options):
    """Runs beside the block, which then waits for it. Gives a list that receives its rate."""
    file, rate = shop.directory / "script.sql", []
    file.write_text(script)
    command = [
        Postgres().install() / "bin" / "pgbench",
        "--no-vacuum",
        "--protocol=prepared",
        f"--file={file}",
    ]
    command += [f"--time={max(round(seconds), 1)}", *options, shop.source]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"LC_ALL": "C"}
    ) as child:
        try:
            yield rate
            printed = child.communicate()[0]
        finally:
            child.kill()
    if child.returncode:
        raise LanewayError("pgbench failed.")
    rate.append(float(re.search(r"tps = ([\d.]+)", printed)[1]))


def paced(shop, script, seconds):
    """Open-loop: arrivals are random, and wait for nothing that Laneway does after the commit."""
    return pgbench(shop, script, seconds, f"--rate={RATE}", "--client=8")


@contextmanager
def watched(shop, seconds):
    """Inserts rows beside the block. Gives a list that receives the milliseconds until each was in Redis."""
    shop.sql(f"CREATE SEQUENCE IF NOT EXISTS ids START {KEYS + 1}")
    [(first,)], url = shop.sql("SELECT nextval('ids')"), urlsplit(shop.document["targets"]["cache"]["url"])
    arrivals, delays = [], []
    shop.redis.config_set("notify-keyspace-events", "K$")
    # A plain socket, parsed afterwards, so that watching takes little from the cores.
    with socket.create_connection((url.hostname, url.port)) as server:

        def listen():
            while data := server.recv(2**20):
                arrivals.append((time.time(), data))

        server.sendall(f"PSUBSCRIBE __keyspace@0__:{shop.name}:cache:*\r\n".encode())
        threading.Thread(target=listen, daemon=True).start()
        try:
            with paced(shop, INSERT, seconds):
                yield delays
            began = dict(shop.sql("SELECT id, total::float8 FROM orders WHERE id > %s", first))
            seen = until(lambda: (found := _first_sightings(arrivals)).keys() >= began.keys() and found)
        finally:
            server.shutdown(socket.SHUT_RDWR)
            shop.redis.config_set("notify-keyspace-events", "")
    delays += [(seen[id] - moment) * 1000 for id, moment in began.items()]


def _first_sightings(arrivals):
    found, rest = {}, b""
    for moment, data in list(arrivals):
        *lines, rest = (rest + data).split(b"\r\n")
        for line in lines:
            if b":order:" in line:
                found.setdefault(int(line.rpartition(b":")[2]), moment)
    return found


def percentiles(delays, when="", p50=float("inf"), p99=float("inf")):
    cuts = quantiles(delays, n=100)
    yield Figure(f"p50 ms{when}", cuts[49], most=p50)
    yield Figure(f"p99 ms{when}", cuts[98], most=p99)
