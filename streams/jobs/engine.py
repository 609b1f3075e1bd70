"""The job engine: starting a job, taking one step, and an operator's controls."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, Self
from uuid import UUID, uuid4

from psycopg.types.json import Jsonb

from ...outbox.queries import schema_of
from ...outbox.relays.identity import require_source
from ...runtime.errors import describe
from ...runtime.postgres import Connection
from ...schemas.commands import MAX_ID_BYTES, Refusal, checked_text, validated
from ...schemas.config import Config
from ..origins.base import Reading, Waiting
from . import store
from .kind import KINDS, MAX_STEP_KEYS, Kind, RestartRequired, Step, kind_named
from .store import Conflict, Job, Progress, StaleSequence, State, StepReceipt, UnreadableJob

MAX_NOTES = 20
Attend = Callable[[str | None], None]
#: The ids of the jobs that are parts of another begin with it, and that one's uid.
PART = "part:"
_PASS_ON = f"""
    WITH parts AS (
        SELECT c.id, p.paused, CASE p.state WHEN 'active' THEN c.state ELSE 'cancelled' END AS state,
            ceil(p.rate::numeric / count(*) OVER ())::integer AS rate
        FROM {{schema}}.jobs p JOIN {{schema}}.jobs c ON starts_with(c.id, '{PART}' || p.uid || ':')
        WHERE p.id = %s AND c.state = 'active')
    UPDATE {{schema}}.jobs j SET paused = parts.paused, state = parts.state, rate = parts.rate FROM parts
    WHERE j.id = parts.id AND j.state = 'active'
      AND (j.paused, j.state, j.rate) IS DISTINCT FROM (parts.paused, parts.state, parts.rate)
