"""Runs Laneway and its peers on the same data, servers and cores."""

import argparse
import gc
import os
import platform
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from functools import cache
from importlib import import_module
from itertools import product
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType

import msgspec
import psutil
from rich.console import Console

from laneway.ops.stack import Stack
from laneway.ops.stack.registry import DEFAULT
from laneway.ops.stack.signals import unwinding
from laneway.schemas.errors import LanewayError

from . import contenders, paths
from .report import Case, shortfalls, summarise, table
from .trial import BUILD, Result, fresh_site
from .workload import EVENTS, KEYS, MIN_BYTES, Workload

FORMAT = 2


def _modules(package: ModuleType) -> dict[str, ModuleType]:
    return {
        name: import_module(f"{package.__name__}.{name}") for _, name, _ in iter_modules(package.__path__)
    }


PATHS, CONTENDERS = _modules(paths), _modules(contenders)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--events", type=int, help="a multiple of 100; default: each path's own")
    add("--bytes", type=int, default=250, help="of each payload; default: %(default)s")
    add("--repeats", type=int, default=3, help="default: %(default)s")
    add("--keys", action="append", choices=list(KEYS), help="repeatable; default: each path's own")
    lists = {"path": PATHS, "contender": CONTENDERS}
    for name, choices in lists.items():
        add(f"--{name}", action="append", choices=list(choices), help="repeatable; default: all")
    add("--stack", metavar="DIR", help="use this stack, and leave it running")
    add("--wrap", metavar="COMMAND", default="", help="put this before each worker's command, to profile it")
    add("--output", metavar="FILE", type=Path, default=BUILD / "results.json", help="default: %(default)s")
    options = parser.parse_args()
    if options.events is not None and (options.events < 100 or options.events % 100):
        parser.error("--events must be a positive multiple of 100")
    if not MIN_BYTES <= options.bytes <= 500_000:
        parser.error(f"--bytes must be from {MIN_BYTES} to 500000")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    for name, choices in lists.items():
        setattr(options, name, list(dict.fromkeys(getattr(options, name) or choices)))
    return options


def run(options: argparse.Namespace, stack: Stack) -> dict[Case, list[Result]]:
    results: dict[Case, list[Result]] = {}
    workload = cache(Workload)  # Several paths use the same.
    for path in options.path:
        module = PATHS[path]
        names = [name for name in options.contender if path in CONTENDERS[name].PATHS]
        events = options.events or getattr(module, "EVENTS", EVENTS)
        workloads = {
            keys: workload(events, keys, options.bytes, getattr(module, "more_fields", None))
            for keys in options.keys or getattr(module, "KEYS", KEYS)
        }
        with _running(stack, module.SERVICES):
            for repeat, keys, place in product(range(options.repeats), workloads, range(len(names))):
                name = names[(place + repeat) % len(names)]  # Each goes first in turn.
                print(f"{repeat + 1}/{options.repeats} {path}, {keys} keys, {name}: ", end="", flush=True)
                with fresh_site(stack.env(), shlex.split(options.wrap)) as site:
                    result = module.measure(site, CONTENDERS[name], workloads[keys])
                print(f"{result.events / result.seconds:,.0f} events/s, output correct", flush=True)
                results.setdefault((path, keys, name), []).append(result)
    return results


@contextmanager
def _running(stack: Stack, services: Sequence[str]) -> Iterator[None]:
    """A backend that was started for one path is stopped after it, so that it takes no CPU from the next."""
    before = stack.status()
    stack.up(services)
    try:
        yield
    finally:
        for name in services:
            if name not in DEFAULT and not before.get(name):
                stack.stop(name)


def main() -> int:
    options = parse()
    gc.set_threshold(100_000)  # The workloads are millions of objects.
    options.output.parent.mkdir(parents=True, exist_ok=True)
    entered = [name for name in options.contender if set(CONTENDERS[name].PATHS) & set(options.path)]
    versions = {name: CONTENDERS[name].install() for name in entered}
    machine = {
        "cores": len(os.sched_getaffinity(0)),
        "memory_bytes": psutil.virtual_memory().total,
        "load_before": os.getloadavg()[0],
        "platform": platform.platform(),
        "python": platform.python_version(),
    }
    with unwinding(), nullcontext(Stack(options.stack)) if options.stack else Stack.temporary() as stack:
        summaries = summarise(run(options, stack))
    limits = {name: path.MAX_MEGABYTES for name, path in PATHS.items() if hasattr(path, "MAX_MEGABYTES")}
    rates = {name: path.MIN_RATE for name, path in PATHS.items() if hasattr(path, "MIN_RATE")}
    problems = shortfalls(summaries, limits, rates)
    document = {
        "format": FORMAT,
        "time": datetime.now(UTC),
        "machine": machine,
        "versions": versions,
        "payload_bytes": options.bytes,
        "results": summaries,
        "shortfalls": problems,
    }
    options.output.write_bytes(msgspec.json.format(msgspec.json.encode(document)))
    Console(width=130).print(table(summaries))
    print(f"Every trial is in {options.output}")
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
