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

from benchmarks import contenders, paths
from benchmarks.chart import chart
from benchmarks.report import Case, shortfalls, summarise, table
from benchmarks.trial import BUILD, Result, fresh_site
from benchmarks.workload import BYTES, EVENTS, KEYS, MIN_BYTES, Workload
from laneway.ops.stack import Stack
from laneway.ops.stack.registry import DEFAULT
from laneway.ops.stack.signals import unwinding
from laneway.runtime.errors import LanewayError

FORMAT = 3
LARGE_EVENTS = 40_000


def _modules(package: ModuleType) -> dict[str, ModuleType]:
    return {
        name: import_module(f"{package.__name__}.{name}") for _, name, _ in iter_modules(package.__path__)
    }


PATHS, CONTENDERS = _modules(paths), _modules(contenders)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--events", type=int, help="a multiple of 100; default: each path's own")
    add("--bytes", type=int, help="of each payload; default: each path's own")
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
    if options.bytes is not None and not MIN_BYTES <= options.bytes <= 500_000:
        parser.error(f"--bytes must be from {MIN_BYTES} to 500000")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    for name, choices in lists.items():
        setattr(options, name, list(dict.fromkeys(getattr(options, name) or choices)))
    return options


def run(options: argparse.Namespace, stack: Stack) -> dict[Case, dict[str, list[Result]]]:
    results: dict[Case, dict[str, list[Result]]] = {}
    workload = cache(Workload)  # Several paths use the same.
    for path in options.path:
        module = PATHS[path]
        names = [name for name in options.contender if path in CONTENDERS[name].PATHS]
        cases = dict(_cases(options, path))
        with _running(stack, module.SERVICES):
            for repeat, case, place in product(range(options.repeats), cases, range(len(names))):
                name = names[(place + repeat) % len(names)]  # Each goes first in turn.
                work = workload(cases[case], case.keys, case.bytes, getattr(module, "more_fields", None))
                print(f"{repeat + 1}/{options.repeats}", *case, f"{name}: ", end="", flush=True)
                with fresh_site(stack.env(), shlex.split(options.wrap)) as site:
                    result = module.measure(site, CONTENDERS[name], work)
                print(f"{result.events / result.seconds:,.0f} events/s, output correct", flush=True)
                results.setdefault(case, {}).setdefault(name, []).append(result)
    return results


def _cases(options: argparse.Namespace, path: str) -> Iterator[tuple[Case, int]]:
    """With the number of events in a trial."""
    module = PATHS[path]
    first, *later = [options.bytes] if options.bytes else getattr(module, "SIZES", [BYTES])
    kinds, events = options.keys or getattr(module, "KEYS", KEYS), getattr(module, "EVENTS", EVENTS)
    for keys, size in [*product(kinds, [first]), *product({"distinct"} & set(kinds), later)]:
        yield Case(path, keys, size), options.events or (events if size < 1000 else min(events, LARGE_EVENTS))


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
    problems = shortfalls(summaries, PATHS)
    document = {
        "format": FORMAT,
        "time": datetime.now(UTC),
        "machine": machine,
        "versions": versions,
        "results": summaries,
        "shortfalls": problems,
    }
    options.output.write_bytes(msgspec.json.format(msgspec.json.encode(document)))
    options.output.with_suffix(".svg").write_text(chart(summaries))
    Console(width=130).print(table(summaries))
    print(f"Every trial is in {options.output}, and the chart is beside it.")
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
