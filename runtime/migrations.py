"""Installs a component's SQL. The outbox and the ledger each have their own, as they may live apart.

Migrations change the tables. Today's functions and triggers are then installed over whatever is there. The
number of the last migration stands for both, so a release that changes a function also adds a migration.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from psycopg import sql

from .errors import Halt, LanewayError
from .postgres import Connection

_INIT_LOCK = 0x6C616E65


@dataclass(frozen=True)
class Migrations:
    """The files `NNN_name.sql` of one folder. In all files, `@schema@` stands for the quoted schema."""

    component: str
    folder: Path
    #: Files of the folder `functions` beside it. Postgres wants a function in plain SQL after those it calls.
    functions: tuple[str, ...] = ()

    @cached_property
    def latest(self) -> int:
        return _number(self.files()[-1])

    def files(self, after: int = 0) -> list[Path]:
        """The numbers have gaps, where a migration only defined functions."""
        return sorted(file for file in self.folder.glob("[0-9][0-9][0-9]_*.sql") if _number(file) > after)

    def function_files(self) -> list[Path]:
        return [self.folder.with_name("functions") / f"{name}.sql" for name in self.functions]

    def apply(self, connection: Connection, schema: str) -> None:
        """Bring the schema up to date, in one transaction. If it is, this locks no table."""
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
            if (current := self._current(connection, schema)) < self.latest:
                for file in self.files(current) + self.function_files():
                    connection.execute(file.read_text("utf-8").replace("@schema@", quoted))
                connection.execute(
                    f"INSERT INTO {quoted}.migrations SELECT %s, generate_series(%s::integer, %s)",
                    [self.component, current + 1, self.latest],
                )

    def outdated(self, connection: Connection, schema: str) -> bool:
        """Whether an earlier release installed it."""
        return 0 < self._current(connection, schema) < self.latest

    def verify(self, connection: Connection, schema: str) -> None:
        if (current := self._current(connection, schema)) < self.latest:
            state = f"is at version {current} of {self.latest}" if current else "is not installed"
            raise LanewayError(f"the {self.component} in schema '{schema}' {state}; run `laneway init`")
        # A restore loads the rows first, and then adds the keys and the triggers.
        key = sql.Identifier(schema, "migrations_pkey").as_string()
        if connection.execute("SELECT to_regclass(%s)", [key]).fetchone() == (None,):
            raise LanewayError(f"the schema '{schema}' is being restored, or its restore was cut short")

    def _current(self, connection: Connection, schema: str) -> int:
        table = sql.Identifier(schema, "migrations").as_string()
        if connection.execute("SELECT to_regclass(%s)", [table]).fetchone() == (None,):
            return 0
        query = f"SELECT coalesce(max(version), 0) FROM {table} WHERE component = %s"
        current: int = connection.execute(query, [self.component]).fetchall()[0][0]
        if current > self.latest:
            raise Halt(
                f"the {self.component} in schema '{schema}' has format version {current}, and this release "
                f"knows up to {self.latest}; upgrade Laneway"
            )
        return current


def _number(file: Path) -> int:
    return int(file.name[:3])
