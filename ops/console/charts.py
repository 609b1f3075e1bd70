"""The overview's small charts, as the points of an SVG polyline."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ..sampler import Point

WIDTH, HEIGHT = 300, 48
#: The time across a chart grows with its history, within these bounds.
MIN_SECONDS, MAX_SECONDS = 30, 600


class Chart(NamedTuple):
    points: str
    """Empty without data."""
    area: str
    now: float | None
    peak: float
    seconds: float


def lag_chart(history: Sequence[Point]) -> Chart:
    return _chart([(each.at, each.lag) for each in history if each.lag is not None])


def rate_chart(history: Sequence[Point]) -> Chart:
    known = [(each.at, each.position) for each in history if each.position is not None]
    # A rewind moves the position back.
    return _chart([(t1, max(p1 - p0, 0) / (t1 - t0)) for (t0, p0), (t1, p1) in pairwise(known) if t1 > t0])


def _chart(samples: Sequence[tuple[float, float]]) -> Chart:
    if not samples:
        return Chart("", "", None, 0, MIN_SECONDS)
    end, now = samples[-1]
    samples = [(at, value) for at, value in samples if end - at <= MAX_SECONDS]
    span, peak = max(end - samples[0][0], MIN_SECONDS), max(value for _, value in samples)
    places = [
        (WIDTH * (1 - (end - at) / span), HEIGHT - 2 - (HEIGHT - 4) * v / (peak or 1)) for at, v in samples
    ]
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
    return Chart(points, f"{places[0][0]:.1f},{HEIGHT} {points} {WIDTH},{HEIGHT}", now, peak, span)
