"""Sums up the trials, and judges Laneway by them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from rich import box
from rich.table import Table

from .trial import Result

MAX_MEGABYTES = 250
MIN_SHARE_OF_BARE = 0.8
#: The path, the kind of keys, and the contender.
Case = tuple[str, str, str]


@dataclass(frozen=True)
class Summary:
    path: str
    keys: str
    contender: str
    events_per_second: float
    slowest: float
    fastest: float
    times_quix: float | None
    share_of_bare: float | None
    cpu_microseconds: float
    peak_megabytes: float
    trials: Sequence[Result]


def summarise(results: Mapping[Case, Sequence[Result]]) -> list[Summary]:
    rates = {case: [each.events / each.seconds for each in trials] for case, trials in results.items()}

    def ratio(case: Case, peer: str) -> float | None:
        theirs = rates.get((*case[:2], peer))
        return median(rates[case]) / median(theirs) if theirs else None

    return [
        Summary(
            *case,
            events_per_second=median(rates[case]),
            slowest=min(rates[case]),
            fastest=max(rates[case]),
            times_quix=ratio(case, "quix"),
            share_of_bare=ratio(case, "bare"),
            cpu_microseconds=median(each.cpu_seconds / each.events for each in trials) * 1e6,
            peak_megabytes=max(each.peak_bytes for each in trials) / 1e6,
            trials=trials,
        )
        for case, trials in results.items()
    ]


def shortfalls(
    summaries: Sequence[Summary],
    megabytes: Mapping[str, float] | None = None,
    rates: Mapping[str, float] | None = None,
) -> list[str]:
    """`megabytes` and `rates` have the limits of the paths that set their own."""
    found = []
    for each in summaries:
        if each.contender == "laneway":
            where = f"to {each.path} with {each.keys} keys, Laneway"
            if each.times_quix is not None and each.times_quix < 1:
                found.append(f"{where} has {each.times_quix:.3f} times the rate of Quix Streams")
            if each.share_of_bare is not None and each.share_of_bare < MIN_SHARE_OF_BARE:
                found.append(f"{where} has {each.share_of_bare:.1%} of the rate of the bare loop")
            if each.events_per_second < (least := (rates or {}).get(each.path, 0)):
                found.append(f"{where} has {int(each.events_per_second):,} events/s, under {least:,}")
            if each.peak_megabytes > (limit := (megabytes or {}).get(each.path, MAX_MEGABYTES)):
                found.append(f"{where} takes {each.peak_megabytes:.0f} MB, over the limit of {limit}")
    return found


def table(summaries: Sequence[Summary]) -> Table:
    """In Markdown, so that it can go into the docs as it is."""
    grid = Table("Kafka to", "Keys", "Contender", box=box.MARKDOWN)
    for heading in ("Events/s", "Range", "Times Quix", "Of bare", "CPU µs/event", "Peak MB"):
        grid.add_column(heading, justify="right")
    for each in summaries:
        grid.add_row(
            *(each.path, each.keys, each.contender),
            f"{each.events_per_second:,.0f}",
            f"{each.slowest:,.0f} to {each.fastest:,.0f}",
            "" if each.times_quix is None else f"{each.times_quix:.2f}",
            "" if each.share_of_bare is None else f"{each.share_of_bare:.0%}",
            f"{each.cpu_microseconds:.1f}",
            f"{each.peak_megabytes:.0f}",
        )
    return grid
