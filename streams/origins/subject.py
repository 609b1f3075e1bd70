"""The one record that an operator names by its type and key."""

from typing import Any

from ...runtime.postgres import Connection
from ...schemas.commands import Refusal, validated
from ...schemas.config import Config
from ...schemas.events.event import Event, KeyValue
from ...schemas.events.wire import record_id, record_parts, subject_of
from . import origins_of
from .base import Chunk, Reading
from .scope import Scope
from .tables import Key, describe_table, refusing

BUSY_SECONDS = 5.0


class Subject:
    """Raises `Refusal` for a key that names no record, or one that is locked."""

    def __init__(
        self, config: Config, source: Connection, type: str, written: Any, tenant: str | None
    ) -> None:
        self.type, [self.origin] = type, origins_of(Reading(config, source, delivers=False), [type])
        settings = config.all_types[type]
        if settings.tenant and tenant is None:
            raise Refusal(f"'{type}' has tenants; give --tenant, or --tenant '' for a record without one")
        if tenant and settings.table and not settings.tenant:
            raise Refusal(f"'{type}' has no tenants; leave --tenant out")
        scope = validated(Scope, {"keys": [written]})
        self._table = describe_table(source, config, type) if settings.table else None
        #: What its row would be sent as, or its delete. None for a type without a table.
        self.state: Event | None = None
        if table := self._table:
            [key] = scope.keys_in(table.key)
            self._key: Key = ({table.tenant: tenant or None} if table.tenant else {}) | key
            self.state = self._look()
            self.record = self.state.record
        else:
            [key] = scope.keys_in(settings.key or ())
            self.record = record_id(type, tenant, subject_of(typed_key(written, key)))
        _, self.tenant, self.key_json = record_parts(self.record)

    def row_exists(self) -> bool:
        """Now. In a transaction, that stays so until its end, unless the table is streamed."""
        return self._table is not None and not self._look().deleted

    def _look(self) -> Event:
        found: list[Event] = []

        def take(chunk: Chunk) -> list[Key]:
            found.extend(chunk.events)
            return chunk.busy

        with refusing(f"this is no key of '{self.type}'"):
            if self.origin.work_through(self.origin.reread([self._key]), take, BUSY_SECONDS):
                raise Refusal("an open transaction is writing this record; run this again once it has ended")
        return found[0]


def typed_key(written: Any, key: Key) -> dict[str, KeyValue]:
    return written if isinstance(written, dict) else dict.fromkeys(key, _guess(written))


def _guess(written: str) -> KeyValue:
    """A published key's type is declared nowhere. What is spelt as a whole number is taken for one."""
    digits = written.removeprefix("-")
    plain = digits.isascii() and digits.isdigit() and len(digits) < 40 and str(int(written)) == written
    return int(written) if plain else written
