"""Sums up the trials, and judges Laneway by them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from rich import box
from rich.table import Table

from benchmarks.trial import Result
from benchmarks.workload import BYTES

MAX_MEGABYTES = 150
TARGETS = {"bare": 0.8}


class Case(NamedTuple):
    path: str
    keys: str
    bytes: int


@dataclass(frozen=True)
class Summary:
    case: Case
    contender: str
    events_per_second: float
    slowest: float
    fastest: float
    laneway_ratio: float | None
    """Laneway's median rate over this contender's."""
    cpu_microseconds: float
    peak_megabytes: float
    trials: Sequence[Result]


def summarise(results: Mapping[Case, Mapping[str, Sequence[Result]]]) -> list[Summary]:
    found = []
    for case, entered in results.items():
        rates = {name: [each.events / each.seconds for each in trials] for name, trials in entered.items()}
        ours = median(rates["laneway"]) if "laneway" in rates else None
        for name, trials in sorted(entered.items(), key=lambda item: (item[0] != "laneway", item[0])):
            rate = median(rates[name])
            cpu = median(each.cpu_seconds / each.events for each in trials) * 1e6
            peak = max(each.peak_bytes for each in trials) / 1e6
            ratio = ours / rate if ours and name != "laneway" else None
            found.append(
                Summary(case, name, rate, min(rates[name]), max(rates[name]), ratio, cpu, peak, trials)
            )
    return found


def shortfalls(summaries: Sequence[Summary], paths: Mapping[str, object]) -> list[str]:
    return [
        f"{each.case.path}, {each.case.keys} keys, {each.case.bytes} bytes: Laneway {problem}"
        for each in summaries
        for problem in _judge(each, paths[each.case.path])
    ]


def _judge(each: Summary, path: object) -> Iterator[str]:
    least = getattr(path, "TARGETS", TARGETS).get(each.contender, 0)
    if each.laneway_ratio is not None and each.laneway_ratio < least:
        yield f"has {each.laneway_ratio:.3f} times the rate of {each.contender}, under {least}"
    if each.contender != "laneway":
        return
    if each.events_per_second < (least := getattr(path, "MIN_RATE", 0)):
        yield f"has {int(each.events_per_second):,} events/s, under {least:,}"
    if each.peak_megabytes > (limit := getattr(path, "MAX_MEGABYTES", MAX_MEGABYTES)):
        yield f"takes {each.peak_megabytes:.0f} MB, over {limit}"
    limit = getattr(path, "MAX_CPU_MICROSECONDS", None)
    if limit and each.case.bytes <= BYTES and each.cpu_microseconds > limit:
        yield f"takes {each.cpu_microseconds:.1f} µs of CPU for an event, over {limit}"


def table(summaries: Sequence[Summary]) -> Table:
    """In Markdown, so that it can go into the docs as it is."""
    grid = Table("Path", "Keys", "Bytes", "Contender", box=box.MARKDOWN)
    for heading in ("Events/s", "Range", "Laneway's ratio", "CPU µs/event", "Peak MB"):
        grid.add_column(heading, justify="right")
    for each in summaries:
        grid.add_row(
            *map(str, each.case),
            each.contender,
            f"{each.events_per_second:,.0f}",
            f"{each.slowest:,.0f} to {each.fastest:,.0f}",
            "" if each.laneway_ratio is None else f"{each.laneway_ratio:.2f}",
            f"{each.cpu_microseconds:.1f}",
            f"{each.peak_megabytes:.0f}",
        )
    return grid
