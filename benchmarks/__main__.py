"""Runs Laneway and its peers on the same data, servers and cores."""

import argparse
import os
import platform
import shlex
import sys
from contextlib import nullcontext
from datetime import UTC, datetime
from importlib import import_module
from itertools import product
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType

import msgspec
import psutil
from rich.console import Console

from laneway.ops.stack import Stack
from laneway.ops.stack.signals import unwinding
from laneway.schemas.errors import LanewayError

from . import contenders, paths
from .report import Case, shortfalls, summarise, table
from .trial import BUILD, Result, fresh_site
from .workload import KEYS, MIN_BYTES, Workload

FORMAT = 1


def _modules(package: ModuleType) -> dict[str, ModuleType]:
    return {
        name: import_module(f"{package.__name__}.{name}") for _, name, _ in iter_modules(package.__path__)
    }


PATHS, CONTENDERS = _modules(paths), _modules(contenders)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--events", type=int, default=300_000, help="a multiple of 1000; default: %(default)s")
    add("--bytes", type=int, default=250, help="of each payload; default: %(default)s")
    add("--repeats", type=int, default=3, help="default: %(default)s")
    lists = {"path": PATHS, "keys": KEYS, "contender": CONTENDERS}
    for name, choices in lists.items():
        add(f"--{name}", action="append", choices=list(choices), help="repeatable; default: all")
    add("--stack", metavar="DIR", help="use this stack, and leave it running")
    add("--wrap", metavar="COMMAND", default="", help="put this before each worker's command, to profile it")
    add("--output", metavar="FILE", type=Path, default=BUILD / "results.json", help="default: %(default)s")
    options = parser.parse_args()
    if options.events < 1000 or options.events % 1000:
        parser.error("--events must be a positive multiple of 1000")
    if not MIN_BYTES <= options.bytes <= 500_000:
        parser.error(f"--bytes must be from {MIN_BYTES} to 500000")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    for name, choices in lists.items():
        setattr(options, name, list(dict.fromkeys(getattr(options, name) or choices)))
    return options


def run(options: argparse.Namespace, stack: Stack) -> dict[Case, list[Result]]:
    stack.up({service for path in options.path for service in PATHS[path].SERVICES})
    workloads = {keys: Workload(options.events, keys, options.bytes) for keys in options.keys}
    results: dict[Case, list[Result]] = {}
    for repeat, path, keys in product(range(options.repeats), options.path, options.keys):
        names = [name for name in options.contender if path in CONTENDERS[name].PATHS]
        for place in range(len(names)):
            name = names[(place + repeat) % len(names)]  # Each goes first in turn.
            print(f"{repeat + 1}/{options.repeats} {path}, {keys} keys, {name}: ", end="", flush=True)
            with fresh_site(stack.env(), shlex.split(options.wrap)) as site:
                result = PATHS[path].measure(site, CONTENDERS[name], workloads[keys])
            print(f"{result.events / result.seconds:,.0f} events/s, output correct", flush=True)
            results.setdefault((path, keys, name), []).append(result)
    return results


def main() -> int:
    options = parse()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    versions = {name: CONTENDERS[name].install() for name in options.contender}
    machine = {
        "cores": len(os.sched_getaffinity(0)),
        "memory_bytes": psutil.virtual_memory().total,
        "load_before": os.getloadavg()[0],
        "platform": platform.platform(),
        "python": platform.python_version(),
    }
    with unwinding(), nullcontext(Stack(options.stack)) if options.stack else Stack.temporary() as stack:
        summaries = summarise(run(options, stack))
    problems = shortfalls(summaries)
    document = {
        "format": FORMAT,
        "time": datetime.now(UTC),
        "machine": machine,
        "versions": versions,
        "events": options.events,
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
