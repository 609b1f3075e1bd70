"""Remembers which tables had exceptions. A pattern goes by name, and would lose hold of a renamed table."""

from collections.abc import Mapping
from typing import NamedTuple

from ...runtime.postgres import Connection
from ...schemas.config import Config
from ..queries import schema_of


class Withheld(NamedTuple):
    name: str
    columns: list[str] | None
    """None for the whole table."""


def read_withheld(connection: Connection, config: Config) -> dict[int, Withheld]:
    """By the table's oid. It also reads a schema that is older, or not there yet."""
    table = f"{schema_of(config)}.withheld"
    if connection.execute("SELECT to_regclass(%s)", [table]).fetchone() == (None,):
        return {}
    rows = connection.execute(f"SELECT relation::oid, name, columns FROM {table}")
    return {oid: Withheld(*rest) for oid, *rest in rows}


def store_withheld(connection: Connection, config: Config, by_table: Mapping[str, Withheld]) -> None:
    """In place of all that was there. The tables go by their present names, so that a script can do this."""
    table = f"{schema_of(config)}.withheld"
    connection.execute(f"DELETE FROM {table}")
    for name, it in by_table.items():
        connection.execute(
            f"INSERT INTO {table} SELECT it, %s, %s FROM to_regclass(%s) it WHERE it IS NOT NULL",
            [*it, name],
        )
