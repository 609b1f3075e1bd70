"""The SQL that reads one table back. Stored and expected rows pass through the same column types."""

from collections.abc import Collection
from typing import Any

from ..schemas.event import Event, exact_json
from .postgres_statements import Statements, fence_identity, stored_value
from .postgres_table import Column, Table, quoted


class Queries(Statements):
    def __init__(self, table: Table, schema: str) -> None:
        super().__init__(table, schema)
        # An identity column that is GENERATED ALWAYS keeps its first value, whatever later events say.
        self._written = [column for column in table.columns.values() if column.updatable]

    def stored(self) -> str:
        row = _as_json({column: f"t.{quoted(column.name)}" for column in (*self._fixed, *self._written)})
        return (
            f"SELECT (SELECT {row} FROM {self._table.name} AS t WHERE {self._own_row} LIMIT 1) "
            f"FROM {self._events()} ORDER BY e.n"
        )

    def expected(self) -> str:
        values = {column: stored_value(column, f"e.c{i}") for i, column in enumerate(self._written)}
        row = _as_json({c: f"({value})::{c.base}" for c, value in (self._fixed | values).items()})
        return f"SELECT {row} FROM {self._events(self._written, not self._written)} ORDER BY e.n"

    def page(self, first: bool) -> str:
        """Up to $1 rows in the unique index's order, after the one whose position is the other parameters.

        Each has its key as JSON, its tenant, the owner and state of its last fence, and its position.
        """
        table = self._table
        values = {column: f"t.{quoted(column.name)}" for column in self._fixed}
        order = sorted(self._identity, key=lambda column: table.index.index(column.name))
        names = ", ".join(values[column] for column in order)
        after = ", ".join(f"${i}::text::{column.bare}" for i, column in enumerate(order, 2))
        key, tenant = fence_identity(table, values)
        owner = (
            f"SELECT json_build_array(f.type, f.tenant, f.live) FROM {quoted(self._schema, 'fences')} AS f "
            f"WHERE f.relation = {table.oid}::oid::regclass AND f.key = {key}"
            f"{f' AND f.tenant = {tenant}' if table.per_tenant else ''} "
            "ORDER BY f.live DESC, f.version DESC LIMIT 1"
        )
        return (
            f"SELECT {_as_json({column: values[column] for column in table.key})}, "
            f"{values[table.tenant] if table.tenant else 'NULL'}::text, ({owner}), "
            f"ARRAY[{', '.join(f'{values[column]}::text' for column in order)}] FROM {table.name} AS t "
            f"WHERE num_nulls({names}) = 0{'' if first else f' AND ({names}) > ({after})'} "
            f"ORDER BY {names} LIMIT $1"
        )

    def comparable(self, row: str, event: Event, carried: Collection[str]) -> dict[str, Any]:
        """A row without its nulls, and without what the event does not decide.

        That is a column of the user's own, and one left to its default, which may differ each time.
        """
        fields, columns = event.data, self._table.columns
        return {
            name: value
            for name, value in exact_json.decode(row).items()
            if value is not None
            and (name in fields or name not in columns or (name in carried and not columns[name].default))
        }


def _as_json(values: dict[Column, str]) -> str:
    fields = ", ".join(f"{value} AS {quoted(column.name)}" for column, value in values.items())
    return f"(SELECT to_json(r.*)::text FROM (SELECT {fields}) AS r)"
