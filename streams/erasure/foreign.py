"""A foreign topic's record, for an erasure. Only the topic's owner can delete it, and must have done so."""

from contextlib import closing
from typing import Any

from ...runtime.postgres import Connection
from ...schemas.commands import Refusal, validated
from ...schemas.config import Config
from ...schemas.config.sources import OFFSET_BITS
from ...schemas.events.event import Event, Unreadable
from ...schemas.events.wire import record_parts, subject_of
from ..ledger import stored
from ..ledger.erasures import noted_as
from ..origins.base import Reading
from ..origins.scope import Scope
from ..origins.subject import typed_key
from ..origins.topics import ForeignOrigin
from ..rules.suspects import lane_token
from ..sources.decoder import SourceDecoder
from ..sources.erased import place_name
from ..sources.memory import move_digest
from ..topics.erasure_log import log_erasure

_TARGETS = "SELECT id FROM targets WHERE deployment = %(deployment)s"
_NAME_HELD = f"""
    UPDATE held h SET record = %(record)s, type = %(type)s, tenant = %(tenant)s, subject = %(subject)s,
        version = 0
    FROM lanes l WHERE l.id = h.lane_id AND l.digest = %(lane)s AND l.partition = %(partition)s
      AND l.target_id IN ({_TARGETS}) AND h.record IS NULL AND h.kafka_offset < %(offset)s
"""
_NAME_LETTERS = f"""
    UPDATE dead_letters SET type = %(type)s, tenant = %(tenant)s, subject = %(subject)s, version = 0
    WHERE target_id IN ({_TARGETS}) AND (token, link_key, partition) = (%(token)s, %(text)s, %(partition)s)
      AND subject IS NULL AND kafka_offset < %(offset)s
"""
_VALUES = f"""
    DELETE FROM large_values WHERE target_id IN ({_TARGETS}) AND lane = %(lane)s AND position <= %(position)s
"""
# The delete itself can hold the row, as Debezium's `before` does.
_OWN_LETTERS = f"""
    UPDATE dead_letters SET value = NULL, headers = '\\x90', error_code = 'erased',
        error = 'the record was erased', publish_at = NULL
    WHERE target_id IN ({_TARGETS}) AND (type, subject, version) = (%(type)s, %(subject)s, %(version)s)
      AND tenant IS NOT DISTINCT FROM %(tenant)s AND status <> 'dead'
    RETURNING (SELECT name FROM targets t WHERE t.id = target_id), status
"""


