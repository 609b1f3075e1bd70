"""Which columns a batch writes: those that any event has ever carried. The others are the user's own."""

from collections.abc import Sequence, Set
from typing import NamedTuple, TypeGuard

from msgspec.structs import replace

from ...schemas.events.event import Event, exact_encoder
from ..absent import Derived, raw_fields, undecided
from ..base import SinkContext
from .batch import payloads
from .table import Cursor, Table, quoted


class Filling(NamedTuple):
    carried: Set[str]
    always: Set[str]
    """The columns that need no test for an absent field."""
    kept: Set[str]
    """Those that keep their values for some event. Its payload lists them under the name ""."""
    payloads: str


class Memory(NamedTuple):
    """What the database knows of a table's columns. Both sets only grow."""

    carried: frozenset[str] = frozenset()
    from_rows: frozenset[str] = frozenset()


def remember(cursor: Cursor, schema: str, table: Table, new: Memory) -> Memory:
    """Note what is new, and return all that any worker has noted."""
    found = []
    for name, columns in zip(("carried_columns", "row_columns"), new, strict=True):
        place = quoted(schema, name)
        added = f"INSERT INTO {place} SELECT $1::oid, unnest($2::text[]) ON CONFLICT DO NOTHING"
        query = f"SELECT name FROM {place} WHERE relation = $1::oid"
        if columns:
            rows = cursor.execute(f"WITH added AS ({added}) {query}", [table.oid, sorted(columns)])
        else:
            rows = cursor.execute(query, [table.oid])
        found.append(frozenset(table.columns.keys() & {*columns, *(column for (column,) in rows)}))
    return Memory(*found)


def fill(
    cursor: Cursor, schema: str, table: Table, context: SinkContext, known: Memory, events: Sequence[Event]
) -> tuple[Filling, Memory]:
    """With what is known once the transaction has committed. Raises `Reject`."""
    columns = table.columns.keys()
    upserts = [event for event in events if not event.deleted]
    plain = context.tabular.isdisjoint(context.keys) and not any(it.default for it in table.columns.values())
    if plain and known.carried == columns:
        return Filling(known.carried, columns, set(), payloads(events)), known
    names = [tuple(raw_fields(event)) for event in upserts]
    shapes = {each: columns & each for each in set(names)}
    new = Memory(
        frozenset().union(*shapes.values()) - known.carried,
        frozenset().union(
            *(e.offered & shapes[each] for e, each in zip(upserts, names, strict=True) if _transformed(e))
        )
        - known.from_rows,
    )
    always = set(columns).intersection(*shapes.values())
    # Another worker may have met a column since.
    if any(new) or columns - known.carried or (columns - always and any(map(_transformed, upserts))):
        known = remember(cursor, schema, table, new)
    kept = {}
    if known.carried - always:
        for event, each in zip(upserts, names, strict=True):
            kept[id(event)] = undecided(context, event, known.carried - shapes[each], known.from_rows)
    if any(kept.values()):
        events = [_listing(event, kept[id(event)]) if id(event) in kept else event for event in events]
    return Filling(known.carried, always, set().union(*kept.values()), payloads(events)), known


def _transformed(event: Event) -> TypeGuard[Derived]:
    return isinstance(event, Derived) and event.transformed


def _listing(event: Event, kept: Set[str]) -> Event:
    return replace(event, payload=exact_encoder.encode({**raw_fields(event), "": sorted(kept)}))
