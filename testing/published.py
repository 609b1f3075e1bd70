"""What a test has published or captured, read from the outbox on the test's own connection."""

from typing import Any

from ..outbox.queries import schema_of, statement
from ..outbox.relays.records import BATCH_BYTES, BATCH_ROWS, VERSION, encoded_constants, record_of
from ..runtime.errors import suggest
from ..schemas.config.detached import Source
from ..schemas.events.event import Event
from ..schemas.events.wire import Decoder
from .databases import Borrowed, borrow
from .preparation import prepared

#: The most joined documents that one call makes along one route.
MAX_DOCUMENTS = 1_000_000


class Published:
    """The events since it was made. `database` is a connection, a session, an engine or a URL."""

    def __init__(self, database: Any, config: Source = None) -> None:
        self._database = database
        with borrow(database) as borrowed:
            self._config, self._left_out = prepared(borrowed, config)
            self._schema = schema_of(self._config)
            # No flush empties this table, so an earlier test's key would make this one publish nothing.
            borrowed.rows(f"DELETE FROM {self._schema}.idempotency_keys")
        self.clear()

    def clear(self) -> None:
        """Forget the events so far, such as those of the test's setup."""
        with borrow(self._database) as borrowed:
            self._refresh(borrowed)
            [(self._floor,)] = borrowed.rows(
                f"SELECT coalesce(max(version), 0) + 1 FROM {self._schema}.outbox"
            )

    def events(self, *types: str) -> list[Event]:
        """Of these types, or of all, in the order of their versions. They are as a target would read them."""
        config = self._config
        known = {name.lower(): name for name in config.types}
        for name in types:
            if name.lower() not in known:  # Or a test that expects no events would pass.
                raise ValueError(
                    " ".join([f"no type '{name}'; {suggest(name, config.types)}", *self._left_out])
                )
        decoder = Decoder([known[name.lower()] for name in types] or config.types, config.max_event_bytes)
        query = statement(config, "batch").replace("@wanted@", "true")
        query = query.replace("@rows@", str(BATCH_ROWS)).replace("@bytes@", str(BATCH_BYTES))
        found: list[Event] = []
        floor, constants = self._floor, encoded_constants(config)
        with borrow(self._database) as borrowed:
            self._refresh(borrowed)
            while rows := borrowed.rows(query % floor):
                for row in rows:
                    raw: Any = [None if text is None else text.encode() for text in row]
                    record: Any = record_of(raw, constants)
                    if event := decoder.decode(record[0], record[1], record[2], 0, len(found)):
                        found.append(event)
                floor = int(rows[-1][VERSION]) + 1
        return found

    def _refresh(self, borrowed: Borrowed) -> None:
        """A worker would turn the marks into joined documents, once the transaction had ended."""
        if any(settings.query for settings in self._config.types.values()):
            schema = self._schema
            borrowed.rows(f"UPDATE {schema}.dirty SET due = '-infinity'")
            borrowed.rows(f"SELECT {schema}.refresh(type, route, {MAX_DOCUMENTS}) FROM {schema}.routes")
