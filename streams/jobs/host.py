"""Runs jobs in a worker. Each has a process of its own, so that it holds up neither a requeue nor the lane
agents beside it, and a sink that crashes takes only its job down.

The workers of a target run its automatic repairs, as they are sure to have its settings. The control role
runs every other job."""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

import psycopg
import structlog

from ...outbox.queries import schema_of
from ...schemas.commands import Refusal
from ...schemas.config import Config
from ...schemas.errors import ConfigError, LanewayError, describe
from ...sinks.registry import effect_options, is_effect
from ..child_process import STOP_SECONDS, Child
from .engine import Jobs
from .records import first_backfill
from .runner import run_job
from .store import RUNNING

MAX_RUNNING, MAX_PROCESSES = 4, 8
#: The ids of automatic repairs begin with it.
REPAIR = "repair:"
SMALL_KEYS = 10_000
LOOK_INTERVAL, RETRY_SECONDS = 1.0, 10.0
log = structlog.get_logger()


class _Thread:
    """In place of a process: for a backend that only this one can open, or for less work than starting
    one."""

    def __init__(self, config: Config, id: str) -> None:
        self._stop, self.failed = threading.Event(), False
        self._thread = threading.Thread(target=self._run, args=(config, id), name=id, daemon=True)
        self._thread.start()

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    def end(self) -> None:
        self._stop.set()
        self._thread.join(STOP_SECONDS)

    def _run(self, config: Config, id: str) -> None:
        try:
            run_job(config, id, self._stop, stay=False)
        except Exception as error:
            self.failed = True
            log.warning("a job waits", job=id, reason=describe(error))


class Host:
    def __init__(self, config: Config, embedded: Callable[[str], bool] = lambda id: False) -> None:
        self._config, self._embedded = config, embedded
        self._processes: dict[str, Child | _Thread] = {}
        self._resting: dict[str, float] = {}

    @property
    def busy(self) -> bool:
        return bool(self._processes)

    def tend(self, jobs: Jobs, ours: Callable[[str], bool]) -> None:
        """Take up those of our jobs that nobody runs, and put down any that is no longer ours."""
        processes = self._processes
        self._resting = {id: until for id, until in self._resting.items() if until > time.monotonic()}
        grown = [id for id, it in processes.items() if isinstance(it, _Thread) and not self._stays(jobs, id)]
        for id in [id for id, it in processes.items() if id in grown or not (it.running and ours(id))]:
            if processes[id].failed:
                self._resting[id] = time.monotonic() + RETRY_SECONDS
            processes.pop(id).end()
        rows = jobs.source.execute(
            f"SELECT id, {RUNNING}, reason IS NULL FROM {schema_of(self._config)}.jobs j"
            " WHERE state = 'active' AND NOT paused ORDER BY started_at"
        ).fetchall()
        # One that waits for its target must not keep the other targets' jobs waiting.
        room = MAX_RUNNING - sum(id in processes and working for id, _, working in rows)
        for id, running, _ in rows:
            idle = not running and id not in processes and id not in self._resting
            if idle and room > 0 and len(processes) < MAX_PROCESSES and ours(id):
                with suppress(Refusal):  # It is unreadable, which `laneway jobs list` shows.
                    jobs.get(id)
                    config, module = self._config, f"{__package__}.child"
                    processes[id] = (
                        _Thread(config, id) if self._stays(jobs, id) else Child(config, module, id)
                    )
                    room -= 1

    def _stays(self, jobs: Jobs, id: str) -> bool:
        with suppress(Refusal):
            progress = jobs.get(id).progress
            small = max(progress.keys, progress.total or 0) <= SMALL_KEYS
            return repaired_by(id) is not None and (small or self._embedded(id))
        return False

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].end()


def repaired_by(id: str) -> str | None:
    """The target of an automatic repair, in lower case."""
    return id.removeprefix(REPAIR).rpartition(":")[0] if id.startswith(REPAIR) else None


def start_first_backfill(jobs: Jobs, target: str) -> None:
    """Start the target's backfill under a fixed id, unless that was ever done before."""
    id = first_backfill(target)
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


def run_jobs(config: Config, stop: threading.Event) -> None:
    unstarted = [target for target in config.target_names if starts_with_backfill(config, target)]
    trouble = None
    with Jobs(config) as jobs, closing(Host(config)) as host:
        while not stop.wait(LOOK_INTERVAL):
            try:
                host.tend(jobs, lambda id: repaired_by(id) is None)
                while unstarted:
                    start_first_backfill(jobs, unstarted[-1])
                    unstarted.pop()
                trouble = None
            except (psycopg.Error, LanewayError, OSError) as error:
                if trouble != (trouble := describe(error)):
                    log.warning("jobs wait", reason=trouble)