class ForeignRecord:
    """It reads the whole topic. Raises `Refusal` unless the record's last event there is a delete."""

    def __init__(
        self, config: Config, source: Connection, type: str, written: Any, tenant: str | None
    ) -> None:
        self._config, self._type, self._settings = config, type, config.sources[type]
        if self._settings.tenant and not tenant:
            raise Refusal(f"'{type}' has tenants; give --tenant")
        if tenant and not self._settings.tenant:
            raise Refusal(f"'{type}' has no tenants; leave --tenant out")
        target = next((name for name in config.target_names if config.source_of(name) == type), None)
        if target is None:
            raise Refusal(f"no target reads the source '{type}', so none can be given its delete")
        [key] = validated(Scope, {"keys": [written]}).keys_in(self._settings.key)
        self.origin = ForeignOrigin(Reading(config, source, target=target), [type])
        chunk = self.origin.reread([key | {"": tenant or None}])
        assert chunk.end.topic is not None
        self._topic, self._ends = chunk.end.topic, chunk.end.offsets
        if not chunk.events:
            raise Refusal(
                f"{self._settings.topic} retains no record with this key that can be read; check its "
                "spelling, or have the topic's owner send a delete for it"
            )
        # 7 and "7" are two records. Where the topic has one of them, that one is meant.
        exact = subject_of(typed_key(written, key))
        self.delete = max(chunk.events, key=lambda event: record_parts(event.record)[2] == exact)
        self.record = self.delete.record
        _, self.tenant, self.key_json = record_parts(self.record)
        #: By partition and lane, the offset after the record's last event.
        self._lanes: dict[tuple[int, bytes], int] = {}
        #: Those of them whose Kafka key names this record and no other.
        self._own: set[tuple[int, bytes]] = set()
        self._moves: set[bytes] = set()
        with closing(SourceDecoder(config, target, self._topic.partitions)) as reader:
            self._require_delete(self._survey(reader))

    def note(self, ledger: Connection) -> None:
        """From now on no reader takes the earlier events from the topic."""
        config, id = self._config, self._topic.id
        log_erasure(ledger, config, noted_as(config, self.delete), self.delete.version, self.record)
        for (partition, lane), offset in self._lanes.items():
            log_erasure(ledger, config, place_name(id, partition, self.record), offset)
            if (partition, lane) in self._own:
                name = place_name(id, partition, lane)
                log_erasure(ledger, config, name, self._before_delete(partition, lane))

    def name_unreadable(self, ledger: Connection) -> None:
        """Give its name to what is parked in its own lanes and was too damaged to have one."""
        for partition, lane in self._own:
            values = self._names() | {
                "partition": partition,
                "offset": self._before_delete(partition, lane),
                "lane": stored.lane_digest(lane),
                "token": lane_token(lane),
                "text": stored.link_key_text(lane),
            }
            ledger.execute(_NAME_HELD, values)
            ledger.execute(_NAME_LETTERS, values)

    def purge(self, ledger: Connection) -> list[str]:
        """What only a source leaves in the ledger. Returns the targets in which the delete was discarded."""
        names, epoch = self._names(), self._settings.epoch << OFFSET_BITS
        values = [(stored.lane_digest(lane), epoch + offset) for (_, lane), offset in self._lanes.items()]
        for lane, position in values + [(move_digest(move), 0) for move in self._moves]:
            ledger.execute(_VALUES, names | {"lane": lane, "position": position})
        return [name for name, status in ledger.execute(_OWN_LETTERS, names) if status == "discarded"]

    def _names(self) -> dict[str, Any]:
        return {
            "deployment": self._config.name,
            "record": stored.record_digest(self.record),
            "type": self._type,
            "tenant": self.tenant,
            "subject": self.key_json,
            "version": self.delete.version,
        }

    def _before_delete(self, partition: int, lane: bytes) -> int:
        delete = self.delete
        same = (partition, lane) == (delete.partition, delete.lane)
        return delete.offset if same else self._lanes[partition, lane]

    def _survey(self, reader: SourceDecoder) -> Event:
        """Finds its lanes. Returns its last event, or a later one in its own lane that names no record."""
        last, keyed = self.delete, self._settings.format == "debezium"
        keyed = keyed or self._settings.key_place.kind == "key"
        for record, event in self.origin.history(self._ends):
            lane = event.partition, event.lane
            if event.record == self.record:
                self._lanes[lane] = event.offset + 1
                if record.key and (keyed or record.value is None):
                    self._own.add(lane)
                if move := reader.move(record):
                    self._moves.add(move)
            elif not event.record and record.key and lane == (last.partition, last.lane):
                last = max(last, event, key=lambda each: each.offset)
        # A pass of its own, as the lanes of all other records would not fit in memory.
        for _, event in self.origin.history({n: self._ends[n] for n, _ in self._own}):
            if event.record not in ("", self.record):
                self._own.discard((event.partition, event.lane))
        return last if not self.delete.deleted or (last.partition, last.lane) in self._own else self.delete

    def _require_delete(self, last: Event) -> None:
        what = f"the record's last event in {self._settings.topic}"
        where = f"at offset {last.offset} of partition {last.partition}"
        if isinstance(last, Unreadable):
            raise Refusal(f"{what}, {where}, is not known to be a delete: {last.reason}")
        if not last.deleted:
            skipped = ' that null_value = "skip" does not drop' * (self._settings.null_value == "skip")
            raise Refusal(
                f"{what} is an upsert, {where}; only the topic's owner can delete it, so have them send a "
                f"delete{skipped}, and run this again"
            )
