"""The columns of a ClickHouse table that events have no field for. See `sinks.absent`.

A new row replaces the whole of the old one, so a value that is to stay has to be copied into it.
"""

from collections.abc import Iterable, Sequence, Set

from ...schemas.events.event import Event
from ..absent import field_names, undecided
from ..base import SinkContext
from .connection import Connection
from .table import Table, literal, qualified


def kept_columns(
    context: SinkContext, table: Table, events: Sequence[Event], positions: Iterable[int]
) -> dict[int, Set[str]]:
    """By position, for the events that have any."""
    found = {}
    for index in positions:
        if (event := events[index]).type in context.tabular and (
            kept := undecided(context, event, table.plain - field_names(event))
        ):
            found[index] = kept
    return found


class Fed:
    """The table has no memory of fields, so a column counts as fed once a record has had a value in it.

    Showing that it has none takes reading all of it. Parts do not change, so each is read only once.
    """

    def __init__(self, connection: Connection, table: Table, types: Sequence[str]) -> None:
        self._clickhouse, self._table = connection, table
        self._live = f"_deleted = 0 AND _type IN ({', '.join(map(literal, types))})"
        self._found: set[str] = set()
        self._searched: set[str] = set()

    def columns(self) -> frozenset[str]:
        table, name = self._table, qualified(self._table.name)
        if others := table.plain - self._found:
            parts = {part for (part,) in self._clickhouse.rows(f"SELECT DISTINCT _part FROM {name}")}
            if parts - self._searched:
                # Not those that were just listed: a merge may have replaced them by now.
                new = f"_part NOT IN ({', '.join(map(literal, ['', *self._searched]))})"
                query = f"SELECT 1 FROM {name} WHERE {new} AND {self._live} AND"
                self._found |= {
                    each
                    for each in others
                    if self._clickhouse.rows(f"{query} {table.has_value(each)} LIMIT 1")
                }
            self._searched = parts
        return frozenset(self._found)
