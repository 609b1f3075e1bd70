"""Erasure: a delete to every target, and no payload left in the ledger.

The delete travels through the topic like any event, so it also reaches a target that is down now, or is
replayed later. It has a lane of its own, which nothing can have parked. A sink without fences relies on the
order of lanes, so the record's earlier events are first waited for, and those that are parked are removed.
For a foreign topic the delete is the one that its owner sent.
"""

import secrets
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from ...outbox.capture import evidence
from ...outbox.queries import schema_of
from ...outbox.relays.identity import require_source
from ...outbox.relays.wal import signals
from ...runtime.errors import ConfigError, describe
from ...schemas.commands import Refusal
from ...schemas.config import Config
from ...schemas.events.wire import MAX_VERSION, make_event, read_subject
from ...sinks.base import Failure
from ...sinks.reading import Readable
from ...sinks.registry import is_effect
from ...sinks.shaping.selection import skips_delete
from ...sinks.shaping.sink import backend_of
from .. import ledger
from ..barriers.barrier import Barrier
from ..doubts.remedies import compares
from ..doubts.survey import within_reach
from ..jobs import store
from ..ledger.erasures import purge_record
from ..ledger.rebuilds import read_rebuilds, unfinished
from ..ledger.stored import record_digest
from ..origins.base import pauses
from ..origins.sinks import sinks_of
from ..origins.subject import Subject
from ..origins.tables import refusing, type_name
from ..topics.erasure_log import log_erasure
from ..topics.recent import Recent
from .foreign import ForeignRecord

SEARCH_SECONDS, SINK_SECONDS = 5.0, 10.0
_PURGED = ("held_events", "dead_letters", "results")
_DELETE = """
    SELECT t.name, h.dead_letter_id, h.error FROM held h JOIN lanes l ON l.id = h.lane_id
    JOIN targets t ON t.id = l.target_id WHERE (h.record, h.version) = (%s, %s) AND t.deployment = %s
"""
_LINKS = """
    SELECT t.name, k.remote_id FROM links k JOIN targets t ON t.id = k.target_id
    WHERE k.record = %s AND t.deployment = %s AND (k.remote_id IS NOT NULL OR k.calls <> '{}')
"""


@dataclass
class Outcome:
    state: Literal["planned", "erased", "pending", "kept"] = "planned"
    reason: str | None = None
    purged: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(_PURGED, 0)))


