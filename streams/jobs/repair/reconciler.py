"""The reconciler: on a schedule it requeues dead letters and starts a verification of a sample.

Any number of control roles may run it. A round belongs to the one that moves the target's row.
"""

import secrets
import threading
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import timedelta

import psycopg
import structlog
from psycopg.types.json import Jsonb

from ....outbox.queries import schema_of
from ....runtime.errors import ConfigError, MissingVariable, describe
from ....schemas.commands import Refusal
from ....schemas.config import Config
from ....schemas.config.settings import ReconcileSettings
from ... import ledger
from ...ledger.commands import PAGE_IDS
from .. import Jobs, store
from ..host import Troubles

ACTOR = "reconciler"
LOOK_INTERVAL = 1.0
log = structlog.get_logger()

# The groups take turns, so that a large one that keeps failing cannot use up the budget of a small one.
_REQUEUE = """
    WITH target AS (SELECT id FROM targets WHERE (deployment, name) = (%(deployment)s, %(target)s)),
    spent AS (
        SELECT event FROM dead_letters
        WHERE target_id = (TABLE target) AND status = 'requeued' AND resolved_by = %(actor)s
        GROUP BY 1 HAVING count(*) >= %(most)s)
    SELECT id FROM dead_letters d
    WHERE target_id = (TABLE target) AND status = 'dead' AND error_code NOT IN ('uncertain', 'link_conflict')
      AND NOT EXISTS (SELECT FROM spent WHERE event = d.event)
    ORDER BY row_number() OVER (PARTITION BY type, error_code ORDER BY id), id LIMIT %(budget)s
"""


@dataclass(frozen=True)
class Reconciled:
    began_at: str | None
    """Of the last round."""
    job: str | None
    totals: dict[str, int]
    last: dict[str, int]
    """The counts of the last verification that ended."""
    error: str | None


def reconciled(config: Config) -> dict[str, ReconcileSettings]:
    found = {}
    for target in config.target_names:
        with suppress(MissingVariable):
            if settings := config.target(target).reconcile:
                found[target] = settings
    return found


def read_reconciler(config: Config) -> dict[str, Reconciled]:
    query = f"SELECT began_at, job, totals, last, error FROM {schema_of(config)}.reconciler WHERE target = %s"
    found = {}
    with closing(store.connect(config)) as source:
        for target in reconciled(config):
            row = source.execute(query, [target.lower()]).fetchone() or (None, None, {}, {}, None)
            found[target] = Reconciled(row[0] and row[0].isoformat(), *row[1:])
    return found


def run_reconciler(config: Config, stop: threading.Event) -> None:
    targets, troubles = reconciled(config), Troubles()
    with Jobs(config) as jobs:
        while targets and not stop.wait(LOOK_INTERVAL):
            for target, settings in targets.items():
                with troubles.logged("the reconciler waits", psycopg.Error, target=target):
                    reconcile(jobs, target, settings)


def reconcile(jobs: Jobs, target: str, settings: ReconcileSettings) -> None:
    """Count a verification that has ended, and begin a round if one is due."""
    source, table, name = jobs.source, f"{schema_of(jobs.config)}.reconciler", target.lower()
    _count(jobs, target)
    begun = source.execute(
        f"INSERT INTO {table} AS r (target, began_at) SELECT %(name)s, now() WHERE NOT EXISTS ("
        f"SELECT FROM {table} WHERE target = %(name)s AND began_at > now() - %(every)s)"
        " ON CONFLICT (target) DO UPDATE SET began_at = now() WHERE r.began_at <= now() - %(every)s",
        {"name": name, "every": timedelta(seconds=settings.every)},
    )
    if not begun.rowcount:
        return
    _add(jobs, name, {"rounds": 1, "requeued": _requeue(jobs.config, target, settings)})
    if settings.sample:
        try:
            _verify(jobs, target, settings)
        except (Refusal, ConfigError) as refusal:
            source.execute(f"UPDATE {table} SET error = %s WHERE target = %s", [describe(refusal), name])
            log.warning("the reconciler cannot verify", target=target, reason=describe(refusal))


def _requeue(config: Config, target: str, settings: ReconcileSettings) -> int:
    values = {"deployment": config.name, "target": target, "actor": ACTOR}
    limits, count = {"most": settings.max_requeues, "budget": settings.requeue}, 0
    with closing(ledger.connect(config)) as connection:
        ids = [id for (id,) in connection.execute(_REQUEUE, values | limits)]
        for start in range(0, len(ids), PAGE_IDS):
            query = "SELECT dead_letters_resolve(%s::bigint[], 'requeued', %s)"
            count += connection.execute(query, [ids[start : start + PAGE_IDS], ACTOR]).fetchall()[0][0]
    if count:
        log.info("the reconciler requeued dead letters", target=target, count=count)
    return count


def _verify(jobs: Jobs, target: str, settings: ReconcileSettings) -> None:
    from .copy import Copy

    if Copy(jobs.config, target).embedded:
        raise Refusal(f"'{target}' is an embedded engine, which its worker holds; set reconcile.sample = 0")
    source, table, name = jobs.source, f"{schema_of(jobs.config)}.reconciler", target.lower()
    with source.transaction():
        query = f"SELECT job FROM {table} WHERE target = %s AND counted FOR UPDATE"
        if (row := source.execute(query, [name]).fetchone()) is None:
            return  # The last one is still running.
        if row[0] in jobs.ids():
            jobs.acknowledge(row[0])
        intent = {"kind": "verify", "target": target, "sample": settings.sample, "repair": settings.repair}
        job = jobs.start(f"reconcile:{name}:{secrets.token_hex(4)}", intent | {"unasked": True}, actor=ACTOR)
        source.execute(f"UPDATE {table} SET job = %s, counted = false WHERE target = %s", [job.id, name])


def _count(jobs: Jobs, target: str) -> None:
    source, table, name = jobs.source, f"{schema_of(jobs.config)}.reconciler", target.lower()
    query = f"SELECT job FROM {table} WHERE target = %s AND NOT counted"
    if (row := source.execute(query, [name]).fetchone()) is None:
        return
    job = store.find(source, jobs.config, row[0])
    if job and job.state == "active":
        return
    counts = job.progress.counts if job else {}
    with source.transaction():
        if source.execute(
            f"UPDATE {table} SET counted = true, last = %s, error = %s"
            " WHERE (target, job) = (%s, %s) AND NOT counted",
            [Jsonb(counts), job and job.reason, name, row[0]],
        ).rowcount:
            _add(jobs, name, counts)
            log.info("reconciled", target=target, **counts)


def _add(jobs: Jobs, name: str, counts: dict[str, int]) -> None:
    source, table = jobs.source, f"{schema_of(jobs.config)}.reconciler"
    with source.transaction():
        [(totals,)] = source.execute(f"SELECT totals FROM {table} WHERE target = %s FOR UPDATE", [name])
        totals = Counter(totals)
        totals.update(counts)
        source.execute(f"UPDATE {table} SET totals = %s WHERE target = %s", [Jsonb(totals), name])
