"""The model ledger with what only the simulator needs: hand-overs, and the outbox of the DLQ topic."""

import math
from typing import NamedTuple

from msgspec import msgpack

from laneway.runtime.deadlines import DELIVERY_SECONDS
from laneway.streams.rules.machine import REPORT_INTERVAL
from laneway.streams.rules.steps import Standing
from laneway.testing.ledger import ModelLedger

WATCH_SECONDS = 15


class Letter(NamedTuple):
    id: int
    target: str
    link_key: str
    partition: int
    kafka_offset: int
    key: bytes
    value: bytes
    headers: bytes
    attempts: int
    error_code: str
    error: str


class Ledger(ModelLedger):
    def __init__(self, heal):
        super().__init__(heal)
        self.watch_until, self.watching = {}, set()
        self.seen_at, self.alone_at = {}, {}
        self.letters, self.publish_at = [], {}
        self.hold = None

    def pause(self, hold):
        self.hold = hold

    def claim(self, partitions):
        for each in partitions:
            self.alone_at[each] = self.seen_at.get(each, -math.inf) + REPORT_INTERVAL
            self.seen_at[each] = self.now
        return super().claim(partitions)

    def report(self, claims, state, detail, offsets):
        owned = self._enter(claims)
        standing = self._standing(owned)
        self.seen_at |= dict.fromkeys(owned, self.now)
        if not self.watch_until and not self.hold:
            return standing
        wanted = {each for each in owned if self.watch_until.get(each, -math.inf) > self.now}
        watched = bool(wanted or self.watching.intersection(owned))
        self.watching = self.watching.difference(owned) | wanted
        return Standing(standing.parked, standing.marks, standing.due_in, watched, self.hold)

    def hand_over(self, event):
        if event.lane not in self.lane_ids:
            self.watch_until = dict.fromkeys(self.epochs, self.now + WATCH_SECONDS)
            if event.partition not in self.watching or self.now < self.alone_at[event.partition]:
                return False
            self.ids = self.lane_ids[event.lane] = self.ids + 1
        self._hold([], [event], {})
        return True

    def letter_versions(self):
        return {id: event.version for id, (event, *_) in enumerate(self.letters)}

    def lease_letters(self):
        page = []
        for id in [id for id, at in self.publish_at.items() if at <= self.now]:
            self.publish_at[id] = self.now + DELIVERY_SECONDS + 5
            e, *failure = self.letters[id]
            record = e.partition, e.offset, e.lane, e.payload, msgpack.encode(e.headers)
            page.append(Letter(id, "simulated", e.link_key, *record, *failure))
        return page

    def mark_letters(self, letters):
        for letter in letters:
            self.publish_at.pop(letter.id, None)

    def _refresh(self, lane):
        rows = self.lanes[lane]
        alive = rows and not rows[0].dead
        super()._refresh(lane)
        if alive and rows[0].dead:
            self._write_letter(rows[0])

    def _write_letter(self, row):
        self.publish_at[len(self.letters)] = self.now
        self.letters.append((row.event, row.attempts, row.error_code, row.error))