class Erasure:
    """Raises `Refusal` for a key that names no record, or one that is locked."""

    def __init__(self, config: Config, type: str, written: Any, tenant: str | None, actor: str) -> None:
        self._config, self._actor, self.type = config, actor, type_name(config, type, sources_too=True)
        self.targets = [name for name in config.target_names if self.type in config.target(name).types]
        self.outcomes = {name: Outcome() for name in self.targets}
        self.version: int | None = None
        self._doubted: set[str] = set()
        with ExitStack() as opened:
            self._source = opened.enter_context(closing(store.connect(config)))
            require_source(config, self._source)
            self._ledger = opened.enter_context(closing(ledger.connect(config)))
            kind = ForeignRecord if self.type in config.sources else Subject
            self._subject = subject = kind(config, self._source, self.type, written, tenant)
            self._opened = opened.pop_all()
        self.record, self.tenant, self.subject = subject.record, subject.tenant, subject.key_json
        self.row_exists = isinstance(subject, Subject) and bool(subject.state and not subject.state.deleted)

    def close(self) -> None:
        self._opened.close()

    def preview(self) -> int:
        """Fills `outcomes` with what would be purged. Returns the number of examples in jobs."""
        below = self._subject.delete.version if isinstance(self._subject, ForeignRecord) else MAX_VERSION
        with self._ledger.transaction(force_rollback=True):
            self._purge(below, dry_run=True)
        query = f"SELECT count(*) FROM {schema_of(self._config)}.job_examples WHERE record = %s"
        return int(self._source.execute(query, [record_digest(self.record)]).fetchall()[0][0])

    def erase(self, timeout: float, keep_row: bool) -> None:
        """Each of its two waits takes at most half of `timeout`."""
        self.outcomes = {name: Outcome() for name in self.targets}
        late = {name: f"before the delete: {why}" for name, why in self._wait(timeout / 2).items()}
        subject, digest = self._subject, record_digest(self.record)
        if isinstance(subject, ForeignRecord):
            version = self.version = subject.delete.version
            subject.note(self._ledger)
        else:
            receipt, stamped = self._publish(subject, keep_row, timeout / 2)
            version = self.version = stamped or receipt
            log_erasure(self._ledger, self._config, self.record, version, self.record)
            if stamped is None:
                late |= dict.fromkeys(self.targets, f"the delete has no version yet: {signals.BEHIND}")
        self._purge(version)
        deadline, backoff = time.monotonic() + timeout / 2, pauses()
        late |= self._wait(timeout / 2)
        while True:
            held = self._ledger.execute(_DELETE, [digest, version, self._config.name]).fetchall()
            self._purge(version)  # What was parked or stored since.
            if time.monotonic() > deadline or all(row[1] or row[0] in self._doubted for row in held):
                break
            time.sleep(backoff.next())
        if isinstance(subject, Subject) and not keep_row and stamped != receipt and subject.row_exists():
            # No lock keeps a streamed table from getting the row just before our delete is committed.
            detail = "a row was written while its record was erased"
            evidence.note(self._source, self._config, self.type.lower(), "uncaptured", detail, weak=True)
        for name, letter, error in held:
            fix = f"; fix the cause, and requeue dead letter {letter}" if letter else ""
            late[name] = f"the delete is parked: {error or 'it has yet to be tried'}{fix}"
        for name in subject.purge(self._ledger) if isinstance(subject, ForeignRecord) else ():
            late[name] = "the delete was discarded; have the topic's owner send another"
        for name in self._doubted:
            late[name] = "an earlier call may have taken effect; `laneway dlq resolve` it first"
        for name, begun in read_rebuilds(self._ledger, self._config).items():
            if self.type in begun.formers:
                late.setdefault(name, f"it has a second copy, since {unfinished(name)}")
        for name in [name for name in self.targets if name not in late]:
            try:
                if self._read(name)[0]:
                    late[name] = "it took the delete, and still has the record; `laneway trace` shows more"
            except (Failure, ConfigError) as error:
                late[name] = f"it cannot be read back: {describe(error)}"
        self._source.execute(
            f"DELETE FROM {schema_of(self._config)}.job_examples WHERE record = %s", [digest]
        )
        self._conclude(late, dict(self._ledger.execute(_LINKS, [digest, self._config.name]).fetchall()))

    def _conclude(self, late: dict[str, str], links: dict[str, str | None]) -> None:
        for name in links:
            self.outcomes.setdefault(name, Outcome())
        for name, outcome in self.outcomes.items():
            if name not in self.targets:
                outcome.state = "kept"
                outcome.reason = "it no longer gets this type; remove its copy yourself"
            elif name in late:
                outcome.state, outcome.reason = "pending", late[name]
            elif name in links and is_effect(self._config, name):
                outcome.state = "kept"
                which = " ".join(filter(None, ["the remote record", links[name]]))
                outcome.reason = f"it made no delete call; remove {which} yourself"
            elif skips_delete(self._config.target(name), read_subject(self.subject.encode())[0]):
                outcome.state = "kept"
                outcome.reason = "its `on` or `where` skips the delete; remove what it was given yourself"
            else:
                outcome.state = "erased"

    def _publish(self, subject: Subject, keep_row: bool, seconds: float) -> tuple[int, int | None]:
        """What `publish` gave, and the delete's version. The WAL relay has that long to tell it."""
        schema = schema_of(self._config)
        subject.origin.lift(self._highest())
        with self._source.transaction():
            if subject.row_exists() and not keep_row:
                raise Refusal("the source has a row for this record again; delete it first")
            with refusing("the delete cannot be published"):
                [(version,)] = self._source.execute(
                    f"SELECT {schema}.publish(%s, %s::jsonb, 'delete', %s, tenant => %s)",
                    [self.type, self._payload(), f"erase:{secrets.token_hex(8)}", self.tenant],
                )
            signal = signals.send(self._source, schema)
        reply = signals.reply(self._source, schema, signal, seconds) if signal else None
        return version, (reply and reply.last) if signal else version

    def _highest(self) -> int:
        """Of the record's versions. A spool's come from its node's clock, and run ahead of the sequence."""
        found = [0]
        if not self._subject.origin.complete:
            last = Recent(self._config, [self.type]).last(
                lambda it: it.record == self.record, 1, SEARCH_SECONDS
            )
            found += [event.version for event in last[0]]
        for name in self.targets:
            with suppress(Failure, ConfigError):  # It is reported when it is read back.
                found.append(self._read(name)[1])
        return max(filter(within_reach, found))

    def _read(self, target: str) -> tuple[bool, int]:
        """Whether it has the record, and its fence. Only its worker can open an embedded engine."""
        if is_effect(self._config, target) or not compares(self._config, target):
            return False, 0
        sink = sinks_of(self._config, target, SINK_SECONDS)()
        backend = backend_of(sink)
        if backend.embedded or not (
            isinstance(backend, Readable) and isinstance(sink, Readable) and backend.stores
        ):
            return False, 0
        stub = make_event(self.type, read_subject(self.subject.encode())[0], 1, tenant=self.tenant)
        with closing(sink):
            sink.open()
            return sink.read([stub])[0] is not None, sink.versions([stub])[0] or 0

    def _payload(self) -> str:
        """`publish` wants to be told that a record has no tenant."""
        if (name := self._config.types[self.type].tenant) and not self.tenant:
            return f"{self.subject[:-1]},{store.text_of(name, 'tenant')}:null}}"
        return self.subject

    def _wait(self, seconds: float) -> dict[str, str]:
        """Why each target that is still behind is."""
        with closing(Barrier(self._config, self.targets, for_job=True)) as barrier:
            barrier.add(self._subject.origin.end())
            reasons = {each.target: each.reason for each in barrier.wait(seconds)}
            return {name: reasons.get(name) or reasons[None] for name, _ in barrier.pending}

    def _purge(self, below: int, dry_run: bool = False) -> None:
        if isinstance(self._subject, ForeignRecord):
            self._subject.name_unreadable(self._ledger)
        rows = purge_record(self._ledger, self._config, self.record, below, self._actor, dry_run)
        self._doubted = {row[0] for row in rows if row[-1]}
        for name, *counts, doubted in rows:
            if any(counts) or doubted:
                purged = dict(zip(_PURGED, counts, strict=True))
                self.outcomes.setdefault(name, Outcome()).purged.update(purged)
