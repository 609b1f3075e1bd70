"""What the owners of a target's partitions last told the ledger, and the state that adds up to."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Literal, NamedTuple

from ...runtime.postgres import Connection
from ...schemas.config import Config
from ..rules.machine import REPORT_INTERVAL
from . import FOLDER

#: An owner also makes no report while it writes, so the target's `timeout` is added to this.
SILENCE_SECONDS = 3 * REPORT_INTERVAL
TargetState = Literal["running", "paused", "halted", "stopped", "no_worker"]


class Report(NamedTuple):
    state: TargetState
    detail: str | None
    worker: str
    age: float
    topic_id: str | None
    next_offset: int | None
    writes: int
    held: int
    partition_count: int

    def offset_in(self, topic_id: str) -> int | None:
        return self.next_offset if self.topic_id == topic_id else None


@cache
def statement(name: str) -> str:
    return (FOLDER / f"{name}.sql").read_text("utf-8")


def read_reports(ledger: Connection, config: Config, target: str) -> dict[int, Report]:
    rows = ledger.execute(statement("reports"), [config.name, target])
    return {partition: Report(*rest) for partition, *rest in rows}


def live(config: Config, target: str, reports: Mapping[int, Report]) -> dict[int, Report]:
    limit = SILENCE_SECONDS + config.common(target).timeout
    return {n: it for n, it in reports.items() if it.state in ("running", "paused") and it.age < limit}


def hold_of(ledger: Connection, config: Config, target: str) -> str | None:
    """An operator's pause."""
    query = "SELECT hold FROM targets WHERE (deployment, name) = (%s, %s)"
    row = ledger.execute(query, [config.name, target]).fetchone()
    return row[0] if row else None


def still_writing(ledger: Connection, config: Config, target: str) -> list[str]:
    """The live workers that have not yet said that such a pause has stopped them."""
    hold = hold_of(ledger, config, target)
    alive = live(config, target, read_reports(ledger, config, target)).values()
    return sorted({each.worker for each in alive if hold is None or each.detail != hold})


def halt_of(reports: Mapping[int, Report]) -> Report | None:
    return next((each for each in reports.values() if each.state == "halted"), None)


def state_of(
    reports: Mapping[int, Report], alive: Mapping[int, Report], partitions: Collection[int]
) -> tuple[TargetState, str | None]:
    """The state of these partitions, where the worst one counts, and the reason for it."""
    if halt := halt_of(reports):
        return "halted", halt.detail
    if pause := next((alive[n] for n in partitions if n in alive and alive[n].state == "paused"), None):
        return "paused", pause.detail
    if not (idle := [n for n in partitions if n not in alive]):
        return "running", None
    if not reports:
        return "no_worker", "no worker has run it yet; start `laneway run`"
    if alive:
        shown = ", ".join(map(str, idle[:12])) + (", ..." if idle[12:] else "")
        return "no_worker", f"no worker seen lately on partitions {shown}"
    last = min(reports.values(), key=lambda each: each.age)
    if last.state == "stopped":
        return "stopped", "its workers were shut down; start `laneway run`"
    return "no_worker", f"no worker seen lately: the last was {last.worker}, {last.age:.0f} s ago"
