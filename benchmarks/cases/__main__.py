"""Measures Laneway in each of these cases, and exits 1 if a figure misses its target."""

import argparse
import sys
from contextlib import nullcontext
from inspect import signature

from benchmarks.cases import (
    application,
    fanning,
    filling,
    joining,
    live,
    memory,
    pipelines,
    rates,
    statements,
    stream,
)
from laneway.ops.stack import Stack
from tests.support.servers import Servers

USUAL = [live.latency, live.restart, live.idle, application.capture, rates.requeue]
USUAL += [rates.hot_lane, rates.targets, rates.workers]
LONG = [memory.backlog, memory.parked, rates.isolation, live.open_transaction, live.steady]
WAL = [application.wal_capture, stream.wal_backlog, live.wal_latency, stream.wal_transaction]
COMPARED = [filling.fill, fanning.fan_out, statements.statements, pipelines.whole_way, joining.documents]
HALVES = [filling.fill_redis, filling.fill_postgres, pipelines.whole_way_redis, pipelines.whole_way_postgres]
CASES = {case.__name__: case for case in USUAL + LONG + WAL + COMPARED + HALVES}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.cases", description=__doc__)
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help=f"default: the short ones; {', '.join(CASES)}"
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies the events and the seconds")
    parser.add_argument("--repeats", type=int, default=3, help="the trials of a case that compares rates")
    parser.add_argument("--stack", metavar="DIR", help="use this stack, and leave it running")
    options, missed = parser.parse_args(), 0
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no case {unknown.pop()}; choose from {', '.join(CASES)}")
    if options.repeats < 1 or options.scale <= 0:
        parser.error("--repeats and --scale must be above 0")
    with nullcontext(Stack(options.stack)) if options.stack else Stack.temporary() as stack:
        for case in [CASES[name] for name in options.cases] or USUAL:
            repeats = {"repeats": options.repeats} if "repeats" in signature(case).parameters else {}
            for name, value, least, most in case(Servers(stack), options.scale, **repeats):
                miss = f"  UNDER {least}" if value < least else f"  OVER {most}" if value > most else ""
                missed += bool(miss)
                print(f"{case.__name__}: {name}: {value:,.{0 if value >= 100 else 2}f}{miss}", flush=True)
    return f"{missed} figure(s) missed their targets" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
