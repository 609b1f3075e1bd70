"""Reads the `Layout` of types that have a table or a query."""

from collections.abc import Iterable

from ...runtime.postgres import Connection
from ...schemas.config import Config
from ...schemas.layout import Field, Kind, Layout
from ..queries import source, statement
from . import joined_query, pins, registry
from .plans import plan_type
from .registry import Type
from .routes import root_of
from .tables import Table, read_table


class Layouts:
    """Of the installed types. It costs one query while neither a migration nor `init` changes them."""

    def __init__(self, config: Config, types: Iterable[str]) -> None:
        self._config, self._names = config, {name.lower(): name for name in types}
        self._known: dict[str, tuple[str, Layout | None]] = {}

    def read(self, connection: Connection) -> dict[str, Layout]:
        """Without the types whose table or key is gone, which are in doubt for that."""
        found, query = {}, statement(self._config, "layout_stamps")
        for folded, stamp in connection.execute(query, [list(self._names)]).fetchall():
            if (known := self._known.get(folded)) is None or known[0] != stamp:
                kind = registry.stored(connection, self._config, folded).get(folded)
                table = read_table(connection, kind.relation)[0] if kind else None
                whole = kind and table and not pins.lost_key(kind, table)
                layout = _layout(connection, self._config, kind, table) if whole and kind and table else None
                known = self._known[folded] = stamp, layout
            if known[1]:
                found[self._names[folded]] = known[1]
        return found


def planned_layouts(connection: Connection, config: Config, types: Iterable[str]) -> dict[str, Layout]:
    """What they would be after an `init`."""
    stored = registry.stored(connection, config)
    plans = {name: plan_type(connection, config, name, stored.get(name.lower())) for name in types}
    return {name: _layout(connection, config, it.kind, it.table) for name, it in plans.items() if it.table}


def _layout(connection: Connection, config: Config, kind: Type, table: Table) -> Layout:
    kind = pins.caught_up(kind, table)
    returned = joined_query.describe(connection, config, root_of(config, kind, table)) if kind.joined else {}
    given = {
        "table": None if kind.joined else table.oid,
        "names": list(returned),
        "types": [it.type for it in returned.values()],
        "modifiers": [it.modifier for it in returned.values()],
    }
    columns = {}
    for name, _, arrays, modifier, base, _, converted in connection.execute(source("columns"), given):
        whole = converted or arrays > 1  # Only JSON holds these as their events have them.
        origin = "" if kind.joined else f"{table.oid}.{table.columns[name].number}"
        columns[name] = Field(Kind("jsonb") if whole else Kind.of(base, modifier, bool(arrays)), origin)
    sent = kind.fields if kind.joined else pins.sent(kind, table)
    key = {kind.column(field): field for field in kind.key}
    order = [column for column in table.primary_key if column in key] + sorted(key)
    return Layout(
        {field: columns[column] for field, column in sent.items() if column in columns},
        tuple(dict.fromkeys(key[column] for column in order)),
        None if any(key.keys() >= set(index) for index in table.unique) else kind.tenant,
    )
