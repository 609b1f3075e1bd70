"""A worker's part in a change of its targets: to make its settings known, and to start the backfill."""

import secrets
import threading
from collections.abc import Sequence

import psycopg
import structlog

from ...outbox.queries import schema_of
from ...schemas.config import Config
from ...schemas.errors import LanewayError, describe
from ...sinks.registry import is_effect
from ..jobs import Jobs
from .changes import Fingerprint
from .fingerprint import digest

LOOK_INTERVAL = 2.0
log = structlog.get_logger()


def watch_changes(config: Config, targets: Sequence[str], stop: threading.Event) -> None:
    known = list(filter(None, (Fingerprint.of(config, target) for target in targets)))
    trouble = None
    while not stop.is_set():
        try:
            with Jobs(config) as jobs:
                source, waiting = jobs.source, []
                for each in known:
                    if change := each.enter(source):
                        log.warning("the target has changed", target=each.target, reason=change.message)
                        if config.target(each.target).on_change == "backfill":
                            waiting += [] if is_effect(config, each.target) else [each]
                trouble = None
                while not stop.wait(LOOK_INTERVAL):
                    source.execute("SELECT")  # Our locks end with this connection.
                    waiting = [each for each in waiting if not _reproject(jobs, each)]
        except (psycopg.Error, LanewayError) as error:
            if trouble != (trouble := describe(error)):
                log.warning("changes of targets are not watched", reason=trouble)
            stop.wait(LOOK_INTERVAL)


def _reproject(jobs: Jobs, fingerprint: Fingerprint) -> bool:
    """Start one backfill among all workers. False while some still have other settings."""
    source, target, mark = jobs.source, fingerprint.target, digest(fingerprint.parts)
    if fingerprint.workers(source)[1]:
        return False
    with source.transaction():
        first = source.execute(
            f"UPDATE {schema_of(jobs.config)}.fingerprints SET started_for = %s"
            " WHERE target = %s AND mixed <> '{}' AND started_for IS DISTINCT FROM %s",
            [mark, target.lower(), mark],
        ).rowcount
        if first:
            id = f"change:{target.lower()}:{secrets.token_hex(4)}"
            jobs.start(id, {"kind": "backfill", "target": target}, actor='on_change = "backfill"')
            log.info("backfill started", target=target, job=id)
    return True
