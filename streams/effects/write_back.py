"""Writes a result into the source database, and keeps the events that this causes from calling the API."""

import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

from ...outbox.capture.registry import Type, stored
from ...outbox.queries import schema_of
from ...outbox.relays.wal.signals import is_stamping
from ...runtime import postgres, sharing
from ...runtime.errors import suggest
from ...runtime.functions import load_function
from ...runtime.postgres import complaint
from ...schemas.config import Config
from ...schemas.events.event import exact_encoder
from ...schemas.events.wire import record_id, subject_of
from ...sinks.effect import Result
from ...sinks.effect_options import REMOTE_ID
from ...sinks.user_code import failure_of, is_async
from ..ledger.stored import record_digest

STATEMENT_SECONDS = 10
#: Below Postgres' default deadlock_timeout, so that the application is never the victim.
LOCK_WAIT = "500ms"
_COLUMNS_TURN = threading.Lock()
# A row that we can see though its transaction is in progress is our own, also if a subtransaction wrote it.
_OWN_EVENTS = """
    SELECT version FROM {schema}.outbox
    WHERE version > %s AND (lower(type), subject, coalesce(tenant, '')) = (lower(%s), %s, %s)
      AND pg_xact_status((pg_current_xact_id()::text::bigint - age(xmin))::text::xid8) = 'in progress'
"""
_NOTE_ECHOES = """
    INSERT INTO echoes (version, target_id, record)
    SELECT unnest(%s::bigint[]), id, %s FROM targets WHERE (deployment, name) = (%s, %s)
    ON CONFLICT DO NOTHING
"""


class WriteBack:
    def __init__(self, config: Config, target: str, written: str | Mapping[str, str]) -> None:
        self._config, self._target, self._written = config, target, written
        connect = partial(_connect, config)
        # A function may hang, or change its session, so it shares with no other target.
        if isinstance(written, str):
            self._pool, self.turn = sharing.Pool(connect, 1), threading.Lock()
        else:
            self._pool, self.turn = sharing.Pool.of("write-back", connect, 1), _COLUMNS_TURN
        self._statements: dict[str, sql.Composed] = {}
        self._types: dict[str, Type] = {}
        self._function: Callable[[Result], Any] | None = None
        try:
            if isinstance(written, str):
                file = Path(config.source)
                self._function = load_function(written, file.absolute().parent if file.is_file() else None)
                if is_async(self._function):
                    raise ValueError(f"{written} is async; write a plain function, as its connection is one")
            else:
                with sharing.connect(config.source_dsn, "write-back") as source:
                    self._types = stored(source, config)
                    for name in config.target(target).types:
                        self._statements[name] = _update(config, source, name, written)
        except ValueError as error:
            raise config.error(f"targets.{target}.write_back", error) from None

    def deliver(
        self, results: Sequence[Result], books: postgres.Connection
    ) -> Generator[str | None, None, None]:
        with self._pool.borrow(self._target) as source:
            yield from self._deliver(source, results, books)

    def close(self) -> None:
        self._pool.close()

    def _deliver(
        self, source: postgres.Connection, results: Sequence[Result], books: postgres.Connection
    ) -> Generator[str | None, None, None]:
        schema = schema_of(self._config)
        [(before,)] = source.execute(f"SELECT last_value FROM {schema}.versions").fetchall()
        for result in results:
            problem = None
            try:
                with source.transaction():
                    if self._write(source, result):
                        self._note_echoes(source, books, result, before)
            except psycopg.Error as error:
                if source.closed or books.closed:
                    raise
                problem = complaint(error)
            except (Exception, SystemExit) as error:
                problem = str(failure_of(error, str(self._written), []))
            yield problem

    def _write(self, source: postgres.Connection, result: Result) -> bool:
        """Whether it may have changed anything."""
        if self._function:
            self._function(replace(result, connection=source))
            return True
        assert not isinstance(self._written, str)
        known = {**result.result, REMOTE_ID: result.remote_id}
        if result.operation == "delete":  # The row is still there if it only stopped matching `where`.
            values = dict.fromkeys(self._written)
        else:  # A field that this reply lacks keeps its column as it is.
            values = {column: known[name] for column, name in self._written.items() if name in known}
        if (statement := self._statements.get(result.type)) is None:  # The target has lost the type since.
            return False
        key: dict[str, Any] = dict(result.key)
        if tenant := self._config.types[result.type].tenant:
            key[tenant] = result.tenant
        kind = self._types[result.type.lower()]
        arguments = {
            "values": exact_encoder.encode(values).decode(),
            "key": exact_encoder.encode({kind.column(field): key[field] for field in key}).decode(),
        }
        return source.execute(statement, arguments).rowcount > 0

    def _note_echoes(
        self, source: postgres.Connection, books: postgres.Connection, result: Result, before: int
    ) -> None:
        """Before the source commits, so the ledger knows them before they can arrive."""
        subject, query = subject_of(result.key), _OWN_EVENTS.replace("{schema}", schema_of(self._config))
        own = [v for (v,) in source.execute(query, [before, result.type, subject, result.tenant or ""])]
        if is_stamping(source, self._config):  # They have no versions yet, so they go by their causes.
            xid = source.execute("SELECT pg_current_xact_id_if_assigned()::text::bigint").fetchall()[0][0]
            own = [-cause for cause in (*own, xid) if cause]
        if own:
            record = record_digest(record_id(result.type, result.tenant, subject))
            books.execute(_NOTE_ECHOES, [own, record, self._config.name, self._target])


