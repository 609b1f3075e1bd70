"""A type's table as a job sees it: its shape, and its keys in the order of their own types."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID

import psycopg
from psycopg import sql
from pydantic import BeforeValidator

from ...outbox.queries import schema_of
from ...runtime.errors import suggest
from ...runtime.postgres import Connection, complaint
from ...schemas.commands import Refusal
from ...schemas.config import Config
from ...schemas.config.filters import Filter, Test
from ...schemas.config.where import as_sql
from ...schemas.events.wire import key_text

#: The key's fields and, if the type has one, the tenant's, each as text that Postgres reads as its column.
Key = dict[str, str | None]
#: SQL about a row called r, and its parameters.
Condition = tuple[str, Sequence[Any]]
#: For each range. Postgres samples whole pages, so this is some tens of them.
CUT_SAMPLE_ROWS = 2000

_DESCRIBE = """
    SELECT t.name, t.declared, t.key, t.tenant, t.columns, c.oid::bigint,
        (pg_identify_object('pg_class'::regclass, c.oid, 0)).identity,
        (SELECT json_object_agg(attname, format_type(atttypid, atttypmod)) FROM pg_attribute
         WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
        array(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND NOT attnotnull),
        (SELECT json_object_agg(field, {schema}.column_of(t, field))
         FROM jsonb_object_keys(t.column_numbers) field),
        (SELECT json_agg((
            SELECT json_agg(attname ORDER BY n)
            FROM unnest(indkey[0:indnkeyatts - 1]) WITH ORDINALITY k (at, n)
            JOIN pg_attribute ON attrelid = c.oid AND attnum = at HAVING bool_and(attnotnull)
         ) ORDER BY indisprimary DESC, indexrelid) FROM pg_index
         WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL)
    FROM {schema}.types t LEFT JOIN pg_class c ON c.oid = t.relation WHERE t.folded = %s
"""
# ORDER BY finds an extension type's order by itself, but `>` only through the search path. If the two
# differed, a scan would skip rows.
_REACH_OPERATORS = """
    SELECT set_config('search_path', concat_ws(', ', nullif(current_setting('search_path'), ''),
        string_agg(DISTINCT base.typnamespace::regnamespace::text, ', ')), false)
    FROM pg_attribute JOIN pg_type declared ON declared.oid = atttypid
    JOIN pg_type base ON base.oid = coalesce(nullif(declared.typbasetype, 0), declared.oid)
    JOIN pg_namespace n ON n.oid = base.typnamespace
    WHERE attrelid = %s::oid AND attnum > 0 AND n.nspname <> ALL (current_schemas(true)) HAVING count(*) > 0
"""


def _as_text(value: object) -> str:
    if isinstance(value, float):
        value = Decimal(repr(value))
    if not isinstance(value, str | int | Decimal):
        raise ValueError("must be a text, a number or a boolean")
    if isinstance(value, Decimal) and not (value.is_finite() and abs(value.adjusted()) < 1000):
        raise ValueError("is too large a number; write it as text")
    text = format(value, "f") if isinstance(value, Decimal) else key_text(value)
    if "\0" in text or text.encode(errors="replace").decode() != text:
        raise ValueError("holds U+0000 or half a surrogate pair; remove it")
    return text


#: A column's value in an intent. It has one spelling, so that 7 and "7" are the same intent.
Value = Annotated[str, BeforeValidator(_as_text)]


def quoted(name: str) -> str:
    """For a statement that is given parameters."""
    return sql.Identifier(name).as_string().replace("%", "%%")


def condition(tree: Filter) -> Condition:
    return as_sql(tree, lambda column: f"r.{quoted(column)}")


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """What Postgres holds against a caller's values or our rights is a `Refusal`."""
    try:
        yield
    except (
        psycopg.DataError,
        psycopg.ProgrammingError,
        psycopg.IntegrityError,
        psycopg.NotSupportedError,
    ) as no:
        raise Refusal(f"{what}: {complaint(no)}") from None


def type_name(config: Config, written: str, sources_too: bool = False) -> str:
    known = config.all_types if sources_too else config.types
    for name in known:
        if name.lower() == written.lower():
            return name
    raise Refusal(f"{config.source} has no type '{written}'; {suggest(written, known)}")


@dataclass(frozen=True)
class Table:
    type: str
    name: str
    """Quoted, for a statement that is given parameters."""
    key: list[str]
    tenant: str | None
    columns: dict[str, str]
    """Each column's SQL type."""
    nullable: set[str]
    fields: dict[str, str]
    """The column behind each field of a `Key`. They differ after a rename."""
    order: list[str]
    """The fields of the unique index that a scan follows."""
    shape: str

    def column(self, field: str) -> str:
        return f"r.{quoted(self.fields[field])}"

    def compare(self, operator: str, key: Mapping[str, str | None]) -> Condition:
        """With a whole key, or with the first fields of `order`."""
        fields = [field for field in self.order if field in key]
        paths = tuple((self.fields[field],) for field in fields)
        return condition(Test(paths, operator, tuple(key[field] for field in fields)))

    def select(self, what: str, conditions: Sequence[Condition]) -> tuple[str, list[Any]]:
        where, values = _all_of(conditions)
        return f"SELECT {what} FROM {self.name} r WHERE {where}", values

    def scan(
        self,
        source: Connection,
        after: Key | None,
        limit: int,
        conditions: Sequence[Condition] = (),
        lock: str = "",
        skip: int = 0,
    ) -> list[Key]:
        """The next keys."""
        conditions = [*conditions, self.compare(">", after)] if after else conditions
        selection, values = self.selection(conditions, limit)
        rows = f"{self.name} r {selection} {lock}"
        if skip:  # So that the rows that are passed over are not turned into text.
            columns = ", ".join(dict.fromkeys(map(self.column, self.fields)))
            rows = f"(SELECT {columns} FROM {rows} OFFSET {skip}) r"
        return self._keys(source, f"SELECT {self._texts} FROM {rows}", values)

    def selection(self, conditions: Sequence[Condition], limit: int) -> tuple[str, list[Any]]:
        """What follows FROM, for the first rows in the order of a scan."""
        where, values = _all_of(conditions)
        return f"WHERE {where} ORDER BY {self._ordering} LIMIT {limit}", values

    def sample(self, source: Connection, seed: UUID, percent: float, skip: int, limit: int) -> list[Key]:
        """A seed gives the same keys in the same order, so a sample can be taken in steps."""
        query = (
            f"SELECT {self._texts} FROM {self.name} r TABLESAMPLE SYSTEM (%s::real) REPEATABLE (%s)"
            f" ORDER BY md5(concat_ws(' ', %s::text, {self._texts})) OFFSET %s LIMIT %s"
        )
        return self._keys(source, query, [percent, seed.int % 2**31, seed.hex, skip, limit])

    def cuts(self, source: Connection, count: int) -> list[tuple[Key, Key]]:
        """Where to divide it into about that many ranges: the last key of one, and the first of the next."""
        percent = min(100 * CUT_SAMPLE_ROWS * count / max(self.estimate(source), 1), 100.0)
        query = f"SELECT {self._texts} FROM {self.name} r TABLESAMPLE SYSTEM (%s::real)"
        keys = self._keys(source, f"{query} ORDER BY {self._ordering}", [percent])
        places = sorted({len(keys) * n // count for n in range(1, count)}) if keys else []
        bounds = [{field: key[field] for field in self.order} for key in map(keys.__getitem__, places)]
        return [
            (last, {field: first[field] for field in self.order})
            for last in bounds
            for first in self.scan(source, last, 1)
        ]

    @property
    def _ordering(self) -> str:
        return ", ".join(map(self.column, self.order))

    @property
    def _texts(self) -> str:
        return ", ".join(f"{self.column(field)}::text" for field in self.fields)

    def _keys(self, source: Connection, query: str, values: Sequence[Any]) -> list[Key]:
        rows = source.execute(query, values, prepare=False).fetchall()
        return [dict(zip(self.fields, row, strict=True)) for row in rows]

    def estimate(self, source: Connection, conditions: Sequence[Condition] = ()) -> int:
        """The planner's guess. It also checks the conditions' values."""
        query, values = self.select("", conditions)
        return int(
            source.execute(f"EXPLAIN (FORMAT JSON) {query}", values).fetchall()[0][0][0]["Plan"]["Plan Rows"]
        )

    def type_of(self, column: str) -> str:
        return self.columns[column].replace("%", "%%")

    def rows(self, keys: Sequence[Key]) -> Condition:
        """A FROM item called k, with these keys in their columns' types."""
        typed = ", ".join(f"{quoted(field)} {self.type_of(column)}" for field, column in self.fields.items())
        return f"json_to_recordset(%s) k ({typed})", [json.dumps(keys)]


def describe_table(source: Connection, config: Config, type: str) -> Table:
    """Raises `Refusal`."""
    type = type_name(config, type)
    if config.types[type].table is None:
        raise Refusal(f"the type '{type}' has no table")
    row = source.execute(_DESCRIBE.format(schema=schema_of(config)), [type.lower()]).fetchone()
    if row is None or row[5] is None:
        raise Refusal(f"the table of '{type}' is gone, or was never installed; run `laneway init`")
    name, declared, key, tenant, listed, oid, table, columns, nullable, behind, indexes = row
    fields = {field: behind[field] for field in [*key, *filter(None, [tenant])]}
    named = {column: field for field, column in fields.items()}
    index = next((each for each in indexes or () if each and set(each) <= set(named)), None)
    if index is None or None in named:
        raise Refusal(f"{table} has lost the key of '{type}' or its unique index; run `laneway check`")
    source.execute(_REACH_OPERATORS, [oid])
    carried = {name: kind for name, kind in columns.items() if not listed or name in behind.values()}
    # Without a type's schema, which is shown or not as the search path has it.
    kinds = {name: kind.rpartition(".")[2] for name, kind in carried.items()}
    shape = hashlib.sha256(json.dumps([declared, oid, kinds, index], sort_keys=True).encode()).hexdigest()
    order = [named[column] for column in index]
    return Table(name, table.replace("%", "%%"), key, tenant, columns, {*nullable}, fields, order, shape)


def _all_of(conditions: Sequence[Condition]) -> tuple[str, list[Any]]:
    where = " AND ".join(text for text, _ in conditions) or "true"
    return where, [value for _, values in conditions for value in values]
