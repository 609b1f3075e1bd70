"""What `init` would store for a type, checked against the database, and how that differs from before."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...runtime.postgres import Connection
from ...schemas.config import Config
from . import joined_query, pins
from .registry import Type, configured
from .routes import Route, root_of, routes_of
from .tables import Table, find_table


class Plan(NamedTuple):
    kind: Type
    before: Type | None
    table: Table | None = None
    sent: dict[str, str] = {}  # noqa: RUF012
    """The column, of the table or of the query, behind each field that events have now."""
    routes: tuple[Route, ...] = ()
    views: tuple[str, ...] = ()

    def changes(self) -> Iterator[tuple[str, str]]:
        """Why the events so far will not add up to the records any more: a cause, and a sentence."""
        kind, before = self.kind, self.before
        if before is None:
            return
        if (before.key, before.tenant) != (kind.key, kind.tenant):
            old, new = (
                f"({', '.join(each.key)})" + f" within {each.tenant}" * bool(each.tenant)
                for each in (before, kind)
            )
            yield "identity", f"its key or tenant changed, from {old} to {new}"
        if self.table is None or before.relation is None:
            return
        if _words(before) != _words(kind):
            yield "columns", "its query changed"
        elif changed := sorted({field for field, _ in self.sent.items() ^ kind.fields.items()}):
            yield "columns", f"`laneway init` changed its fields: {', '.join(changed)}"


def plan_type(
    connection: Connection, config: Config, name: str, before: Type | None, secrets_too: bool = False
) -> Plan:
    """Raises a ConfigError for what cannot be captured, and for a secret that nobody has named."""
    kind, settings = configured(config, name), config.types[name]
    if settings.table is None:
        return Plan(kind, before)
    table = find_table(connection, config, f"types.{name}.table", settings.table)
    kind = pins.pin(config, kind, table, before)
    if not kind.joined:
        categories = {field: table.columns[column].category for field, column in kind.fields.items()}
        named = [
            *(settings.columns or ()),
            *(settings.key or ()),
            *(kind.link_fields or ()),
            kind.tenant or "",
        ]
        if not secrets_too:
            pins.refuse_secrets(config, kind, categories, named)
        return Plan(kind, before, table, pins.sent(before, table) if before else {})
    root = root_of(config, kind, table)
    returned = joined_query.describe(connection, config, root)
    left_out = pins.left_out_of(config, kind, returned, before, (before and before.left_out) or {})
    outputs = joined_query.outputs(connection, config, root, returned, left_out.values())
    kind = replace(kind, columns=list(outputs), outputs=outputs, left_out=left_out)
    if not secrets_too:
        categories = {field: returned[column].category for field, column in outputs.items()}
        named = [field for field, column in outputs.items() if joined_query.mentions(kind, column)]
        pins.refuse_secrets(config, kind, categories, named)
    routes = routes_of(connection, config, root)
    joined_query.try_routes(connection, config, kind, routes)
    read, explained = joined_query.reads(connection, f"SELECT * FROM {joined_query.rows_sql(config, root)}")
    joined_query.refuse_whole_rows(config, kind, explained)
    joined_query.require_watched(config, kind, read, routes)
    views = tuple(each.name for each in read if each.kind == "v")
    pinned = (before and before.outputs) or {column: column for column in returned}
    sent = {field: column for field, column in pinned.items() if column in returned}
    return Plan(kind, before, table, sent, routes, views)


def _words(kind: Type) -> list[str]:
    return [line.strip() for line in kind.declared.get("query", "").strip().splitlines()]
