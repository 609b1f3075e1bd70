"""Makes rows give up the unique values that they are about to lose anyway. See `swaps.py`."""

from collections import defaultdict
from collections.abc import Sequence
from random import randrange
from typing import NamedTuple

from ...schemas.events.event import Event
from ..absent import field_names
from .batch import keys_and_heads, payloads
from .session import Session
from .table import Column, literal, quoted, sql_file

#: Where the placeholders of each type begin.
_NUMBERS = {"smallint": 2**14, "integer": 2**30, "bigint": 2**62, "numeric": 2**62, "double precision": 2**50}


class Index(NamedTuple):
    deferrable: str | None
    """Its constraint's name, if it is."""
    placeholders: dict[str, str | None]
    """For each of its columns that fields fill: a value that sets a row apart, if there is any."""


def exclusive_indexes(session: Session) -> list[Index]:
    table, found = session.table, []
    for deferrable, columns in session.cursor.execute(sql_file("exclusive"), [table.oid]).fetchall():
        placeholders = {
            name: "NULL" if nullable else None if refers else _unusual(table.columns[name], category)
            for name, nullable, refers, category in columns
            if name in table.columns and table.columns[name].updatable
        }
        found.append(Index(deferrable, placeholders))
    return found


def vacate(session: Session, indexes: Sequence[Index], events: Sequence[Event]) -> None:
    """A row keeps its place in an index in which its event changes nothing."""
    # A column that some event is not about to fill would keep its placeholder.
    filled = set(session.table.columns).intersection(*(field_names(e) for e in events if not e.deleted))
    values, changes = {}, defaultdict[str, list[str]](list)
    for index in indexes:
        if choices := {name: it for name, it in index.placeholders.items() if it and name in filled}:
            chosen = min(choices, key=lambda name: choices[name] != "NULL")
            values[chosen] = f"({choices[chosen]})::{session.table.columns[chosen].base}"
            changes[chosen] += [
                f"to_jsonb(t.{quoted(name)}) IS DISTINCT FROM (e.payload -> {literal(name)})::jsonb"
                for name in filled & index.placeholders.keys()
            ]
    if values:
        update = {
            name: f"CASE WHEN {' OR '.join(changes[name])} THEN {value} ELSE t.{quoted(name)} END"
            for name, value in values.items()
        }
        session.cursor.execute(session.statements.update(update), [*keys_and_heads(events), payloads(events)])


def _unusual(column: Column, category: str) -> str | None:
    """A value that no row is likely to have, and that looks enough like the old one to pass most checks."""
    old = f"t.{quoted(column.name)}"
    if category == "S":
        return f"'x' || left(md5(random()::text), 10) || {old}"
    if lowest := _NUMBERS.get(column.base):
        return f"{randrange(lowest, lowest * 3 // 2)} + e.n"
    if column.bare == "uuid":
        return "gen_random_uuid()"
    if column.bare == "bytea":
        return "sha256(uuid_send(gen_random_uuid()))"
    return f"{old} + interval '4000 years'" if category == "D" and column.bare[:5] != "time " else None
