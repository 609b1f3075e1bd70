"""Which versions can still be committed, and so where a search of the outbox may start."""

import time

from ....runtime.postgres import Connection
from ....schemas.config import Config
from ...queries import schema_of, source

LIFT_SECONDS = 0.25


class OpenWriters:
    """The transactions that had drawn a version at the first look. Later ones draw higher versions."""

    def __init__(self, sequence: str) -> None:
        self._sequence = sequence
        self._found: dict[str, int | None] | None = None

    def look(self, connection: Connection) -> dict[str, int | None]:
        """Those still open, with their process ids."""
        rows, before = connection.execute(source("writers"), [self._sequence]), self._found
        self._found = {name: pid for name, pid in rows if before is None or name in before or pid is None}
        return self._found


class Floor:
    """No row below it is in the outbox, and none ever will be.

    While any snapshot stays open, as pg_dump's does, Postgres keeps every deleted row. A search from the
    bottom would pass over all of them each time.
    """

    def __init__(self, connection: Connection, config: Config) -> None:
        self._connection, self._schema = connection, schema_of(config)
        self.version = 0
        self._candidate: tuple[int, OpenWriters] | None = None
        self._lift_at = 0.0

    def lift(self) -> None:
        if time.monotonic() < self._lift_at:
            return
        self._lift_at = time.monotonic() + LIFT_SECONDS
        # In this order: the sequence, whoever may hold one of its numbers, and what they have committed.
        if self._candidate is None:
            sequence = f"{self._schema}.versions"
            [(last,)] = self._connection.execute("SELECT pg_sequence_last_value(%s::regclass)", [sequence])
            self._candidate = (last or 0) + 1, OpenWriters(sequence)
        ceiling, writers = self._candidate
        if not writers.look(self._connection):
            query = f"SELECT least(min(version), %s) FROM {self._schema}.outbox WHERE version >= %s"
            [(self.version,)] = self._connection.execute(query, [ceiling, self.version])
            self._candidate = None
