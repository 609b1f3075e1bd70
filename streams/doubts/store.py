"""The ledger's doubts. New evidence opens one, and only a job that began later, or an operator, ends it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

import structlog
from psycopg.types.json import Jsonb

from ...outbox.capture.evidence import DEPARTED
from ...runtime.errors import describe
from ...runtime.postgres import Connection
from ...schemas.config import Config

#: The causes that are found here. The source's evidence names its own.
NEW, SETTINGS, BACKEND, GAP, DRIFT = "new", "settings", "backend", "gap", "drift"
COLUMNS, REMOVAL, UNREPAIRED = "destination", "removal", "unrepaired"
UNFOLLOWED, REBUILT = "unfollowed", "rebuilt"
#: Lasting causes under which events still flow. They hold no repair up, and an operator may accept them.
BEARABLE = ("replica_role",)
#: Accepting one of these keeps rows that the origin no longer has.
KEEPING = (DEPARTED, REMOVAL)
#: The condition for one target's rows in any of the tables.
OF_TARGET = "(deployment, target) = (%s, %s)"
log = structlog.get_logger()

_OPEN = """
    INSERT INTO doubts AS d (deployment, target, type, cause, detail, needs, weak, lasting, facts)
    SELECT %s, %s, unnest(%s::text[]), %s, %s, %s, %s, %s, %s
    ON CONFLICT (deployment, target, type, cause) DO UPDATE
    SET detail = excluded.detail, needs = excluded.needs, lasting = excluded.lasting, facts = excluded.facts,
        weak = excluded.weak AND (d.weak OR d.lasting), jobs = '{}', repair = NULL
"""


@dataclass(frozen=True)
class Doubt:
    target: str
    type: str
    """In lower case."""
    cause: str
    detail: str
    needs: str | None
    weak: bool
    lasting: bool
    facts: dict[str, Any]
    jobs: list[UUID]
    repair: str | None
    opened_at: datetime

    @property
    def blocks(self) -> bool:
        """Whether it holds every repair of its type up until an operator has removed its cause."""
        return self.lasting and self.cause not in BEARABLE


class Decisions(NamedTuple):
    """The columns of `copies`."""

    cleared: int = 0
    decided: int = 0
    kept_below: int = 0
    kept: int | None = 0


def read_decisions(ledger: Connection, config: Config, target: str, type: str) -> Decisions:
    query = f"SELECT {', '.join(Decisions._fields)} FROM copies WHERE {OF_TARGET} AND type = %s"
    return Decisions(*ledger.execute(query, [config.name, target, type.lower()]).fetchone() or ())


def types_of(config: Config, target: str) -> dict[str, str]:
    """The names of a target's types, by their lower case."""
    return {name.lower(): name for name in config.target(target).types}


def ledger_time(ledger: Connection) -> float:
    return float(ledger.execute("SELECT extract(epoch FROM clock_timestamp())").fetchall()[0][0])


def open_doubt(
    ledger: Connection,
    config: Config,
    target: str,
    cause: str,
    detail: str,
    types: Iterable[str] | None = None,
    *,
    needs: str | None = None,
    weak: bool = False,
    lasting: bool = False,
    facts: Mapping[str, Any] | None = None,
) -> None:
    """For these types, or for all of the target's. A job that has begun can no longer end it."""
    if not (folded := sorted(map(str.lower, types_of(config, target) if types is None else types))):
        return
    names, detail = [config.name, target, folded], describe(detail)
    with ledger.transaction():
        ledger.execute("INSERT INTO copies SELECT %s, %s, unnest(%s::text[]) ON CONFLICT DO NOTHING", names)
        ledger.execute(_OPEN, [*names, cause, detail, needs, weak, lasting, Jsonb(facts or {})])
    log.warning("a copy is in doubt", target=target, types=folded, cause=cause, detail=detail)


def read_doubts(ledger: Connection, config: Config, targets: Collection[str]) -> list[Doubt]:
    """Of the types that the targets take now."""
    query = (
        f"SELECT {', '.join(Doubt.__annotations__)} FROM doubts WHERE deployment = %s AND target = ANY (%s)"
    )
    found = ledger.execute(f"{query} ORDER BY target, type, opened_at, cause", [config.name, list(targets)])
    rows = [Doubt(*row) for row in found]
    taken = {target: types_of(config, target) for target in {row.target for row in rows}}
    return [row for row in rows if row.type in taken[row.target]]


def take_on(ledger: Connection, config: Config, doubt: Doubt, job: UUID) -> None:
    """Before the job reads anything."""
    ledger.execute(
        f"UPDATE doubts SET jobs = jobs[greatest(cardinality(jobs) - 8, 1):] || %s WHERE {OF_TARGET}"
        " AND (type, cause) = (%s, %s) AND NOT lasting AND %s <> ALL (jobs)",
        [job, config.name, doubt.target, doubt.type, doubt.cause, job],
    )


def give_up(ledger: Connection, config: Config, target: str, job: UUID) -> None:
    """The job may end none of them after all."""
    query = f"UPDATE doubts SET jobs = array_remove(jobs, %s) WHERE {OF_TARGET} AND %s = ANY (jobs)"
    ledger.execute(query, [job, config.name, target, job])


def change(ledger: Connection, config: Config, doubt: Doubt, **values: object) -> None:
    """Unless it has had new evidence since it was read."""
    changes = ", ".join(f"{column} = %s" for column in values)
    _unless_newer(ledger, config, doubt, f"UPDATE doubts SET {changes}", list(values.values()))


def end(ledger: Connection, config: Config, doubt: Doubt) -> None:
    """Likewise."""
    _unless_newer(ledger, config, doubt, "DELETE FROM doubts", [])


def _unless_newer(ledger: Connection, config: Config, doubt: Doubt, verb: str, values: list[object]) -> None:
    ledger.execute(
        f"{verb} WHERE {OF_TARGET} AND (type, cause, detail) = (%s, %s, %s) AND jobs @> %s::uuid[]",
        [*values, config.name, doubt.target, doubt.type, doubt.cause, doubt.detail, doubt.jobs],
    )


def note_seen(ledger: Connection, config: Config, target: str, type: str, facts: Mapping[str, Any]) -> None:
    ledger.execute(
        f"UPDATE copies SET seen = jsonb_strip_nulls(seen || %s) WHERE {OF_TARGET} AND type = %s",
        [Jsonb(facts), config.name, target, type],
    )


def read_seen(ledger: Connection, config: Config) -> dict[tuple[str, str], dict[str, Any]]:
    """By target and type, for the copies that are registered."""
    query = "SELECT target, type, seen FROM copies WHERE deployment = %s AND seen IS NOT NULL"
    return {(target, type): seen for target, type, seen in ledger.execute(query, [config.name])}


def rename(ledger: Connection, config: Config, old: str, new: str) -> None:
    forget(ledger, config, new)
    ledger.execute(f"UPDATE copies SET target = %s WHERE {OF_TARGET}", [new, config.name, old])


def forget(ledger: Connection, config: Config, target: str) -> None:
    for table in ("copies", "marks", "backends"):
        ledger.execute(f"DELETE FROM {table} WHERE {OF_TARGET}", [config.name, target])


def first_backfill(target: str) -> str:
    """The id of the job of `start = "backfill"`, which ends a new effect's doubt."""
    return f"start:{target.lower()}"
