"""A worker's part in the truth of its targets: it looks for evidence, and starts and runs their repairs."""

import os
import secrets
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing, suppress

import psycopg
import structlog
from confluent_kafka import KafkaException

from ....outbox.queries import schema_of
from ....runtime.errors import LanewayError
from ....runtime.postgres import Connection
from ....schemas.commands import Refusal
from ....schemas.config import Config
from ....sinks.base import Sink
from ....sinks.reading import Readable
from ....sinks.shaping.sink import backend_of
from ... import ledger as ledgers
from ...doubts import store
from ...doubts.fingerprint import Fingerprint
from ...doubts.marks import JOB, KEPT, Marks, keeps_marks, load_marks, set_backend, store_marks
from ...doubts.remedies import repair_or_accept, waits_for
from ...doubts.survey import Survey
from ...ledger.reports import halt_of, read_reports
from ...origins import origins_of
from ...origins.base import Reading
from ...topics.topic import Mark, SourceMissing
from .. import Jobs
from .. import store as job_store
from ..host import REPAIR, Host, Troubles, repaired_by
from ..store import RUNNING

#: Between looks at the ledger, at the source and the backends, and at Kafka.
LOOK_INTERVAL, SOURCE_INTERVAL, KAFKA_INTERVAL = 0.5, 5.0, 30.0
#: Between attempts to find marks for a copy that has none.
SEED_INTERVAL = 60.0
_LOCK = 0x6C616E72
_BACKENDS = """
    SELECT t, b.asked_at, b.checked_at, m.stored_at, extract(epoch FROM clock_timestamp())::float8
    FROM unnest(%(targets)s::text[]) t
    LEFT JOIN backends b ON (b.deployment, b.target) = (%(deployment)s, t)
    LEFT JOIN marks m ON (m.deployment, m.target, m.writer) = (%(deployment)s, t, %(job)s)
"""
#: Each process has a row, and those of processes long gone add nothing.
_PRUNE = f"""
    DELETE FROM marks WHERE {store.OF_TARGET} AND writer <> '{JOB}' AND writer NOT IN (
        SELECT writer FROM marks WHERE {store.OF_TARGET} ORDER BY stored_at DESC LIMIT 8)
"""
log = structlog.get_logger()


