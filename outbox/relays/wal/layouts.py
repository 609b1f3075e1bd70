"""What a type was when `announce` told the relay of it, and which of its columns a later change has.

Fields follow their columns by number, and the stream gives only names. Those are the names of their time,
which may lie anywhere between the layout and now. But columns keep their order, so only those that have
been dropped since leave any doubt. It does no I/O.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from ...capture import pins
from ...capture.registry import Type
from ...capture.tables import Column, Table
from .pgoutput import Attribute

#: With more equally good readings than this, nothing is known.
MAX_READINGS = 64


class Defined(msgspec.Struct, array_like=True):
    """A column in the catalog."""

    number: int
    name: str
    type: int
    generated: bool
    rule: str
    category: str


class Layout(msgspec.Struct):
    kind: Type
    max_bytes: int
    money_digits: int
    width: int
    """The highest number that a column has had."""
    columns: list[Defined]
    old_values: bool | list[str] = False


class Places(NamedTuple):
    """Where in a row each field is."""

    sent: dict[str, int]
    named: dict[str, int]
    """Also those that only a link key names."""
    sure: bool
    """If not, some fields are left out because they cannot be told from another column."""


class _Candidate(NamedTuple):
    number: int
    names: set[str] | None
    """None if it may have had any name."""
    types: set[int]
    optional: bool
    later: bool


read_layout = msgspec.json.Decoder(Layout).decode


def places_of(
    layout: Layout,
    attributes: Sequence[Attribute],
    now: Mapping[int, Defined],
    width: int | None,
    categories: Mapping[int, str],
) -> Places:
    """`now` and `width` are the table's in the catalog, if it is still there. `categories` is by type."""
    kind, found = layout.kind, []
    for numbers in _readings(attributes, _candidates(layout, now, width or layout.width + len(attributes))):
        pairs = zip(attributes, numbers, strict=True)
        table = _table(kind, {it.name: (number, categories.get(it.type, "S")) for it, number in pairs})
        at = {it.name: n for n, it in enumerate(attributes)}
        sent, named = pins.sent(kind, table), pins.followed(kind, table)
        found.append([{field: at[column] for field, column in each.items()} for each in (sent, named)])
    agreed = [
        {field: at for field, at in first.items() if all(other.get(field) == at for other in others)}
        for first, *others in zip(*found, strict=True)
    ] or [{}, {}]
    return Places(agreed[0], agreed[1], bool(found) and all(each == agreed for each in found))


def _table(kind: Type, columns: Mapping[str, tuple[int, str]]) -> Table:
    described = {
        name: Column(number, False, category, True, "") for name, (number, category) in columns.items()
    }
    return Table(kind.relation or 0, "", "", described, [], [])


def _candidates(layout: Layout, now: Mapping[int, Defined], width: int) -> list[_Candidate]:
    then = {it.number: it for it in layout.columns}
    table = _table(layout.kind, {it.name: (it.number, it.category) for it in layout.columns})
    sent, found = set(pins.sent(layout.kind, table).values()), []
    for number in [*then, *range(layout.width + 1, width + 1)]:
        old, new = then.get(number), now.get(number)
        if new and new.generated:
            continue
        known = list(filter(None, (old, new)))
        # A column that stays behind may have taken the name of one that is sent, and then been dropped too.
        names = None if old and not new and old.name not in sent else {it.name for it in known}
        optional = bool(old.generated or not new if old else now and not new)
        found.append(_Candidate(number, names, {it.type for it in known}, optional, later=old is None))
    return found


def _readings(attributes: Sequence[Attribute], candidates: Sequence[_Candidate]) -> list[tuple[int, ...]]:
    """The numbers that fit the attributes' names and types best."""
    best: dict[int, tuple[int, list[tuple[int, ...]]]] = {0: (0, [()])}  # by how many have a number
    for it in candidates:
        offers = []
        for taken, (score, readings) in best.items():
            if taken < len(attributes):
                name, type, _ = attributes[taken]
                fit = 2 * (type in it.types if it.names is None else name in it.names) + (type in it.types)
                offers.append((taken + 1, score + fit, [(*each, it.number) for each in readings]))
            if it.optional or (it.later and taken == len(attributes)):
                offers.append((taken, score, readings))
        best = {}
        for taken, score, readings in sorted(offers, key=lambda offer: offer[1]):
            equal = best[taken][1] if taken in best and best[taken][0] == score else []
            best[taken] = score, (equal + readings)[: MAX_READINGS + 1]
    readings = best.get(len(attributes), (0, []))[1]
    return readings if len(readings) <= MAX_READINGS else []
