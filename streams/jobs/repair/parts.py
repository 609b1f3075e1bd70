"""Spreads a backfill of one table over processes and machines.

Each range of keys is a job of its own, which any process that runs jobs may take up. The backfill itself only
follows them. It began before they did, so it is the one that ends the doubts.
"""

import time
from collections import Counter
from typing import Any

from ...origins.rows import TableOrigin
from ...origins.tables import Key
from ..engine import Jobs, part_prefix
from ..kind import RestartRequired, Step
from .context import Repair
from .cursor import Cursor

#: A smaller range is not worth a process.
LEAST_ROWS = 1000
LOOK_SECONDS = 0.25


def count_of(repair: Repair, origin: TableOrigin) -> int:
    return min(repair.intent.parts, origin.estimate() // LEAST_ROWS)


def step(repair: Repair, origin: TableOrigin, cursor: Cursor) -> Step[Cursor]:
    reading = repair.reading
    if not cursor.ranges:
        cuts = origin.table.cuts(reading.source, count_of(repair, origin))
        firsts: list[Key | None] = [None, *(first for _, first in cuts)]
        lasts: list[Key | None] = [*(last for last, _ in cuts), None]
        return Step(cursor.moved(ranges=tuple(zip(firsts, lasts, strict=True)), taken=0))
    with Jobs(repair.config) as jobs:
        parts = []
        for n, (first, last) in enumerate(cursor.ranges):
            intent: dict[str, Any] = {"kind": "backfill", "target": repair.target, "type": origin.types[0]}
            intent |= {name: key for name, key in (("first", first), ("last", last)) if key}
            id = f"{part_prefix(reading.uid)}{cursor.table}.{n}"
            parts.append(jobs.start(id, intent | {"part": True}, actor=f"the job {reading.id}"[:100]))
        jobs.pass_on(reading.id)
        for part in parts:
            if part.state not in ("active", "completed"):
                raise RestartRequired(f"its part {part.id} has ended early: {part.reason or part.state}")
        taken = sum(part.progress.keys for part in parts)
        if active := [part for part in parts if part.state == "active"]:
            running = any(part.running for part in active)
            idle = None if running else "no process runs its parts; start the control role"
            reading.attend(next((part.reason for part in active if part.reason), idle))
            time.sleep(LOOK_SECONDS)
            return Step(cursor.moved(taken=taken), taken - cursor.taken)
    counts = sum((Counter(part.progress.counts) for part in parts), Counter[str]())
    after = cursor.plus(origin.types[0], {"unrepaired": counts["ahead"]}).next_origin().moved(taken=0)
    return Step(after, taken - cursor.taken, counts)
