"""What a field's absence means to a destination that has columns.

An event is a record's whole state, so a field that a publisher leaves out empties its column. But a table's
row has every field, null or not. One that it lacks was renamed, dropped or kept in the database, and the
event says nothing about its column: that keeps its value, which may be the only one left.
"""

from collections.abc import Collection, Set
from contextlib import suppress

import msgspec

from ..schemas.events.event import Event
from .base import Reject, SinkContext
from .nesting import too_deep

#: Each value stays the bytes that it was, so no number is rounded or respelt.
raw_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_NULL = msgspec.Raw(b"null")


class Derived(Event, gc=False):
    """A table's row after shaping, which may have left fields out on purpose."""

    offered: frozenset[str] = frozenset()
    """The fields that the row had something for."""
    transformed: bool = False
    """A transform also makes fields of its own, and may do so for some rows only."""


def raw_fields(event: Event) -> dict[str, msgspec.Raw]:
    """Raises `Reject`."""
    try:
        return raw_members(event.payload)
    except RecursionError:
        raise too_deep() from None
    except (msgspec.MsgspecError, ValueError) as error:
        raise Reject(f"the payload cannot be read: {error}", code="undecodable") from None


def field_names(event: Event) -> set[str]:
    """There are none in a payload that cannot be read."""
    try:
        return set(raw_fields(event))
    except Reject:
        return set()


def undecided(
    context: SinkContext, event: Event, lacking: Set[str], from_rows: Set[str] = frozenset()
) -> Set[str]:
    """Of the columns that an event has no field for, those that keep their values.

    `from_rows` are the columns whose fields a transform has been seen to take from a row.
    """
    if event.deleted or event.type not in context.tabular:
        return frozenset()
    if not isinstance(event, Derived):
        return lacking
    return (lacking & from_rows if event.transformed else lacking) - event.offered


def looks_renamed(context: SinkContext, event: Event, columns: Collection[str]) -> bool:
    """Whether an event has a value with nowhere to go, which may be that of a column that lost its field."""
    with suppress(Reject):
        fields = raw_fields(event).items()
        return len(context.keys) == 1 and any(name not in columns and it != _NULL for name, it in fields)
    return False
