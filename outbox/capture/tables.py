"""An application's table, as the catalog describes it."""

from typing import NamedTuple

import psycopg

from ...runtime.errors import suggest
from ...runtime.postgres import Connection
from ...schemas.config import Config
from ..queries import source


class Column(NamedTuple):
    number: int
    required: bool
    category: str
    """Its type's `typcategory`."""
    scalar: bool
    cast: str
    """The type in which a value of it is read from text."""


class Table(NamedTuple):
    oid: int
    shown: str
    """Its name for a message."""
    name: str
    """With its schema, and quoted."""
    columns: dict[str, Column]
    primary_key: list[str]
    unique: list[list[str]]

    @property
    def numbers(self) -> dict[str, int]:
        return {name: column.number for name, column in self.columns.items()}


def find_table(connection: Connection, config: Config, place: str, written: str) -> Table:
    """One that can have our triggers."""
    try:
        table, obstacle = read_table(connection, written=written)
    except (psycopg.ProgrammingError, psycopg.NotSupportedError) as error:
        problem = f"{error.diag.message_primary}; name it as SQL does: public.orders"
        raise config.error(place, problem) from None
    if table is None:
        raise config.error(place, f"no table {written}; {suggest(written, _tables(connection, config))}")
    if obstacle:
        raise config.error(place, f"{table.shown} {obstacle}")
    return table


def read_table(
    connection: Connection, oid: int | None = None, written: str | None = None
) -> tuple[Table | None, str | None]:
    """With the reason why it cannot be captured, if there is one."""
    for row in connection.execute(source("table"), {"oid": oid, "table": written}):
        found, shown, name, obstacle, columns, indexes = row
        primary_key = next((names for primary, names in indexes if primary), list[str]())
        described = {column: Column(*rest) for column, *rest in columns}
        return Table(found, shown, name, described, primary_key, [names for _, names in indexes]), obstacle
    return None, None


def _tables(connection: Connection, config: Config) -> list[str]:
    query = (
        "SELECT format('%%I.%%I', schemaname, tablename) FROM pg_tables"
        " WHERE schemaname NOT IN ('pg_catalog', 'information_schema', %s)"
    )
    return [table for (table,) in connection.execute(query, [config.postgres.schema_name])]
