"""The large values of each row, kept in the ledger for the events that leave them out.

They are noted as records are read, in the partition's order, and so before coalescing, parking or a discard
can hide one. A record that is read again must get the values of its own time. So each change is an entry at
its record's position, and is dropped only some time after the target has passed the next one.

Compaction can remove a change before it is read, which leaves a gap in the offsets. It does so only for the
sake of a later record with the same key. So an entry from before a gap is not trusted by a record that was in
the partition when the gap was seen, and is by any that came later.
"""

from hashlib import blake2b
from typing import Any

import psycopg

from ...runtime.errors import Halt, LanewayError
from ...runtime.postgres import complaint
from ...schemas.config import Config
from ...schemas.config.sources import OFFSET_BITS
from ...schemas.events.event import exact_encoder, exact_json
from .. import ledger
from ..ledger.stored import lane_digest
from .records import Record

PRUNE_ROWS = 5000
_TARGET = "(SELECT id FROM targets WHERE (deployment, name) = (%s, %s))"
_RECALL = f"""
    SELECT position, content FROM large_values WHERE target_id = {_TARGET} AND lane = %s AND position <= %s
    ORDER BY position DESC LIMIT 2
"""
_NOTE = f"SELECT large_values_note({_TARGET}, %s)"
_PRUNE = f"SELECT large_values_prune({_TARGET}, %s, {PRUNE_ROWS})"


class Memory:
    """Its methods raise a LanewayError if the ledger does not answer. What was not flushed is then lost."""

    def __init__(self, config: Config, target: str, enabled: bool) -> None:
        self._config, self._target, self._enabled = config, target, enabled
        self._pool = ledger.lanes_pool(config)
        self._notes: list[dict[str, Any]] = []
        self._noted: set[str] = set()
        #: By partition: the position after its last gap, and the offset at which the partition then ended.
        self._gaps: dict[int, tuple[int, int]] = {}
        self._new_gaps: dict[int, Record] = {}
        self._cleared = False

    def note(
        self, lane: bytes, record: Record, values: dict[str, Any] | None, again: bool, partial: bool = False
    ) -> None:
        """From this record on the row has these values. A parked record can only complete its own entry."""
        if self._enabled and lane:
            content = None if values is None else exact_encoder.encode(values)
            kind = "again" if again else "partial" if partial else "change"
            self._add(lane_digest(lane), record.position, record, content, kind)

    def note_gap(self, record: Record) -> None:
        if self._enabled:
            self._gaps[record.partition] = record.position, record.gap_until
            self._new_gaps[record.partition] = record

    def hand_over(self, lane: bytes, record: Record, move: bytes) -> None:
        """The row goes on under another key, perhaps in another partition."""
        if values := self.recall(lane, record):
            self._add(move_digest(move), 0, record, exact_encoder.encode(values), "move")

    def recall(self, lane: bytes, record: Record, move: bytes | None = None) -> dict[str, Any]:
        """The values that the row had before this record."""
        if not (self._enabled and lane):
            return {}
        own, position = lane_digest(lane), record.position
        earlier = move_digest(move) if move else own
        if earlier in self._noted:
            self.flush()
        found: dict[str, Any] = {}
        # Its own entry counts too, if it is read again: the one before may have been dropped.
        for digest in dict.fromkeys((earlier, own)):
            rows = self._query(_RECALL, digest, position)
            mine = [row for row in rows if row[0] == position]
            before = [row for row in rows if row[0] < position and digest == earlier][:1]
            if before and digest == own and self._cut_off(own, record, before[0][0]):
                before = []
            for _, content in before + mine:
                found |= exact_json.decode(content or b"{}")
        return found

    def flush(self) -> None:
        for partition, record in self._new_gaps.items():
            content = exact_encoder.encode(self._gaps[partition])
            self._add(_gap_digest(partition), record.position, record, content, "change")
        notes = self._notes
        self._forget()
        if notes:
            self._query(_NOTE, exact_encoder.encode(notes).decode())

    def prune(self) -> None:
        """With the memory turned off all of it goes, as it would be out of date when turned on again."""
        if not self._cleared:
            while self._query(_PRUNE, not self._enabled) == [(PRUNE_ROWS,)]:
                pass
            self._cleared = not self._enabled

    def close(self) -> None:
        self._forget()
        self._pool.close()

    def _forget(self) -> None:
        self._notes, self._noted, self._gaps, self._new_gaps = [], set(), {}, {}

    def _cut_off(self, lane: str, record: Record, entry: int) -> bool:
        """Whether a gap since that entry may hide a change. An empty entry in the gap says so for good."""
        if record.partition not in self._gaps:
            rows = self._query(_RECALL, _gap_digest(record.partition), record.position)
            self._gaps[record.partition] = tuple(exact_json.decode(rows[0][1])) if rows else (0, 0)
        after, until = self._gaps[record.partition]
        # A record of another epoch has none of this one's offsets.
        same_epoch = after >> OFFSET_BITS == record.epoch
        if not (same_epoch and entry < after - 1 and record.offset < until):
            return False
        missed = record._replace(offset=record.offset - (record.position - after) - 1)
        self._add(lane, missed.position, missed, None, "change")
        return True

    def _add(self, lane: str, position: int, record: Record, content: bytes | None, kind: str) -> None:
        self._noted.add(lane)
        place = {"position": position, "partition": record.partition, "kafka_offset": record.offset}
        self._notes.append({"lane": lane, **place, "content": content, "kind": kind})

    def _query(self, query: str, *arguments: object) -> list[Any]:
        try:
            with self._pool.borrow(self._target) as connection:
                return connection.alone(query, [self._config.name, self._target, *arguments])
        except psycopg.Error as error:
            self.close()
            cause = complaint(error)
            raise LanewayError(f"the ledger is unavailable: {cause}") from None
        except LanewayError as error:  # Not this release's format.
            raise Halt(str(error)) from None


def _gap_digest(partition: int) -> str:
    return blake2b(b"%d" % partition, digest_size=16, person=b"gap").hexdigest()


def move_digest(move: bytes) -> str:
    return blake2b(move, digest_size=16, person=b"move").hexdigest()
