"""Numbered SQL migrations. The outbox and the ledger each have a series, as they may live apart."""

from dataclasses import dataclass
from pathlib import Path

from psycopg import sql

from .errors import Halt, LanewayError
from .postgres import Connection

_INIT_LOCK = 0x6C616E65


@dataclass(frozen=True)
class Migrations:
    """The files `NNN_name.sql` of one folder. In them, `@schema@` stands for the quoted schema."""

    component: str
    folder: Path

    def apply(self, connection: Connection, schema: str) -> int:
        """Bring the schema up to date, in one transaction. Returns how many migrations ran."""
        quoted = sql.Identifier(schema).as_string()
        with connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [_INIT_LOCK])
            # Even with IF NOT EXISTS, creating a schema needs a right that its owner may lack.
            if connection.execute("SELECT to_regnamespace(%s)", [quoted]).fetchone() == (None,):
                connection.execute(f"CREATE SCHEMA {quoted}")
            connection.execute(
                f"CREATE TABLE IF NOT EXISTS {quoted}.migrations (component text, version integer,"
                " applied_at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (component, version))"
            )
            current = self._current(connection, schema)
            pending = self._files()[current:]
            for version, file in enumerate(pending, current + 1):
                connection.execute(file.read_text("utf-8").replace("@schema@", quoted))
                connection.execute(
                    f"INSERT INTO {quoted}.migrations VALUES (%s, %s)", [self.component, version]
                )
        return len(pending)

    def outdated(self, connection: Connection, schema: str) -> bool:
        """Whether an earlier release installed it."""
        return 0 < self._current(connection, schema) < len(self._files())

    def verify(self, connection: Connection, schema: str) -> None:
        current, latest = self._current(connection, schema), len(self._files())
        if current < latest:
            state = f"is at version {current} of {latest}" if current else "is not installed"
            raise LanewayError(f"the {self.component} in schema '{schema}' {state}; run `laneway init`")
        # A restore loads the rows first, and then adds the keys and the triggers.
        key = sql.Identifier(schema, "migrations_pkey").as_string()
        if connection.execute("SELECT to_regclass(%s)", [key]).fetchone() == (None,):
            raise LanewayError(f"the schema '{schema}' is being restored, or its restore was cut short")

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9][0-9][0-9]_*.sql"))

    def _current(self, connection: Connection, schema: str) -> int:
        table = sql.Identifier(schema, "migrations").as_string()
        if connection.execute("SELECT to_regclass(%s)", [table]).fetchone() == (None,):
            return 0
        query = f"SELECT coalesce(max(version), 0) FROM {table} WHERE component = %s"
        current: int = connection.execute(query, [self.component]).fetchall()[0][0]
        if current > len(self._files()):
            raise Halt(
                f"the {self.component} in schema '{schema}' has format version {current}, and this release "
                f"knows up to {len(self._files())}; upgrade Laneway"
            )
        return current