def _connect(config: Config) -> postgres.Connection:
    settings = {"lock_timeout": LOCK_WAIT, "timezone": "UTC"}
    return postgres.connect(config.source_dsn, "write-back", STATEMENT_SECONDS, settings=settings)


def _update(
    config: Config, source: postgres.Connection, name: str, columns: Mapping[str, str]
) -> sql.Composed:
    """Raises ValueError. Values reach their columns' types through JSON, as they left them."""
    found = source.execute(
        "SELECT relation::text, key, tenant, array(SELECT attname::text FROM pg_attribute"
        " WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped)"
        f" FROM {schema_of(config)}.types WHERE folded = lower(%s) AND relation IS NOT NULL",
        [name],
    ).fetchone()
    if found is None:
        raise ValueError(f"the type '{name}' has no table; name a function, as \"module:function\"")
    table, key, tenant, present = found
    kind = stored(source, config)[name.lower()]
    key, tenant = [kind.column(field) for field in key], tenant and kind.column(tenant)
    for column in columns:
        if column not in present:
            raise ValueError(f"{table} has no column '{column}'; {suggest(column, present)}")
        if column in (*key, tenant):
            raise ValueError(f"'{column}' says which record a row is; write back to another column")

    def each(pattern: str, names: Sequence[str], joint: str = ", ") -> sql.Composed:
        return sql.SQL(joint).join(
            sql.SQL(pattern).format(_plain(sql.Identifier(n).as_string())) for n in names
        )

    matches = each("r.{0} = (k).{0}", key, " AND ")
    if tenant:
        matches += each(" AND r.{0} IS NOT DISTINCT FROM (k).{0}", [tenant])
    # Laid over a row of the table rather than over nulls, which a column's domain may refuse.
    return sql.SQL(
        "UPDATE {table} r SET ({columns}) = (SELECT {columns} FROM json_populate_record(r.*, %(values)s))"
        " FROM (SELECT json_populate_record(one.*, %(key)s) FROM {table} one LIMIT 1) wanted (k)"
        " WHERE {matches} AND (SELECT ROW({columns})::text FROM json_populate_record(r.*, %(values)s))"
        " <> ROW({current})::text"
    ).format(
        table=_plain(table),
        columns=each("{0}", [*columns]),
        current=each("r.{0}", [*columns]),
        matches=matches,
    )


def _plain(quoted: str) -> sql.SQL:
    """A name that Postgres has quoted. Its `%` is no placeholder."""
    return sql.SQL(quoted.replace("%", "%%"))
