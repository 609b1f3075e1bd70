"""Gives events to their lanes' owners, by parking them in the ledger. `hand_over.sql` has the protocol."""

from collections.abc import Hashable, Sequence
from datetime import datetime, timedelta
from uuid import UUID

import msgspec
from confluent_kafka import murmur2

from ....runtime.postgres import Connection
from ....schemas.config import Config
from ....schemas.events.event import Event
from ....schemas.events.wire import record_id
from ... import ledger
from ...ledger import stored
from ...ledger.erasures import erased
from ...ledger.reports import hold_of
from ...origins.base import NO_OFFSET
from ...rules.suspects import lane_token

#: One call holds every owner's row, and perhaps the application's lanes.
PAGE_EVENTS, PAGE_BYTES = 500, 2**21
#: Live events queue behind what is due, so a job runs only this far ahead of the owners.
MOST_DUE_LANES = 2000

_TARGET = "SELECT id FROM targets WHERE (deployment, name) = (%s, %s)"
_STANDING = f"""
    SELECT t.id, (SELECT coalesce(sum(held), 0)::bigint FROM owners WHERE target_id = t.id), (
        SELECT count(*) FROM (
            SELECT FROM lanes WHERE target_id = t.id AND due_at <= now() LIMIT {MOST_DUE_LANES}) due)
    FROM ({_TARGET}) t
"""
_LAST_LANES = f"""
    SELECT DISTINCT ON (h.record) h.record, h.key FROM held h JOIN lanes l ON l.id = h.lane_id
    WHERE h.record = ANY (%s::uuid[]) AND l.target_id + 0 = ({_TARGET}) ORDER BY h.record, h.version DESC
"""
_UNTRIED = f"""
    SELECT FROM lanes l CROSS JOIN LATERAL (SELECT * FROM held WHERE lane_id = l.id ORDER BY id LIMIT 1) head
    WHERE l.target_id = ({_TARGET}) AND l.due_at IS NOT NULL AND l.parked_at <= %s AND (
        head.attempts = 0 AND head.held_at <= %s AND head.error_code IS DISTINCT FROM 'waiting'
        OR l.due_at <= now() AND EXISTS (
            SELECT FROM held h WHERE h.record = head.record AND h.lane_id + 0 = l.id AND h.attempts = 0))
    LIMIT 1
"""


def given_up(connection: Connection, config: Config, target: str, events: Sequence[Event]) -> set[Hashable]:
    """The records and versions among these that an operator has discarded or erased."""
    query = (
        "SELECT type, tenant, subject, version FROM dead_letters WHERE status = 'discarded'"
        f" AND version = ANY (%s::bigint[]) AND subject IS NOT NULL AND target_id + 0 = ({_TARGET})"
    )
    rows = connection.execute(query, [[event.version for event in events], config.name, target])
    found: set[Hashable] = {(record_id(*row[:3]), row[3]) for row in rows}
    return found | {(event.record, event.version) for event in erased(connection, config, events)}


