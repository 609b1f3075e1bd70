"""Runs jobs in a worker. Each has a process of its own, so that it holds up neither a requeue nor the lane
agents beside it, and a sink that crashes takes only its job down.

The workers of a target run its automatic repairs, as they are sure to have its settings. The control role
runs every other job."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress

import psycopg
import structlog

from ...outbox.queries import schema_of
from ...runtime.child import STOP_SECONDS, Child
from ...runtime.errors import ConfigError, LanewayError, describe
from ...schemas.commands import Refusal
from ...schemas.config import Config
from ...sinks.registry import effect_options, is_effect
from ..doubts.store import first_backfill
from .engine import Jobs, part_prefix
from .runner import run_job
from .slots import PROCESS, THREAD, Slots, connections_for_jobs
from .store import RUNNING, Job

#: While others queue, a job gives its room up: after its turn, or after waiting for its target.
#: It waits longer if all of those were last seen waiting too.
TURN_SECONDS, WAIT_SECONDS, LONG_WAIT_SECONDS = 300.0, 5.0, 60.0
#: The ids of automatic repairs begin with it.
REPAIR = "repair:"
SMALL_KEYS = 10_000
LOOK_INTERVAL, RETRY_SECONDS = 1.0, 10.0
_slots = Slots()
log = structlog.get_logger()


class Troubles:
    """Of chores that are tried again and again. Each is logged once for as long as it lasts."""

    def __init__(self) -> None:
        self._last: dict[object, str] = {}

    @contextmanager
    def logged(self, event: str, *errors: type[Exception], **about: str) -> Iterator[None]:
        chore, errors = (event, *about.values()), (LanewayError, *errors)
        try:
            yield
            self._last.pop(chore, None)
        except errors as error:
            if self._last.get(chore) != (reason := describe(error)):
                self._last[chore] = reason
                log.warning(event, **about, reason=reason)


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
            run_job(config, id, self._stop, stay=False, own_connection=True)
        except Exception as error:
            self.failed = True
            log.warning("a job waits", job=id, reason=describe(error))


class Host:
    def __init__(self, config: Config, embedded: Callable[[str], bool] = lambda id: False) -> None:
        self._config, self._embedded = config, embedded
        self._processes: dict[str, Child | _Thread] = {}
        self._resting: dict[str, float] = {}
        self._size = connections_for_jobs(config)
        self._queued: set[str] = set()
        #: By job: its sequence and the time, when it was taken up and when it was last seen to have moved.
        self._began: dict[str, tuple[int, float]] = {}
        self._moved: dict[str, tuple[int, float]] = {}

    @property
    def busy(self) -> bool:
        return bool(self._processes or self._queued)

    def tend(self, jobs: Jobs, ours: Callable[[str], bool]) -> None:
        """Take up those of our jobs that nobody runs, and put down any that is no longer ours."""
        processes = self._processes
        self._resting = {id: until for id, until in self._resting.items() if until > time.monotonic()}
        grown = [id for id, it in processes.items() if isinstance(it, _Thread) and not self._stays(jobs, id)]
        for id in [id for id, it in processes.items() if id in grown or not (it.running and ours(id))]:
            if processes[id].failed:
                self._resting[id] = time.monotonic() + RETRY_SECONDS
            self._put_down(id)
        rows = jobs.source.execute(
            f"SELECT id, {RUNNING}, reason IS NOT NULL, sequence FROM {schema_of(self._config)}.jobs j"
            " WHERE state = 'active' AND NOT paused ORDER BY started_at"
        ).fetchall()
        self._give_way({id: (waits, sequence) for id, _, waits, sequence in rows if id in processes})
        queued = set()
        for id, running, waits, sequence in rows:
            if not running and id not in processes and id not in self._resting and ours(id):
                with suppress(Refusal):  # It is unreadable, which `laneway jobs list` shows.
                    jobs.get(id)
                    if not self._take_up(id, self._stays(jobs, id), waits, sequence):
                        queued.add(id)
        for id in self._queued - queued - processes.keys():
            _slots.leave((self, id))
        self._queued = queued

    def _take_up(self, id: str, stays: bool, waits: bool, sequence: int) -> bool:
        if not _slots.enter((self, id), THREAD if stays else PROCESS, self._size, waits):
            return False
        try:
            config, module = self._config, f"{__package__}.child"
            self._processes[id] = _Thread(config, id) if stays else Child(config, module, id)
        except BaseException:
            _slots.leave((self, id))
            raise
        self._began[id] = self._moved[id] = sequence, time.monotonic()
        return True

    def _put_down(self, id: str) -> None:
        self._processes.pop(id).end()
        del self._began[id], self._moved[id]
        _slots.leave((self, id))

    def _give_way(self, held: Mapping[str, tuple[bool, int]]) -> None:
        """Neither a long job nor one that waits for its target may keep the others from running."""
        now, queued = time.monotonic(), _slots.queued()
        patience = LONG_WAIT_SECONDS if all(queued) else WAIT_SECONDS
        for id, (waits, sequence) in held.items():
            if self._moved[id][0] != sequence:
                self._moved[id] = sequence, now
            had_turn = sequence != self._began[id][0] and now - self._began[id][1] > TURN_SECONDS
            if queued and (had_turn or (waits and now - self._moved[id][1] > patience)):
                self._put_down(id)
                return

    def _stays(self, jobs: Jobs, id: str) -> bool:
        with suppress(Refusal):
            progress = jobs.get(id).progress
            small = max(progress.keys, progress.total or 0) <= SMALL_KEYS
            return repaired_by(id) is not None and (small or self._embedded(id))
        return False

    def close(self) -> None:
        while self._processes:
            self._put_down(next(iter(self._processes)))
        while self._queued:
            _slots.leave((self, self._queued.pop()))


@contextmanager
def running_parts(config: Config, job: Job) -> Iterator[Callable[[], None]]:
    """For a command. It yields what gives each of the job's parts a process, unless one has taken it up."""
    children: dict[str, Child] = {}
    query = f"SELECT id FROM {schema_of(config)}.jobs j WHERE starts_with(id, %s) AND state = 'active'"

    def tend() -> None:
        with suppress(psycopg.Error, LanewayError):  # The job meets an outage too, and says so.
            for (id,) in jobs.source.execute(
                f"{query} AND NOT (paused OR {RUNNING})", [part_prefix(job.uid)]
            ):
                if id not in children or not children[id].running:
                    children[id] = Child(config, f"{__package__}.child", id)

    with Jobs(config) as jobs:
        try:
            yield tend if job.intent.get("parts") else lambda: None
        finally:
            while children:
                children.popitem()[1].end()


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
    troubles = Troubles()
    with Jobs(config) as jobs, closing(Host(config)) as host:
        while not stop.wait(LOOK_INTERVAL):
            with troubles.logged("jobs wait", psycopg.Error, OSError):
                host.tend(jobs, lambda id: repaired_by(id) is None)
                while unstarted:
                    start_first_backfill(jobs, unstarted[-1])
                    unstarted.pop()