"""


def _patient(seconds: float) -> Attend:
    deadline = time.monotonic() + seconds

    def attend(reason: str | None) -> None:
        if reason and time.monotonic() > deadline:
            raise Waiting(reason)

    return attend


def _label(name: str, value: object) -> str:
    try:
        return checked_text(value, MAX_ID_BYTES)
    except ValueError as error:
        raise Refusal(f"{name}: {error}") from None


def _rate(rate: int | None) -> int | None:
    if rate is not None and not (type(rate) is int and 0 <= rate < 2**31):
        raise Refusal("rate: write a whole number of keys a second, or 0 for no limit")
    return rate or None


class Jobs:
    """One deployment's jobs. An instance is for one thread; any number may work on the same jobs.

    Whatever raises `Refusal` has changed nothing.
    """

    def __init__(self, config: Config, own_connection: bool = False) -> None:
        self.config, self._schema, self._own = config, schema_of(config), own_connection
        self._attend = _patient(0)
        self._connection: Connection | None = None
        self._work: Kind[Any, Any] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.put_down()
        if self._connection is not None:
            self._connection.close()

    def put_down(self) -> None:
        """Release what the last step kept for the next."""
        work, self._work = self._work, None
        if work is not None:
            work.close()

    @property
    def source(self) -> Connection:
        if self._connection is None or self._connection.closed:
            self.put_down()
            self._connection = store.connect(self.config, self._own)
        return self._connection

    def start(
        self, id: str, intent: Mapping[str, Any], *, rate: int | None = None, actor: str | None = None
    ) -> Job:
        """The same id and intent is the same job, as it now stands. Another intent is a `Conflict`."""
        id, rate, fields = _label("id", id), _rate(rate), dict(intent)
        actor = None if actor is None else _label("actor", actor)
        kind = kind_named(name := fields.pop("kind", None))
        checked = validated(kind.Intent, fields)
        content = checked.model_dump(mode="json", exclude_defaults=True)
        text = store.text_of(content, "intent")
        while (job := store.find(self.source, self.config, id)) is None:
            require_source(self.config, self.source, thorough=False)
            uid = uuid4()
            with closing(kind(Reading(self.config, self.source, id, uid), checked)) as work:
                shape, first = store.text_of(work.shape(), "shape"), work.plan()
            sealed = (uid, name, text, shape, _progress(Progress(cursor={}, counts={}), first))
            self.source.execute(
                f"INSERT INTO {self._schema}.jobs (id, format, uid, kind, intent, shape, progress, checksum,"
                " rate, actor) VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, %s) ON CONFLICT DO NOTHING",
                [id, store.FORMAT, *sealed, store.checksum(*sealed, 0), rate, actor],
            )
        if (job.kind, job.intent) != (name, content):
            raise Conflict(f"job '{id}' exists with another intent; give this one a new id")
        return job

    def get(self, id: str) -> Job:
        if (job := store.find(self.source, self.config, _label("id", id))) is None:
            raise Refusal(f"{self.config.name} has no job '{id}'; `laneway jobs list` shows those it has")
        return job

    def ids(self) -> list[str]:
        """Oldest first."""
        return [
            id for (id,) in self.source.execute(f"SELECT id FROM {self._schema}.jobs ORDER BY started_at")
        ]

    def pause(self, id: str) -> Job:
        with self._locked(id):
            _require_active(self.get(id))
            self._update(id, paused=True, reason=None)
            self.pass_on(id)
            return self.get(id)

    def resume(self, id: str, *, rate: int | None = None) -> Job:
        """`rate` replaces the throttle, also of a job that is not paused. 0 removes it."""
        with self._locked(id):
            job = _require_active(self.get(id))
            self._update(id, paused=False, rate=job.rate if rate is None else _rate(rate))
            self.pass_on(id)
            return self.get(id)

    def cancel(self, id: str) -> None:
        """A corrupt job can be cancelled too, as nothing else would ever end it."""
        with self._locked(id) as state:
            try:
                job = self.get(id)
            except UnreadableJob:
                query = f"SELECT format = %s AND kind = ANY (%s) FROM {self._schema}.jobs WHERE id = %s"
                if self.source.execute(query, [store.FORMAT, list(KINDS), id]).fetchone() != (True,):
                    raise
            else:
                if (
                    state != "cancelled"
                    and _require_active(job).sequence
                    and not kind_named(job.kind).cancellable
                ):
                    raise Refusal(
                        f"job '{id}' has begun to change rows, and cancelling would leave that half done; "
                        "let it finish, or pause it"
                    )
            self._update(id, state="cancelled", paused=False, reason=None)
            self.pass_on(id)

    def pass_on(self, id: str) -> None:
        """Give the job's active parts its pause or its cancellation, and each a share of its throttle."""
        self.source.execute(_PASS_ON.format(schema=self._schema), [id])

    def acknowledge(self, id: str) -> None:
        """Remove an ended job and its receipts. Its id is then free."""
        with self._locked(id) as state:
            if state == "active":
                raise Refusal(f"job '{id}' is still active; let it finish, or cancel it")
            self._remove_parts(id)
            self.source.execute(f"DELETE FROM {self._schema}.jobs WHERE id = %s", [id])

    def advance(
        self,
        id: str,
        expected_sequence: int,
        key: str,
        *,
        limit: int = MAX_STEP_KEYS,
        wait: float | Attend = 30,
    ) -> StepReceipt:
        """Take one step of at most `limit` keys. Raises `Waiting` if something holds it up.

        `wait` is how long to wait for the target, in seconds, or a function like `Reading.attend`.
        """
        self._attend = wait if callable(wait) else _patient(wait)
        id, key = _label("id", id), _label("idempotency key", key)
        if found := self._receipt(id, expected_sequence, key):
            return found
        if not 0 < limit <= MAX_STEP_KEYS:
            raise Refusal(f"limit: a step has 1 to {MAX_STEP_KEYS} keys")
        try:
            job = self._expect(id, expected_sequence)
        except Refusal:  # The same call, made twice at once, may just have been finished by the other.
            if found := self._receipt(id, expected_sequence, key):
                return found
            raise
        work = self._work_on(job)
        outcome = None if work.atomic else self._step(work, job, limit)
        with self._locked(id):
            if found := self._receipt(id, expected_sequence, key):
                return found
            if self._expect(id, expected_sequence).uid != job.uid:
                raise StaleSequence(f"job '{id}' was removed and started again meanwhile")
            if outcome is None:
                outcome = self._step(work, job, limit)
            elif isinstance(outcome, Step):
                outcome = _change(work, job) or outcome
            return self._record(job, key, outcome)

    def _step(self, work: Kind[Any, Any], job: Job, limit: int) -> Step[Any] | RestartRequired:
        if change := _change(work, job):
            return change
        cursor = validated(work.Cursor, job.progress.cursor)
        try:
            if not work.atomic:
                return work.step(cursor, limit)
            with self.source.transaction():
                step = work.step(cursor, limit)
                if change := _change(work, job):  # It holds the table's lock now.
                    raise change
                return step
        except RestartRequired as end:
            return end

    def _record(self, job: Job, key: str, outcome: Step[Any] | RestartRequired) -> StepReceipt:
        state: State
        if isinstance(outcome, Step):
            state, reason = "completed" if outcome.done else "active", None
            progress, keys, counts = _progress(job.progress, outcome), outcome.keys, dict(outcome.counts)
        else:
            state, reason = "restart_required", describe(outcome)
            progress, keys, counts = store.text_of(job.progress.model_dump(mode="json"), "cursor"), 0, {}
        sequence = job.sequence + 1
        frozen = store.text_of(job.intent, "intent"), store.text_of(job.shape, "shape")
        checksum = store.checksum(job.uid, job.kind, *frozen, progress, sequence)
        self._update(
            job.id, progress=progress, sequence=sequence, checksum=checksum, state=state, reason=reason
        )
        if state == "completed" and job.intent.get("parts"):
            self._remove_parts(job.id)
        elif state == "restart_required":
            self.pass_on(job.id)
        receipt = StepReceipt(
            job=job.id, sequence=sequence, state=state, reason=reason, keys=keys, counts=counts
        )
        self.source.execute(
            f"INSERT INTO {self._schema}.job_steps VALUES (%s, %s, %s, %s, %s)",
            [job.id, job.sequence, key, keys, Jsonb(receipt.model_dump())],
        )
        return receipt

    def _remove_parts(self, id: str) -> None:
        prefix = f"SELECT '{PART}' || uid || ':' FROM {self._schema}.jobs WHERE id = %s"
        self.source.execute(f"DELETE FROM {self._schema}.jobs WHERE starts_with(id, ({prefix}))", [id])

    def _receipt(self, id: str, sequence: int, key: str) -> StepReceipt | None:
        query = f"SELECT sequence, receipt FROM {self._schema}.job_steps WHERE (job, key) = (%s, %s)"
        if (row := self.source.execute(query, [id, key]).fetchone()) is None:
            return None
        if row[0] != sequence:
            raise Conflict(
                f"this idempotency key was used for sequence {row[0]} of job '{id}'; use a new one"
            )
        return validated(StepReceipt, row[1])

    def _expect(self, id: str, sequence: int) -> Job:
        job = self.get(id)
        if job.sequence != sequence:
            raise StaleSequence(f"job '{id}' is at sequence {job.sequence}, not {sequence}")
        if _require_active(job).paused:
            raise Refusal(f"job '{id}' is paused; resume it first")
        return job

    def _work_on(self, job: Job) -> Kind[Any, Any]:
        source = self.source
        if self._work is None or self._work.context.uid != job.uid:
            self.put_down()
            require_source(self.config, source, thorough=False)
            kind = kind_named(job.kind)
            context = Reading(self.config, source, job.id, job.uid, lambda reason: self._attend(reason))
            self._work = kind(context, validated(kind.Intent, job.intent))
        return self._work

    @contextmanager
    def _locked(self, id: str) -> Iterator[State]:
        with self.source.transaction():
            query = f"SELECT state FROM {self._schema}.jobs WHERE id = %s FOR UPDATE"
            row = self.source.execute(query, [_label("id", id)]).fetchone()
            yield row[0] if row else self.get(id).state

    def _update(self, id: str, **values: object) -> None:
        changes = ", ".join(f"{column} = %s" for column in values)
        query = f"UPDATE {self._schema}.jobs SET {changes}, changed_at = clock_timestamp() WHERE id = %s"
        self.source.execute(query, [*values.values(), id])


def part_prefix(uid: UUID) -> str:
    return f"{PART}{uid}:"


def _require_active(job: Job) -> Job:
    if job.state != "active":
        raise Refusal(f"job '{job.id}' has ended: {job.state.replace('_', ' ')}")
    return job


def _change(work: Kind[Any, Any], job: Job) -> RestartRequired | None:
    try:
        shape = work.shape()
    except Refusal as gone:
        return RestartRequired(str(gone))
    changed = [part for part in shape if shape[part] != job.shape.get(part, shape[part])]
    return RestartRequired(f"{changed[0]} has changed since the job started") if changed else None


def _progress(before: Progress, step: Step[Any]) -> str:
    counts = Counter(before.counts)
    counts.update(step.counts)
    after = Progress(
        cursor=step.cursor.model_dump(mode="json"),
        keys=before.keys + step.keys,
        total=before.total if step.total is None else step.total,
        counts=dict(counts),
        notes=tuple(dict.fromkeys([*before.notes, *map(describe, step.notes)]))[:MAX_NOTES],
    )
    return store.text_of(after.model_dump(mode="json"), "cursor")
