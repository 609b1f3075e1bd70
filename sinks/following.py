"""Works out how a table's columns come to fit a layout, for any dialect of SQL. It does no I/O.

The comment of each column that Laneway has made names the source's column behind it. That is how a rename is
told from a new column, and Laneway's columns from anyone else's. No column is ever dropped.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple

from ..schemas.layout import Field, Kind, Layout
from .managing import Changes, Obstacle, Owner

_ORIGIN = re.compile(r"\blaneway:([0-9.]*)")


class Column(NamedTuple):
    kind: Kind
    comment: str | None

    @property
    def origin(self) -> str | None:
        """None for a column that Laneway has not made."""
        found = _ORIGIN.search(self.comment or "")
        return found[1] if found else None


class Existing(NamedTuple):
    comment: str | None
    columns: Mapping[str, Column]
    keyed: bool
    """Whether the layout's key is what identifies its rows."""


class Dialect(ABC):
    """The statements for one table."""

    name: str
    #: The columns whose type cannot be changed.
    fixed: Set[str] = frozenset()

    @abstractmethod
    def stored(self, kind: Kind) -> Kind:
        """The nearest kind that it has."""

    @abstractmethod
    def spelt(self, kind: Kind) -> str: ...

    @abstractmethod
    def create(self, layout: Layout, comment: str) -> str: ...

    @abstractmethod
    def add(self, name: str, kind: Kind, comment: str | None) -> str: ...

    @abstractmethod
    def rename(self, old: str, new: str) -> str: ...

    @abstractmethod
    def widen(self, name: str, kind: Kind) -> str: ...

    @abstractmethod
    def comment(self, name: str, comment: str) -> str: ...


def comment_of(field: Field) -> str:
    return f"laneway:{field.origin}"


def changes_for(dialect: Dialect, owner: Owner, layout: Layout, table: Existing | None) -> Changes:
    fields = {name: it._replace(kind=dialect.stored(it.kind)) for name, it in layout.fields.items()}
    if table is None:
        return Changes([dialect.create(layout._replace(fields=fields), owner.comment)])
    if (mark := owner.mark_in(table.comment)) is None:
        lacking = [
            dialect.add(name, it.kind, None) for name, it in fields.items() if name not in table.columns
        ]
        problem = f"Laneway did not create {dialect.name}, and so does not alter it; run {'; '.join(lacking)}"
        return Changes(obstacle=Obstacle(problem) if lacking else None)
    if rival := owner.rival(mark):
        return Changes(obstacle=rival)
    renames = _renames(fields, table.columns)
    if not table.keyed and {*layout.key, layout.tenant}.isdisjoint(renames.values()):
        return Changes(obstacle=owner.rebuild(f"{dialect.name} has another key than its type has now", True))
    columns = {renames.get(name, name): column for name, column in table.columns.items()}
    statements, obstacles = [dialect.rename(*pair) for pair in _in_turn(renames)], []
    for name, field in fields.items():
        if (column := columns.get(name)) is None:
            statements.append(dialect.add(name, field.kind, comment_of(field)))
            continue
        if column.origin is None:
            problem = f"the field '{name}' would overwrite a column of {dialect.name} that is not Laneway's"
            handing = dialect.comment(name, comment_of(field))
            obstacles.append(Obstacle(f"{problem}; rename that, or to hand it over run {handing}", True))
            continue
        if column.origin != field.origin:
            statements.append(dialect.comment(name, _ORIGIN.sub(comment_of(field), column.comment or "")))
        wider = column.kind.widened(field.kind)
        if (wider := wider and dialect.stored(wider)) == column.kind:
            continue
        if wider and name not in dialect.fixed:
            statements.append(dialect.widen(name, wider))
        else:
            old, new = dialect.spelt(column.kind), dialect.spelt(field.kind)
            obstacles.append(owner.rebuild(f"'{name}' of {dialect.name} is {old}, and cannot become {new}"))
    return Changes(statements, max(obstacles, key=lambda each: each.stops, default=None))


def _renames(fields: Mapping[str, Field], columns: Mapping[str, Column]) -> dict[str, str]:
    """By old name. A field whose name another column keeps goes to that one, and a repair fills it."""
    settled = {name for name, it in columns.items() if name in fields and it.origin == fields[name].origin}
    free = {it.origin: name for name, it in columns.items() if it.origin and name not in settled}
    found = {
        free.pop(it.origin): name for name, it in fields.items() if name not in settled and it.origin in free
    }
    while barred := [old for old, new in found.items() if new in columns and new not in found]:
        del found[barred[0]]
    return found


def _in_turn(renames: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each when its new name is free. A circle is broken by way of a spare name."""
    left = dict(renames)
    while left:
        if old := next((old for old, new in left.items() if new not in left), None):
            yield old, left.pop(old)
        else:
            old, spare = next(iter(left)), f"laneway_spare_{len(left)}"
            left[spare] = left.pop(old)
            yield old, spare
