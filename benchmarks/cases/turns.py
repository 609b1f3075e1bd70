"""Contenders that take turns at the same work, and the figures of their trials."""

import math
import time
from statistics import median

from benchmarks.cases import Figure
from benchmarks.report import MAX_MEGABYTES
from benchmarks.trial import Result


def in_turn(contenders, repeat):
    """Each repeat begins with another one."""
    contenders = list(contenders)
    first = repeat % len(contenders)
    return contenders[first:] + contenders[:first]


def timed(events, work):
    """For work that has no process of its own to watch."""
    started = time.perf_counter()
    work()
    return Result(events, time.perf_counter() - started, 0, 0)


def rate(trials):
    return median(it.events / it.seconds for it in trials)


def ours(name, trials, unit="event"):
    yield from theirs(name, trials, unit, MAX_MEGABYTES)


def theirs(name, trials, unit="event", megabytes=math.inf):
    yield Figure(f"{unit}s/s, {name}", rate(trials))
    if len(trials) > 1:
        yield Figure("  in its slowest trial", min(it.events / it.seconds for it in trials))
        yield Figure("  in its fastest", max(it.events / it.seconds for it in trials))
    if peak := max(it.peak_bytes for it in trials):
        yield Figure(f"  its CPU µs/{unit}", median(it.cpu_seconds / it.events for it in trials) * 1e6)
        yield Figure("  its peak MB", peak / 1e6, most=megabytes)


def ratio(name, trials, others, least):
    return Figure(f"ratio, {name} (target {least})", rate(trials) / rate(others), least=least)
