"""A row per record, in the user's own table. One transaction moves a batch's fences and writes its rows.

A batch is first written whole, in a few statements. If any event is at fault, that is rolled back, and the
server goes through the batch one event at a time (`sift.sql`).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import psycopg
from pydantic import Field

from ..schemas.event import Event, KeyValue, exact_json
from ..schemas.postgres import Connection, connect
from ..schemas.settings import Dsn, Schema, Settings, Text
from .base import APPLIED, STALE, OptionError, Outcome, Reject, Retry, Sink, SinkContext, Status
from .ordering import write_around
from .postgres_batch import in_lane_order, keys_and_heads, payloads
from .postgres_columns import Filling, Memory, fill, remember
from .postgres_errors import AMBIGUOUS, fault, is_outage, outage
from .postgres_fences import install
from .postgres_reading import Queries
from .postgres_table import Cursor, find_table, literal, quoted, read_table, sql_file
from .reading import Columns, Readable, StoredKey

MAX_DEADLOCK_TRIES = 3
MAX_STATEMENTS = 200  # Past this many round trips for a batch, the server's own loop is the better way.
Result = TypeVar("Result")


class PostgresOptions(Settings):
    dsn: Dsn = Field(description="The database that holds the table.")
    table: Text = Field(description="The table, as it is written in SQL.")
    tenant_column: Text | None = Field(None, description="The column that receives the event's tenant.")
    fence_schema: Schema = Field("laneway", description="Where the sink keeps its fences.")


class _OneByOne(Exception):
    """The batch cannot be handled whole, mostly because some event may be at fault."""


class PostgresSink(Sink, Readable):
    Options = PostgresOptions
    layout = ("table", "tenant_column")
    tombstone = "a fence row with the key, type, tenant and version"
    ordered = True

    def __init__(self, options: PostgresOptions, context: SinkContext) -> None:
        keys = {frozenset(key) for key in context.keys.values()}
        if len(keys) != 1:
            raise OptionError("types", "the types of one table need the same key fields; use a target each")
        self._key = keys.pop()
        self._options, self._context = options, context
        self._connection: Connection | None = None
        self._name = options.table
        self._shape = ""
        self._known = Memory()

    def open(self) -> None:
        try:
            purpose = f"sink {self._context.target}"
            self._connection = connect(self._options.dsn, purpose, self._context.timeout, poolable=True)
            # A plan that was kept from when the tables were empty would scan them once they are not.
            self._connection.prepare_threshold = None
            self._cursor = Cursor(self._connection)
            if self._value("SHOW transaction_read_only") == "on":
                raise psycopg.errors.ReadOnlySqlTransaction("the database is read-only")
            self._name = find_table(self._cursor, self._options.table)
            self._read_table()
            install(self._connection, self._options.fence_schema)
        except psycopg.Error as error:
            raise outage(error, self._name) from None
        self._begin = sql_file("begin").format(
            preamble=self._connection.preamble,
            table=self._name,
            table_text=literal(self._name),
            lock_ms=math.ceil(self._context.timeout * 500),
        )

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def write(self, events: Sequence[Event]) -> Sequence[Outcome]:
        with suppress(_OneByOne, Reject, Retry):
            return self._transact(self._write_whole, events, suspect=AMBIGUOUS)
        return write_around(events, self._unidentified(events), partial(self._transact, self._sift))

    def versions(self, events: Sequence[Event]) -> Sequence[int | None]:
        return self._ask(self._versions, events)

    def read(self, events: Sequence[Event]) -> Sequence[dict[str, Any] | None]:
        return self._ask(partial(self._rows, stored=True), events)

    def expected(self, events: Sequence[Event]) -> Sequence[dict[str, Any] | None]:
        plain = super().expected(events)
        rows = iter(self._ask(partial(self._rows, stored=False), [e for e in events if not e.deleted]))
        return [None if data is None else next(rows) or data for data in plain]

    def keys(self, page_size: int) -> Iterator[Sequence[StoredKey]]:
        after: list[str] = []

        def page(_: object) -> list[Any]:
            return self._cursor.execute(self._statements.page(not after), [page_size, *after]).fetchall()

        while rows := self._transact(page, ()):
            after = rows[-1][3]
            found = []
            for text, tenant, owner, _ in rows:
                stored = StoredKey(exact_json.decode(text), tenant=tenant).owned(owner, self._context.keys)
                if stored and all(isinstance(value, KeyValue) for value in stored.key.values()):
                    found.append(stored)
            if found:
                yield found

    def reopen(self, events: Sequence[Event]) -> None:
        def lower(batch: Sequence[Event]) -> list[None]:
            self._cursor.execute(self._statements.reopen, keys_and_heads(batch))
            return [None] * len(batch)

        self._ask(lower, events)

    def columns(self) -> Columns:
        def look(_: object) -> Columns:
            return Columns(frozenset({*self._table.columns, *self._table.generated}), self._memory().carried)

        return self._transact(look, ())

    def release(self, column: str) -> str:
        carried = quoted(self._options.fence_schema, "carried_columns")
        return (
            f"drop it, or to keep it as your own run DELETE FROM {carried}"
            f" WHERE relation = {literal(self._name)}::regclass AND name = {literal(column)}"
        )

    def advice(self) -> list[str]:
        fences = quoted(self._options.fence_schema, "fences")
        try:
            query = sql_file("advice").format(fences=fences)
            return [line for (line,) in self._cursor.execute(query, [self._name, fences])]
        except psycopg.Error as error:
            raise outage(error, self._name) from None

    def _read_table(self) -> None:
        self._table = read_table(self._cursor, self._name, sorted(self._key), self._options.tenant_column)
        self._statements = Queries(self._table, self._options.fence_schema)

    def _ask(
        self, query: Callable[[Sequence[Event]], Sequence[Result]], events: Sequence[Event]
    ) -> list[Result | None]:
        """An answer for each event, or None for one that does not fit the table's columns."""
        try:
            return list(self._transact(query, events, suspect=AMBIGUOUS)) if events else []
        except (_OneByOne, Reject):
            half = len(events) // 2
            return self._ask(query, events[:half]) + self._ask(query, events[half:]) if half else [None]

    def _transact(
        self, work: Callable[[Sequence[Event]], Result], events: Sequence[Event], suspect: Sequence[str] = ()
    ) -> Result:
        tries = 1
        while True:
            try:
                with self._transaction():
                    return work(events)
            except psycopg.Error as error:
                if error.sqlstate in suspect:
                    raise _OneByOne from None
                if not is_outage(error):
                    raise fault(self._table, error.sqlstate or "", error.diag.message_primary or "") from None
                if error.sqlstate not in ("40001", "40P01") or tries == MAX_DEADLOCK_TRIES:
                    raise outage(error, self._name) from None
                tries += 1

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        cursor, known = self._cursor, self._known
        try:
            cursor.execute(self._begin)
            while cursor.nextset():
                pass
            if (shape := cursor.fetchall()[0][0]) != self._shape:
                self._read_table()
                self._shape = shape
                self._known = known = Memory()
            yield
            cursor.execute("COMMIT")
        except BaseException:
            self._known = known
            with suppress(psycopg.Error):
                cursor.connection.rollback()
            raise

    def _write_whole(self, events: Sequence[Event]) -> Sequence[Outcome]:
        statements, execute = self._statements, self._cursor.execute
        if self._unidentified(events):
            raise _OneByOne
        batch = keys_and_heads(events)
        stale = set(self._value(statements.claim, batch))
        fresh = [event for index, event in enumerate(events) if index not in stale] if stale else events
        groups = in_lane_order(fresh)
        if len(groups) > MAX_STATEMENTS:
            raise _OneByOne
        for group in groups:
            rows = batch if group is events else keys_and_heads(group)
            if group[0].deleted:
                execute(statements.delete, rows)
            else:
                heads = rows[1] if self._table.tenant else False
                filling = self._fill(group)
                execute(statements.upsert(filling), [rows[0], heads, filling.payloads])
        shared = fresh and self._value(statements.shared)  # Mostly not, and then the batch need not travel.
        if shared and self._value(statements.collides, keys_and_heads(fresh) if stale else batch):
            raise _OneByOne
        if not stale:
            return [APPLIED] * len(events)
        return [STALE if index in stale else APPLIED for index in range(len(events))]

    def _sift(self, events: Sequence[Event]) -> Sequence[Outcome]:
        numbers: dict[bytes, int] = {}
        lanes = [numbers.setdefault(event.lane, len(numbers)) for event in events]
        filling = self._fill(events)
        self._cursor.execute(
            "SELECT count(set_config('laneway.' || name, value, true)) FROM"
            " (VALUES ('keys', $1), ('heads', $2), ('payloads', $3), ('lanes', $4)) AS input (name, value)",
            [*keys_and_heads(events), filling.payloads, str(lanes)],
        )
        self._cursor.execute(self._statements.sift(filling))
        return [
            Status(found) if isinstance(found, str) else fault(self._table, *found)
            for found in self._value("SELECT current_setting('laneway.outcomes')::json")
        ]

    def _versions(self, events: Sequence[Event]) -> Sequence[int | None]:
        return [row[0] for row in self._cursor.execute(self._statements.versions, keys_and_heads(events))]

    def _rows(self, events: Sequence[Event], stored: bool) -> Sequence[dict[str, Any] | None]:
        queries, batch = self._statements, keys_and_heads(events)
        known = self._memory()
        if stored:
            rows = self._cursor.execute(queries.stored(), batch)
        else:
            rows = self._cursor.execute(queries.expected(), [*batch, payloads(events)])
        pairs = zip(rows, events, strict=True)
        return [row and queries.comparable(row, e, self._context, known, stored) for (row,), e in pairs]

    def _unidentified(self, events: Sequence[Event]) -> dict[int, Reject]:
        """The events that name no row. A null in a unique index would add a row with each write."""
        key, per_tenant = self._key, self._table.per_tenant
        return {
            index: Reject(f"the record's key must have the fields {sorted(key)}", code="missing_key")
            if event.key.keys() != key
            else Reject(f"{self._name} is keyed by tenant, and this event has none", code="missing_tenant")
            for index, event in enumerate(events)
            if event.key.keys() != key or (per_tenant and not event.tenant)
        }

    def _fill(self, events: Sequence[Event]) -> Filling:
        schema = self._options.fence_schema
        filling, self._known = fill(self._cursor, schema, self._table, self._context, self._known, events)
        return filling

    def _memory(self) -> Memory:
        return remember(self._cursor, self._options.fence_schema, self._table, Memory())

    def _value(self, query: str, parameters: Sequence[object] | None = None) -> Any:
        return self._cursor.execute(query, parameters).fetchall()[0][0]
