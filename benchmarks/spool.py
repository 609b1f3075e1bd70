"""Measures the edge spool: group commit against a commit per row, and drain and purge at two sizes."""

import argparse
import asyncio
import secrets
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from statistics import median

import msgspec

from benchmarks.trial import BUILD
from laneway.ops.stack import Stack
from laneway.ops.stack.signals import unwinding
from laneway.ops.topics import create_topics
from laneway.outbox import Spool
from laneway.outbox.spool.drafts import Drafter
from laneway.outbox.spool.file import File, path_of
from laneway.outbox.spool.forwarder import Forwarder
from laneway.outbox.spool.writer import store
from laneway.runtime import kafka
from laneway.runtime.errors import LanewayError
from laneway.schemas.config import Config

WRITERS = 64
MIN_SPEED_UP = 10
MAX_GROWTH = 1.5
_TEXT = secrets.token_hex(100_000)


def sale(n: int) -> dict[str, object]:
    """About 250 bytes."""
    return {"id": n, "total": n % 997, "note": _TEXT[(start := n * 211 % 199_000) : start + 215]}


@contextmanager
def node(directory: Path, brokers: str = "") -> Iterator[Config]:
    with tempfile.TemporaryDirectory(dir=directory) as own:
        document = {
            "name": f"bench{secrets.token_hex(4)}",
            "relay": {"kind": "builtin"},
            "types": {"sale": {"key": ["id"]}},
            "spool": {"path": f"{own}/bench.spool"},
        }
        yield Config(document | ({"kafka": {"bootstrap.servers": brokers}} if brokers else {}))


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock, and of this process's CPU."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def commit_per_row(config: Config, rows: int) -> tuple[float, float]:
    """The same rows, file and syncing, from one thread, since more would only contend."""
    draft = Drafter(config, "bench").draft
    with closing(File(path_of(config), config.name, create=True)) as file:
        return timed(lambda: [store(file, [draft("sale", sale(n))]) for n in range(rows)])


def threads(config: Config, rows: int) -> tuple[float, float]:
    """Each writer waits for its acknowledgement before it writes again."""
    start = threading.Barrier(WRITERS + 1)

    def write(first: int) -> None:
        start.wait()
        for n in range(first, rows, WRITERS):
            spool.publish("sale", sale(n))

    with Spool(config) as spool, ThreadPoolExecutor(WRITERS) as pool:
        writers = pool.map(write, range(WRITERS))
        return timed(lambda: (start.wait(), list(writers)))


def tasks(config: Config, rows: int) -> tuple[float, float]:
    async def write(first: int) -> None:
        for n in range(first, rows, WRITERS):
            await spool.apublish("sale", sale(n))

    async def together() -> None:
        await asyncio.gather(*map(write, range(WRITERS)))

    with Spool(config) as spool:
        return timed(lambda: asyncio.run(together()))


def measure_writes(options: argparse.Namespace) -> dict[str, float]:
    ways = {
        "a commit per row": (commit_per_row, options.writes // 20),
        f"{WRITERS} threads": (threads, options.writes),
        f"{WRITERS} tasks": (tasks, options.writes),
    }
    rates: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(options.repeats):
        for name, (way, rows) in ways.items():
            with node(options.directory) as config:
                wall, cpu = way(config, rows)
                with Spool(config) as spool:
                    require(spool.status().owed.count, rows, "stored")
            rates[name].append(rows / wall)
            print(f"{name}: {rows / wall:,.0f} rows/s, {cpu / rows * 1e6:.0f} µs of CPU each", flush=True)
    return {name: median(each) for name, each in rates.items()}


def measure_backlog(options: argparse.Namespace, brokers: str, rows: int) -> dict[str, float]:
    """Microseconds per row."""
    with node(options.directory, brokers) as config, Spool(config) as spool:
        create_topics(config)
        admin = kafka.admin(config)
        try:
            draft, new_id = (
                Drafter(config, "bench").draft,
                lambda: str(uuid.uuid4()) if options.random_ids else None,
            )
            with closing(File(spool.path, config.name)) as file:
                for start in range(0, rows, 5000):
                    numbers = range(start, min(start + 5000, rows))
                    store(file, [draft("sale", sale(n), id=new_id()) for n in numbers])
            with closing(Forwarder(config)) as forwarder:
                forwarder.step()  # Connecting costs the same at any size, and would flatter the larger.
                left = rows - forwarder.forwarded
                drain, drain_cpu = (seconds / left * 1e6 for seconds in timed(forwarder.drain))
            require(spool.status().states["forwarded"], rows, "forwarded")
            purge, purge_cpu = (seconds / rows * 1e6 for seconds in timed(lambda: spool.purge(timedelta(0))))
            require(len(list(spool.find())), 0, "left after the purge")
        finally:
            topics = [config.events_topic, config.dlq_topic, config.admin_topic, config.results_topic]
            for answer in admin.delete_topics(topics).values():
                answer.result()
    print(
        f"{rows:,} rows: drain {drain:.1f} µs each ({drain_cpu:.1f} of CPU), "
        f"purge {purge:.1f} ({purge_cpu:.1f} of CPU)",
        flush=True,
    )
    return {"drain": drain, "purge": purge}


def require(found: int, expected: int, what: str) -> None:
    if found != expected:
        raise LanewayError(f"{found} rows were {what}, not {expected}")


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.spool", description=__doc__)
    add = parser.add_argument
    add("--writes", type=int, default=32_000, help="in each trial; default: %(default)s")
    add("--repeats", type=int, default=3, help="of each trial of writes; default: %(default)s")
    add(
        "--rows",
        type=int,
        default=1_000_000,
        help="in the larger backlog, or 0 for none; default: %(default)s",
    )
    add("--random-ids", action="store_true", help="give the backlog's rows random ids, not the spool's own")
    add("--directory", type=Path, default=BUILD, help="on the disk to measure; default: %(default)s")
    add("--stack", metavar="DIR", help="use this stack, and leave it running")
    options = parser.parse_args()
    if options.writes < WRITERS or options.repeats < 1 or (options.rows and options.rows < 5000):
        parser.error(f"give at least {WRITERS} writes, 1 repeat and 5000 rows")
    options.directory.mkdir(parents=True, exist_ok=True)

    rates, costs, problems = measure_writes(options), {}, []
    if options.rows:
        with unwinding(), nullcontext(Stack(options.stack)) if options.stack else Stack.temporary() as stack:
            stack.up(["kafka"])
            # The first of these only warms the broker.
            for rows in options.rows // 10, options.rows // 10, options.rows:
                costs[rows] = measure_backlog(options, stack.env()["KAFKA_BOOTSTRAP_SERVERS"], rows)
    (_, baseline), *grouped = rates.items()
    for name, rate in grouped:
        print(
            f"{name}: {rate:,.0f} rows/s, {rate / baseline:.1f} times the {baseline:,.0f} of a commit per row"
        )
        if rate < MIN_SPEED_UP * baseline:
            problems.append(f"{name} write less than {MIN_SPEED_UP} times as fast as a commit per row")
    for step, cost in costs.get(options.rows, {}).items():
        growth = cost / costs[options.rows // 10][step]
        print(f"{step}: a row takes {growth:.2f} times as long in a backlog ten times the size")
        if growth > MAX_GROWTH:
            problems.append(f"the time to {step} a row grows more than {MAX_GROWTH} times")
    results = {"format": 1, "rows_per_second": rates, "microseconds_per_row": costs, "shortfalls": problems}
    (options.directory / "spool.json").write_bytes(msgspec.json.format(msgspec.json.encode(results)))
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except LanewayError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