class Watch:
    def __init__(self, config: Config, targets: Sequence[str], sinks: Mapping[str, Sink]) -> None:
        """`sinks` are those of the targets that are no effects. They are never opened."""
        self._config, self._sinks = config, sinks
        #: Those that were admitted.
        self._targets: list[str] = []
        self._fingerprints = {each: Fingerprint.of(config, each) for each in targets}
        self._writer = f"{os.getpid()} {secrets.token_hex(4)}"
        self._jobs = Jobs(config)
        embedded = {each.lower() for each, sink in sinks.items() if backend_of(sink).embedded}
        self._host = Host(config, lambda id: repaired_by(id) in embedded)
        self._connections: tuple[Connection, Connection, Survey] | None = None
        self._due = {"kafka": time.monotonic() + KAFKA_INTERVAL}
        self._stored: dict[str, object] = {}
        self._jobs_marks: dict[str, object] = {}
        self.marks = {each: Marks(config, each) for each, sink in sinks.items() if keeps_marks(sink)}
        self._troubles = Troubles()
        self._begun = threading.Event()

    def admit(self, target: str) -> Marks | None:
        """On the target's own thread, before it reads anything: its reading would wipe evidence out."""
        config = self._config
        if target in self._targets:
            return self.marks.get(target)
        # Others must see our fingerprint held before they see its doubt, or they would repair it their way.
        self._begun.wait(SOURCE_INTERVAL)
        with closing(job_store.connect(config)) as source, closing(ledgers.connect(config)) as ledger:
            survey = Survey(config, source, ledger)
            survey.look([target])
            if marks := self.marks.get(target):
                survey.recall(target, marks)
            if fingerprint := self._fingerprints[target]:
                fingerprint.settle(source, ledger)
        self._targets.append(target)
        return self.marks.get(target)

    def run(self, stop: threading.Event) -> None:
        with closing(self._host), self._jobs:
            with suppress(psycopg.Error, LanewayError, OSError):  # The first round reports it.
                self._connect()
            self._begun.set()
            while not stop.wait(LOOK_INTERVAL):
                with self._troubles.logged("copies are not watched", psycopg.Error, KafkaException, OSError):
                    try:
                        self._round()
                    except psycopg.Error:
                        self._disconnect()
                        stop.wait(LOOK_INTERVAL)
                        raise
            with suppress(psycopg.Error):
                if self._connections:
                    self._store_marks(self._connections[1])
            self._disconnect()

    def _connect(self) -> tuple[Connection, Connection, Survey]:
        if self._connections is None:
            source, ledger = self._jobs.source, ledgers.connect(self._config)
            self._connections = source, ledger, Survey(self._config, source, ledger)
            try:
                for fingerprint in filter(None, self._fingerprints.values()):
                    fingerprint.hold(source)
                    if fingerprint.target in self._targets:  # Nobody knew of us meanwhile.
                        fingerprint.settle(source, ledger)
            except BaseException:
                self._disconnect()
                raise
        return self._connections

    def _disconnect(self) -> None:
        for each in self._connections[:2] if self._connections else ():
            each.close()
        self._connections = None

    def _is_due(self, what: str, interval: float) -> bool:
        if due := time.monotonic() >= self._due.get(what, 0):
            self._due[what] = time.monotonic() + interval
        return due

    def _round(self) -> None:
        source, ledger, survey = self._connect()
        self._exchange_marks(ledger)
        if self._is_due("source", SOURCE_INTERVAL):
            self._store_marks(ledger)
            for marks in self.marks.values():
                marks.due = True
            survey.at_source(self._targets, mend=True)
            for fingerprint in filter(None, map(self._fingerprints.get, self._targets)):
                if not fingerprint.others(source):  # The last writer may have been rolled back.
                    fingerprint.settle(source, ledger)
        for target, marks in self.marks.items():
            with self._apart(f"marks {target}"):
                survey.at_backend(target, marks)
                if marks.kept:
                    self._due.pop(f"marks {target}", None)
                elif marks.checked_at and self._is_due(f"marks {target}", SEED_INTERVAL):
                    marks.learn(self._first_marks(source, target, marks))
        doubts = store.read_doubts(ledger, self._config, self._targets)
        for target in {doubt.target for doubt in doubts}:
            with self._apart(f"repair {target}"):
                self._repair(source, ledger, target, [doubt for doubt in doubts if doubt.target == target])
        if doubts or self._host.busy:
            names = {each.lower(): each for each in self._targets}

            def ours(id: str) -> bool:
                target = names.get(repaired_by(id) or "")
                return target is not None and self._may_write(source, target)

            self._host.tend(self._jobs, ours)
        if self._is_due("kafka", KAFKA_INTERVAL):
            for target in self._targets:
                with self._apart(f"kafka {target}"):
                    survey.at_kafka([target])

    def _apart(self, what: str) -> AbstractContextManager[None]:
        """One target's trouble must not keep the others from being watched."""
        return self._troubles.logged("a copy is not watched", KafkaException, part=what)

    def _exchange_marks(self, ledger: Connection) -> None:
        values = {"targets": list(self.marks), "deployment": self._config.name, "job": JOB}
        for target, asked_at, checked_at, job_at, now in ledger.execute(_BACKENDS, values).fetchall():
            marks = self.marks[target]
            marks.skew = now - time.time()
            if self._jobs_marks.get(target) != job_at:
                self._jobs_marks[target] = job_at
                marks.learn(load_marks(ledger, self._config, target, JOB))
            elif (asked_at or 0) > (checked_at or 0):
                if marks.checked_at >= asked_at and not marks.due:
                    self._connect()[2].at_backend(target, marks)
                    set_backend(ledger, self._config, target, "checked_at", marks.checked_at)
                else:
                    marks.due = True

    def _store_marks(self, ledger: Connection) -> None:
        for target, marks in self.marks.items():
            if (kept := (*marks.kept, *marks.newest)) and kept != self._stored.get(target):
                store_marks(ledger, self._config, target, self._writer, kept)
                if target not in self._stored:
                    ledger.execute(_PRUNE, [self._config.name, target] * 2)
                self._stored[target] = kept

    def _first_marks(self, source: Connection, target: str, marks: Marks) -> list[Mark]:
        """For a copy that was filled before anyone kept marks of it, or whose loss was accepted."""
        reading, now = Reading(self._config, source, target=target), time.time() + marks.skew
        for origin in origins_of(reading, self._config.target(target).types):
            with suppress(Refusal, SourceMissing):
                if records := origin.some_records(KEPT):
                    return [Mark(record, 0, False, now) for record in records]
        return []

    def _may_write(self, source: Connection, target: str) -> bool:
        fingerprint = self._fingerprints[target]
        return not (fingerprint and fingerprint.others(source))

    def _repair(
        self, source: Connection, ledger: Connection, target: str, doubts: Sequence[store.Doubt]
    ) -> None:
        config, settings = self._config, self._config.target(target)
        backend = backend_of(self._sinks[target]) if target in self._sinks else None
        stores = isinstance(backend, Readable) and backend.stores
        held = {d.type for d in doubts if d.blocks}
        held |= {d.type for d in doubts if d.cause == store.SETTINGS and settings.on_change == "report"}
        wanted = [doubt for doubt in doubts if doubt.type not in held and waits_for(config, doubt) is None]
        for doubt in [d for d in wanted if not stores and (d.weak or d.cause == store.NEW)]:
            store.end(ledger, config, doubt)  # Nothing was ever stored, so nothing can be missing.
            wanted.remove(doubt)
        if not wanted or not self._may_write(source, target) or halt_of(read_reports(ledger, config, target)):
            return
        with source.transaction():
            source.execute("SELECT pg_advisory_xact_lock(%s, hashtext(%s))", [_LOCK, target.lower()])
            rows = source.execute(
                f"SELECT id, uid, state, {RUNNING} FROM {schema_of(config)}.jobs j"
                " WHERE starts_with(id, %s) OR uid = ANY (%s) ORDER BY started_at",
                [f"{REPAIR}{target.lower()}:", [uid for doubt in wanted for uid in doubt.jobs]],
            ).fetchall()
            active = {uid for _, uid, state, running in rows if state == "active" and running}
            cancelled = {id for id, _, state, _ in rows if state == "cancelled"}
            # As they are under the lock: a job may just have ended them.
            wanted = [doubt for doubt in store.read_doubts(ledger, config, [target]) if doubt in wanted]
            for doubt in [doubt for doubt in wanted if doubt.repair in cancelled]:
                needs = f"its repair was cancelled; {repair_or_accept(config, target, doubt.type)}"
                store.change(ledger, config, doubt, needs=needs)
            wanted = [d for d in wanted if d.repair not in cancelled and active.isdisjoint(d.jobs)]
            earlier = [(id, state) for id, _, state, _ in rows if id.startswith(REPAIR)]
            if not wanted or any(state == "active" for _, state in earlier):
                return
            for id, _ in earlier[:-2]:
                self._jobs.acknowledge(id)
            names = store.types_of(config, target)
            intent = {"kind": "verify", "target": target, "repair": True, "unasked": True}
            if not stores or (
                settings.on_change == "backfill" and any(d.cause == store.SETTINGS for d in wanted)
            ):
                intent = {"kind": "backfill", "target": target, "unasked": True}
            intent["types"] = sorted({names[doubt.type] for doubt in wanted})
            id = f"{REPAIR}{target.lower()}:{secrets.token_hex(4)}"
            self._jobs.start(id, intent, rate=settings.repair_rate, actor="a doubt")
            for doubt in wanted:
                store.change(ledger, config, doubt, repair=id)
        log.info("repair started", target=target, job=id)