class HandOver:
    def __init__(self, config: Config, target: str) -> None:
        self._config, self._target, self._names = config, target, [config.name, target]
        #: The other half is for live events, which must never find the target paused by a job.
        self._most_held = max(config.target(target).max_parked // 2, 1)
        self._ledger = ledger.connect(config)

    def close(self) -> None:
        self._ledger.close()

    def now(self) -> datetime:
        moment: datetime = self._ledger.execute("SELECT clock_timestamp()").fetchall()[0][0]
        return moment

    def hold(self) -> str | None:
        """Why nothing may be written, if an operator has paused the target."""
        hold = hold_of(self._ledger, self._config, self._target)
        return hold and f"'{self._target}' is {hold}"

    def parked(self, events: Sequence[Event]) -> set[bytes]:
        """Those of the events' lanes that are parked."""
        id, held, _ = self._standing()
        if not held:
            return set()
        lanes = {stored.lane_digest(event.lane): event.lane for event in events}
        query = "SELECT digest FROM lanes WHERE digest = ANY (%s::uuid[]) AND target_id + 0 = %s"
        rows = self._ledger.execute(query, [list(lanes), id], prepare=False)
        return {lanes[digest.hex] for (digest,) in rows}

    def placed(self, events: Sequence[Event]) -> Sequence[Event]:
        """A row that is gone has no link key. Its delete joins the lane of its record's last parked event."""
        if not (gone := {stored.record_digest(e.record): e.record for e in events if e.deleted}):
            return events
        rows = self._ledger.execute(_LAST_LANES, [list(gone), *self._names], prepare=False)
        lanes = {gone[digest.hex]: lane for digest, lane in rows}
        return [msgspec.structs.replace(e, lane=lanes[e.record]) if e.record in lanes else e for e in events]

    def given_up(self, events: Sequence[Event]) -> set[Hashable]:
        return given_up(self._ledger, self._config, self._target, events)

    def uncalled(self, events: Sequence[Event]) -> Sequence[Event]:
        """Without the records for which an effect has made a call."""
        query = (
            "SELECT record FROM links WHERE record = ANY (%s::uuid[]) AND target_id ="
            f" ({_TARGET}) AND sent > 0"
        )
        digests = [stored.record_digest(event.record) for event in events]
        called = {
            record.hex for (record,) in self._ledger.execute(query, [digests, *self._names], prepare=False)
        }
        return [event for event, digest in zip(events, digests, strict=True) if digest not in called]

    def held_records(self, type: str, after: str, limit: int) -> list[tuple[str, str]]:
        """The next records with an event from the topic in a parked lane, each after its digest."""
        rows = self._ledger.execute(
            "SELECT DISTINCT ON (h.record) h.record, h.tenant, h.subject FROM lanes l JOIN"
            " held h ON h.lane_id = l.id"
            f" WHERE l.target_id = ({_TARGET}) AND lower(h.type) = lower(%s) AND h.record > %s::uuid"
            f" AND h.kafka_offset <> {NO_OFFSET} ORDER BY h.record LIMIT %s",
            [*self._names, type, after or "0" * 32, limit],
        )
        return [(digest.hex, record_id(type, tenant, subject)) for digest, tenant, subject in rows]

    def page(self, events: Sequence[Event]) -> Sequence[Event] | str:
        """The front of `events` for which there is room now, or what to wait for."""
        id, held, due = self._standing()
        if id is None:
            return f"no worker has run the target '{self._target}' yet; start `laneway run`"
        if held >= self._most_held:
            return (
                f"'{self._target}' has {held} parked events, and a job fills only half of max_parked; "
                "if they do not drain, requeue or discard its dead letters"
            )
        if due >= MOST_DUE_LANES:
            return f"the workers of '{self._target}' have yet to write the rows that they were given"
        count = size = 0
        while count < min(len(events), PAGE_EVENTS, self._most_held - held) and size < PAGE_BYTES:
            count, size = count + 1, size + len(events[count].payload)
        return events[:count]

    def put(self, events: Sequence[Event], once: UUID | None, deadline: datetime | None = None) -> str | None:
        """Park all of them, or else say what to wait for."""
        rows = []
        for n, event in enumerate(events):
            place = {"n": n, "link_key": stored.link_key_text(event.lane), "token": lane_token(event.lane)}
            if event.offset == NO_OFFSET:  # Where the relays put its link key.
                place["partition"] = murmur2(event.lane, self._config.partitions)
            rows.append(stored.row(event) | place)
        [(refusal,)] = self._ledger.alone(
            f"SELECT hand_over(({_TARGET}), %s, %s, %s, %s)",
            [*self._names, msgspec.json.encode(rows).decode(), self._most_held, once, deadline],
            lock_timeout="1s",
        )
        if refusal == "unwatched":
            return (
                f"the workers of '{self._target}' have yet to answer; `laneway status` shows whether they run"
            )
        return refusal and f"the ledger is too {'full' if refusal == 'full' else 'slow'} to take more rows"

    def forget(self, once: UUID, events: Sequence[Event] | None) -> None:
        """These records, or with None all of the job's, will not be handed over again."""
        if events is None:  # Also what cancelled jobs have left.
            query = "DELETE FROM handed WHERE job = %s OR handed_at < now() - %s"
            self._ledger.execute(query, [once, timedelta(seconds=self._config.ledger.retention)])
        elif events:
            query = "DELETE FROM handed WHERE job = %s AND record = ANY (%s::uuid[])"
            self._ledger.execute(
                query, [once, [stored.record_digest(e.record) for e in events]], prepare=False
            )

    def untried(self, since: datetime) -> bool:
        """Whether an event that was parked by then has yet to be tried, and needs no operator for that."""
        return self._ledger.execute(_UNTRIED, [*self._names, since, since]).fetchone() is not None

    def still_held(self) -> int:
        """Rows from jobs that wait in the target's parked lanes."""
        query = (
            f"SELECT count(*) FROM lanes l JOIN held h ON h.lane_id = l.id WHERE l.target_id = ({_TARGET})"
            f" AND h.kafka_offset = {NO_OFFSET}"
        )
        count: int = self._ledger.execute(query, self._names).fetchall()[0][0]
        return count

    def _standing(self) -> tuple[int | None, int, int]:
        return self._ledger.execute(_STANDING, self._names).fetchone() or (None, 0, 0)
