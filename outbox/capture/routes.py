"""A joined type's tables, checked against the database, and the routes from their rows to its documents."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from psycopg import sql

from ...runtime.errors import suggest
from ...runtime.postgres import Connection
from ...schemas.config import Config
from ...schemas.config.joins import Join, parse_join
from ..queries import source
from .registry import Type
from .tables import Table, find_table

ROOT, ALL = "root", "all"


class Step(NamedTuple):
    """From columns of one table to those of a table nearer the root."""

    columns: Sequence[str]
    to: Table
    to_columns: Sequence[str]


class Route(NamedTuple):
    name: str
    table: Table
    columns: list[str]
    watched: list[str] | None
    lookup: str | None


@dataclass(frozen=True)
class Root:
    """Writes SQL about the root table. A wanted record is a JSON object with `key` and `tenant`."""

    kind: Type
    table: Table
    columns: list[str]
    """The fields of `:keys`, in order."""

    def value(self, row: str, field: str) -> str:
        """`q` is a row of the query, and any other is one of the table."""
        return f"{row}.{quoted((self.kind.outputs or {})[field] if row == 'q' else self.kind.column(field))}"

    def identity(self, row: str) -> str:
        key = ", ".join(f"{sql.quote(field)}, {self.value(row, field)}" for field in self.kind.key)
        tenant = "NULL::text"
        if self.kind.tenant:
            value = f"to_jsonb({self.value(row, self.kind.tenant)})"
            tenant = (  # key_text, which is not there yet when the first `init` tries this
                f"CASE jsonb_typeof({value}) WHEN 'number' THEN trim_scale({value}::numeric)::text"
                f" ELSE nullif({value} #>> '{{}}', '') END"
            )
        return f'jsonb_build_object({key}), {tenant} COLLATE "default"'

    def listed(self, row: str) -> str:
        return ", ".join(self.value(row, field) for field in self.columns)

    def values(self, record: str) -> list[str]:
        texts = {field: f"{record} -> 'key' ->> {sql.quote(field)}" for field in self.kind.key}
        tenant = f"coalesce({record} ->> 'tenant', '')"
        casts = {field: self.table.columns[self.kind.column(field)].cast for field in self.columns}
        return [f"({texts.get(field, tenant)})::{casts[field]}" for field in self.columns]

    def keys(self) -> str:
        """What `:keys` stands for."""
        named = zip(self.values("wanted"), map(quoted, self.columns), strict=True)
        return f"(SELECT {', '.join(map(' AS '.join, named))} FROM unnest($1::jsonb[]) AS wanted)"

    def lookup(self, table: Table, steps: Sequence[Step]) -> str:
        condition = "true"
        for depth, step in enumerate(steps):
            if depth == 0:
                values = [f"($1 ->> {n})::{table.columns[it].cast}" for n, it in enumerate(step.columns)]
            else:
                values = [f"t{depth}.{quoted(field)}" for field in step.columns]
            row = "r" if depth == len(steps) - 1 else f"t{depth + 1}"
            equal = " AND ".join(
                f"{row}.{quoted(field)} = {value}"
                for field, value in zip(step.to_columns, values, strict=True)
            )
            if depth:
                equal = (
                    f"EXISTS (SELECT FROM {steps[depth - 1].to.name} t{depth} WHERE {equal} AND {condition})"
                )
            condition = equal
        after = f"($2 IS NULL OR ({self.listed('r')}) > ({', '.join(self.values('$2'))}))"
        return (
            f"SELECT {self.identity('r')} FROM {self.table.name} r WHERE {condition} AND {after}"
            f" ORDER BY {self.listed('r')} LIMIT $3"
        )


def quoted(name: str) -> str:
    return sql.Identifier(name).as_string()


def root_of(config: Config, kind: Type, table: Table) -> Root:
    fields = {kind.column(field): field for field in kind.key}
    key = list(config.types[kind.name].key or [fields[column] for column in table.primary_key])
    if kind.tenant and not any(set(fields).issuperset(index) for index in table.unique):
        key.insert(0, kind.tenant)
    return Root(kind, table, key)


def routes_of(connection: Connection, config: Config, root: Root) -> tuple[Route, ...]:
    place = f"types.{root.kind.name}.refresh_on"
    routes = {
        ROOT: Route(ROOT, root.table, list(map(root.kind.column, root.kind.key)), None, None),
        ALL: Route(ALL, root.table, [], None, root.lookup(root.table, [])),
    }
    tables = {root.table.oid: root.table}
    paths: dict[int, list[list[Step]]] = {root.table.oid: [[]]}
    for entry in config.types[root.kind.name].refresh_on or ():
        if entry.get("all"):
            table, step = find_table(connection, config, place, entry["on"]), Step((), root.table, ())
        else:
            table, step = _first_step(connection, config, place, parse_join(entry["on"]), tables)
        watched = entry.get("columns")
        for owner, fields in (table, [*step.columns, *(watched or ())]), (step.to, step.to_columns):
            for field in fields:
                if field not in owner.columns:
                    problem = f"{owner.name} has no column '{field}'; {suggest(field, owner.columns)}"
                    raise config.error(place, problem)
        found = [[step, *rest] for rest in paths[step.to.oid]] if step.columns else [[step]]
        for steps in found:
            lookup = root.lookup(table, steps if steps[-1].columns else [])
            name = hashlib.sha256(f"{table.name} {step.columns} {lookup}".encode()).hexdigest()[:16]
            if name in routes:
                raise config.error(place, f"'{entry['on']}' repeats an earlier entry; remove one")
            routes[name] = Route(name, table, list(step.columns), watched, lookup)
        tables[table.oid] = table
        paths.setdefault(table.oid, []).extend(found)
    return tuple(routes.values())


def _first_step(
    connection: Connection, config: Config, place: str, join: Join, known: dict[int, Table]
) -> tuple[Table, Step]:
    table = find_table(connection, config, place, join.table)
    if join.other:
        other = find_table(connection, config, place, join.other)
        if table.oid in known and other.oid not in known:
            return other, Step(join.other_columns, table, join.columns)
        if other.oid not in known:
            raise config.error(place, f"{other.name} is not the type's table; list it before {table.name}")
        if table.oid == next(iter(known)) != other.oid:  # The root, written on the left of a second join.
            return other, Step(join.other_columns, table, join.columns)
        return table, Step(join.columns, other, join.other_columns)
    if table.oid in known:
        raise config.error(place, f"{table.name} is watched already; remove it, or write out a further join")
    rows: list[Any] = connection.execute(
        source("foreign_keys"), {"table": table.oid, "others": list(known)}
    ).fetchall()
    steps = [Step(tuple(ours), known[other], tuple(theirs)) for other, ours, theirs in rows]
    if len(steps) == 1:
        return table, steps[0]
    if not steps:
        raise config.error(
            place,
            f"no foreign key joins {table.name} to the type's table or to an earlier entry; write the join, "
            'as in "lines.order_id = orders.id"',
        )
    joins = [
        " AND ".join(
            f"{table.name}.{ours} = {step.to.name}.{theirs}"
            for ours, theirs in zip(step.columns, step.to_columns, strict=True)
        )
        for step in steps
    ]
    raise config.error(
        place, f"several foreign keys join {table.name}; list those that the query uses: {joins}"
    )
