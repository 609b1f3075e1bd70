"""The sink's connection, and what it does to its table as a whole: manage it, and rebuild it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import psycopg

from ...runtime.postgres import Connection, connect
from ...schemas.layout import Layout
from ..base import OptionError, SinkContext
from ..managing import Changes, Manageable, Obstacle
from ..rebuilding import Rebuildable
from .definition import Definition, successor_table
from .errors import outage
from .options import PostgresOptions
from .succession import Succession
from .table import Cursor, find_table, quoted, sql_file


class Tables(Manageable, Rebuildable):
    def __init__(self, options: PostgresOptions, context: SinkContext) -> None:
        if options.manage and options.tenant_column:
            raise OptionError(
                "tenant_column", "a managed table has the type's own tenant column; remove this"
            )
        if context.successor:
            options = options.model_copy(update={"table": successor_table(options.table, context.successor)})
        self._options, self._context = options, context
        self._connection: Connection | None = None

    def changes(self, layout: Layout) -> Changes:
        with self._outages():
            return Definition(Cursor(self._connected()), self._options.table, self._context).changes(layout)

    def follow(self, layout: Layout) -> Obstacle | None:
        self._options = self._options.model_copy(update={"tenant_column": layout.tenant})
        if not (changes := self.changes(layout)).statements:
            return changes.obstacle
        with self._patient() as cursor:
            return Definition(cursor, self._options.table, self._context).follow(layout)

    def identity(self) -> str:
        with self._outages():
            cursor = Cursor(self._connected())
            [(oid,)] = cursor.execute("SELECT $1::regclass::oid", [find_table(cursor, self._options.table)])
        return str(oid)

    def column_names(self) -> set[str]:
        with self._outages():
            cursor = Cursor(self._connected())
            found = cursor.execute(sql_file("columns"), [find_table(cursor, self._options.table)])
            return {row[0] for row in found} - {self._options.tenant_column}

    def owners(self) -> set[str]:
        query = (
            f"SELECT type FROM {quoted(self._options.fence_schema, 'fence_owners')} WHERE relation = $1::oid"
        )
        with self._outages(), suppress(psycopg.errors.UndefinedTable):
            return {type for (type,) in Cursor(self._connected()).execute(query, [self.identity()])}
        return set()

    def prepare(self, successor: str, like: str | None) -> None:
        with self._patient() as cursor:
            self._succession(cursor, successor).prepare(like)

    def switch(self, successor: str) -> None:
        with self._patient() as cursor:
            self._succession(cursor, successor).switch()

    def discard(self, successor: str, former: str) -> None:
        with self._patient() as cursor:
            self._succession(cursor, successor).discard(former)

    def _succession(self, cursor: Cursor, successor: str) -> Succession:
        return Succession(cursor, self._options.table, successor, self._options.fence_schema)

    def _connected(self) -> Connection:
        if self._connection is None:
            self._connection = self._context.once("connection", lambda: self._connect(self._context.timeout))
        return self._connection

    def _connect(self, timeout: float | None) -> Connection:
        with self._outages():
            return connect(self._options.dsn, f"sink {self._context.target}", timeout, poolable=True)

    @contextmanager
    def _patient(self) -> Iterator[Cursor]:
        """Rewriting a large table outlasts any timeout, and would begin again after each."""
        with self._outages(), closing(self._connect(None)) as connection:
            yield Cursor(connection)

    @contextmanager
    def _outages(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise outage(error, self._options.table) from None
