"""The chart of the docs: a bar for each contender's median, and a line for its range."""

from collections.abc import Sequence

from benchmarks.report import Case, Summary
from benchmarks.workload import BYTES

TITLES = {"redis": "Kafka to Redis", "postgres": "Kafka to Postgres", "outbox": "Outbox to Kafka"}
NAMES = {"quix": "Quix Streams", "jdbc": "JDBC sink", "bare": "Bare loop"}
LEFT, BAR, ROW = 120, 520, 24


def chart(summaries: Sequence[Summary]) -> str:
    shown = [each for each in summaries if each.case in [Case(path, "distinct", BYTES) for path in TITLES]]
    scale = BAR / max((each.fastest for each in shown), default=1)
    parts, y = [f'<text x="12" y="24">Events a second, with distinct keys and {BYTES} bytes</text>'], 28
    for path, title in TITLES.items():
        if bars := [each for each in shown if each.case.path == path]:
            y += ROW + 10
            parts.append(f'<text x="12" y="{y}" font-weight="bold">{title}</text>')
        for each in sorted(bars, key=lambda each: -each.events_per_second):
            y += ROW
            low, high = (round(LEFT + rate * scale) for rate in (each.slowest, each.fastest))
            colour = "#2563eb" if each.contender == "laneway" else "#b6bec9"
            parts += [
                f'<text x="12" y="{y}">{NAMES.get(each.contender, each.contender.title())}</text>',
                f'<path d="M{LEFT} {y - 5}h{each.events_per_second * scale:.0f}" stroke="{colour}" '
                'stroke-width="17"/>',
                f'<path d="M{low} {y - 5}H{high}" stroke="#111"/>',
                f'<text x="{high + 8}" y="{y}">{round(each.events_per_second, -2):,.0f}</text>',
            ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + BAR + 80}" height="{y + 18}" '
        'font-family="sans-serif" font-size="14" fill="#111">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )
