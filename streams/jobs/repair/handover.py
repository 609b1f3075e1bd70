"""Gives events to their lanes' owners, by parking them in the ledger, and says what is parked there.

`hand_over.sql` has the protocol.
"""

from collections.abc import Hashable, Sequence
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

import msgspec
from confluent_kafka import murmur2

from ....runtime.postgres import Connection
from ....schemas.config import Config
from ....schemas.events.event import Event
from ....schemas.events.wire import make_event, read_subject, record_id, record_parts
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
_HELD = f"FROM held h JOIN lanes l ON l.id = h.lane_id WHERE l.target_id + 0 = ({_TARGET})"
_LAST_LANES = f"""
    SELECT DISTINCT ON (h.record) h.record, h.key {_HELD} AND h.record = ANY (%s::uuid[])
    ORDER BY h.record, h.version DESC
"""
_DISCARDED = f"""
    SELECT type, tenant, subject, version FROM dead_letters WHERE target_id + 0 = ({_TARGET})
      AND status = 'discarded' AND version = ANY (%s::bigint[]) AND subject IS NOT NULL
"""
_UNTRIED = f"""
    SELECT FROM lanes l CROSS JOIN LATERAL (SELECT * FROM held WHERE lane_id = l.id ORDER BY id LIMIT 1) head
    WHERE l.target_id = ({_TARGET}) AND l.due_at IS NOT NULL AND l.parked_at <= %s AND (
        head.attempts = 0 AND head.held_at <= %s AND head.error_code IS DISTINCT FROM 'waiting'
        OR l.due_at <= now() AND EXISTS (
            SELECT FROM held h WHERE h.record = head.record AND h.lane_id + 0 = l.id AND h.attempts = 0))
    LIMIT 1
"""


class HandOver:
    def __init__(self, config: Config, target: str, ledger: Connection) -> None:
        self._config, self._target, self._ledger = config, target, ledger
        #: The other half is for live events, which must never find the target paused by a job.
        self._most_held = max(config.target(target).max_parked // 2, 1)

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

    def holding(self, events: Sequence[Event]) -> set[str]:
        """Their records whose lane is parked, or that have an event in another lane that is."""
        lanes, found = self.parked(events), set(self._last_lanes(events))
        # Where the copy does not tell a record's tenant, any tenant's event may be its.
        types = self._config.all_types
        if unsure := {
            e.record: record_parts(e.record)[2] for e in events if types[e.type].tenant and not e.tenant
        }:
            held = set(
                self._rows(f"SELECT DISTINCT h.subject {_HELD} AND h.subject = ANY (%s)", [*unsure.values()])
            )
            found |= {record for record, subject in unsure.items() if (subject,) in held}
        return found | {event.record for event in events if event.lane in lanes}

    def placed(self, events: Sequence[Event]) -> Sequence[Event]:
        """A row that is gone has no link key. Its delete joins the lane of its record's last parked event."""
        if not (lanes := self._last_lanes([event for event in events if event.deleted])):
            return events
        return [msgspec.structs.replace(e, lane=lanes[e.record]) if e.record in lanes else e for e in events]

    def given_up(self, events: Sequence[Event]) -> set[Hashable]:
        """The records and versions among these that an operator has discarded or erased."""
        rows = self._rows(_DISCARDED, [event.version for event in events])
        found: set[Hashable] = {(record_id(*row[:3]), row[3]) for row in rows}
        return found | {(event.record, event.version) for event in erased(self._ledger, self._config, events)}

    def uncalled(self, events: Sequence[Event]) -> Sequence[Event]:
        """Without the records for which an effect has made a call."""
        query = f"SELECT record FROM links WHERE target_id = ({_TARGET}) AND sent > 0"
        digests = [stored.record_digest(event.record) for event in events]
        called = {record.hex for (record,) in self._rows(f"{query} AND record = ANY (%s::uuid[])", digests)}
        return [event for event, digest in zip(events, digests, strict=True) if digest not in called]

    def held_records(self, type: str, after: str, limit: int) -> list[tuple[str, Event]]:
        """The next records with an event from the topic in a parked lane, each after its digest."""
        query = (
            "SELECT DISTINCT ON (h.record) h.record, h.tenant, h.subject FROM lanes l JOIN"
            f" held h ON h.lane_id = l.id WHERE l.target_id = ({_TARGET}) AND lower(h.type) = lower(%s)"
            f" AND h.record > %s::uuid AND h.kafka_offset <> {NO_OFFSET} ORDER BY h.record LIMIT %s"
        )
        return [
            (digest.hex, make_event(type, read_subject(subject.encode())[0], 1, tenant=tenant))
            for digest, tenant, subject in self._rows(query, type, after or "0" * 32, limit)
        ]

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
        config, rows = self._config, []
        for n, event in enumerate(events):
            place = {"n": n, "link_key": stored.link_key_text(event.lane), "token": lane_token(event.lane)}
            if event.offset == NO_OFFSET:  # Where the relays put its link key.
                place["partition"] = murmur2(event.lane, config.partitions)
            rows.append(stored.row(event) | place)
        [(refusal,)] = self._ledger.alone(
            f"SELECT hand_over(({_TARGET}), %s, %s, %s, %s)",
            [config.name, self._target, msgspec.json.encode(rows).decode(), self._most_held, once, deadline],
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
        return bool(self._rows(_UNTRIED, since, since))

    def still_held(self) -> int:
        """Rows from jobs that wait in the target's parked lanes."""
        query = (
            f"SELECT count(*) FROM lanes l JOIN held h ON h.lane_id = l.id WHERE l.target_id = ({_TARGET})"
        )
        return int(self._rows(f"{query} AND h.kafka_offset = {NO_OFFSET}")[0][0])

    def _last_lanes(self, events: Sequence[Event]) -> dict[str, bytes]:
        records = {stored.record_digest(event.record): event.record for event in events}
        rows = self._rows(_LAST_LANES, list(records)) if records else ()
        return {records[digest.hex]: lane for digest, lane in rows}

    def _standing(self) -> tuple[int | None, int, int]:
        return next(iter(self._rows(_STANDING)), (None, 0, 0))

    def _rows(self, query: str, *values: object) -> list[Any]:
        """Of a query whose first parameters are those of `_TARGET`."""
        return self._ledger.execute(
            query, [self._config.name, self._target, *values], prepare=False
        ).fetchall()
