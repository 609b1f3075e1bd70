"""Tells whether a delete has reached, through foreign keys, rows that other events decide.

The source cascaded too, so those rows have events of their own, which may be late. A row that moved to
another parent first would be lost here for good, with all below it. So such a delete is undone, and waits.

The server's own counts of the transaction say what happened. Looking beforehand would take rights on each
table on the way, and a lock.
"""

from typing import NamedTuple

from ..base import Unavailable
from .table import Cursor, Table, quoted, sql_file


class Cascades(NamedTuple):
    """Two expressions for the rows that this transaction has touched so far. Empty ones where none can be."""

    others: str = ""
    own: str = ""
    """Of the table itself, where it can cascade to itself. Rows that were deleted directly count too."""


def cascades_of(cursor: Cursor, schema: str, table: Table) -> Cascades:
    others, own = list[str](), list[str]()
    query = sql_file("cascades").format(fences=quoted(schema, "fences"))
    for oid, itself, circular, counted in cursor.execute(query, [table.oid]).fetchall():
        if not counted:
            raise Unavailable(
                f"a delete from {table.name} cascades, which cannot be watched; turn track_counts on",
                code="unsupported",
            )
        (own if itself else others).append(f"pg_stat_get_xact_tuples_deleted({oid})")
        if not circular:  # Otherwise each of two rows could wait for the other to go.
            others.append(f"pg_stat_get_xact_tuples_updated({oid})")
    return Cascades(
        *(f"(SELECT sum(n) FROM unnest(ARRAY[{', '.join(it)}]) AS n)" * bool(it) for it in (others, own))
    )
