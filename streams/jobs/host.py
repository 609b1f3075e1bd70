"""The jobs of the control role. Each runs in a process of its own, so that it holds up neither a requeue
nor the lane agents beside it, and a sink that crashes takes only its job down."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import psycopg
import structlog

from ...outbox.queries import schema_of
from ...schemas.commands import Refusal
from ...schemas.config import Config
from ...schemas.errors import ConfigError, LanewayError, describe
from ...sinks.registry import effect_options, is_effect
from .engine import Jobs
from .store import RUNNING

MAX_RUNNING = 4
LOOK_INTERVAL, RETRY_SECONDS = 1.0, 10.0
log = structlog.get_logger()


class Process(Protocol):
    @property
    def running(self) -> bool: ...

    @property
    def failed(self) -> bool: ...

    def end(self) -> None: ...


def start_first_backfill(jobs: Jobs, target: str) -> None:
    """Start the target's backfill under a fixed id, unless that was ever done before."""
    id = f"start:{target.lower()}"
    with jobs.source.transaction():
        query = f"INSERT INTO {schema_of(jobs.config)}.jobs_begun VALUES (%s) ON CONFLICT DO NOTHING"
        if jobs.source.execute(query, [id]).rowcount:
            jobs.start(id, {"kind": "backfill", "target": target}, actor='start = "backfill"')


def starts_with_backfill(config: Config, target: str) -> bool:
    """False also where this process lacks the target's variables or its package."""
    with suppress(ConfigError):
        if is_effect(config, target):
            options = effect_options(config, target)
            return options.start == "backfill" and options.renamed_from is None
    return False


def run_jobs(config: Config, spawn: Callable[[str], Process], stop: threading.Event) -> None:
    processes: dict[str, Process] = {}
    resting: dict[str, float] = {}
    unstarted = [target for target in config.target_names if starts_with_backfill(config, target)]
    idle = (
        f"SELECT id FROM {schema_of(config)}.jobs j WHERE state = 'active' AND NOT paused AND NOT {RUNNING}"
        " ORDER BY started_at"
    )
    trouble = None
    with Jobs(config) as jobs:
        while not stop.wait(LOOK_INTERVAL):
            resting = {id: until for id, until in resting.items() if until > time.monotonic()}
            for id in [id for id, process in processes.items() if not process.running]:
                if processes[id].failed:
                    resting[id] = time.monotonic() + RETRY_SECONDS
                processes.pop(id).end()
            try:
                for (id,) in jobs.source.execute(idle).fetchall():
                    if id not in processes and id not in resting and len(processes) < MAX_RUNNING:
                        with suppress(Refusal):  # It is unreadable, which `laneway jobs list` shows.
                            processes[id] = spawn(jobs.get(id).id)
                while unstarted:
                    start_first_backfill(jobs, unstarted[-1])
                    unstarted.pop()
                trouble = None
            except (psycopg.Error, LanewayError, OSError) as error:
                if trouble != (trouble := describe(error)):
                    log.warning("jobs wait", reason=trouble)
    for process in processes.values():
        process.end()
