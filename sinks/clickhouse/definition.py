"""Creates a managed table, makes it follow its type's columns, and exchanges it with a rebuilt one."""

import re
from typing import Any

from ...schemas.layout import Kind, Layout
from ..base import SinkContext, Unavailable
from ..following import Column, Dialect, Existing, changes_for, comment_of
from ..managing import Changes, Manageable, Obstacle, Owner
from ..rebuilding import Rebuildable, successor_of
from .connection import Connection
from .table import OWN_COLUMNS, in_system, literal, qualified, quoted, sorting_key

#: For a `numeric` that declares neither. A Decimal has no more digits.
PRECISION, SCALE = 76, 30
_SPELT = {
    "int8": "Int64",
    "float8": "Float64",
    "bool": "Bool",
    "uuid": "UUID",
    "text": "String",
    "date": "Date32",
    "timestamptz": "DateTime64(6, 'UTC')",
}
#: Integers are at their widest from the start, since a column of the sorting key can never be changed.
_NEAREST = {"int2": "int8", "int4": "int8", "float4": "float8", "timestamp": "timestamptz"}
_DECLARED = re.compile(r"(Array\()?(?:Nullable\()?(\w+(?:\([^()]*\))?)\)*")
#: Another process may be following the same migration, so the table is read again after each round.
_ROUNDS = 3
_OUTAGES = ("unreachable", "unavailable", "timeout", "locked", "authentication", "overloaded")


def successor_table(name: str, successor: str) -> str:
    database, dot, table = name.partition(".") if "." in name else ("", "", name)
    return f"{database}{dot}{successor_of(table, successor)}"


class Tables(Dialect, Manageable, Rebuildable):
    def __init__(self, connection: Connection, name: str, context: SinkContext) -> None:
        self._clickhouse, self.name, self._sql = connection, name, qualified(name)
        self._context, self.fixed = context, set(next(iter(context.keys.values())))

    def changes(self, layout: Layout) -> Changes:
        if taken := OWN_COLUMNS.keys() & layout.fields:
            problem = (
                f"the field '{min(taken)}' has the name of a column of Laneway's; rename it with `fields`"
            )
            return Changes(obstacle=Obstacle(problem, True))
        table = None
        for comment, order in self._about(self.name, "comment, sorting_key"):
            columns = {name: Column(_kind(declared), said) for name, declared, said in self._columns()}
            table = Existing(comment, columns, set(sorting_key(order)) == {*layout.key, "_type", "_tenant"})
        return changes_for(self, Owner(self._context, self.name), layout, table)

    def follow(self, layout: Layout) -> Obstacle | None:
        refusal = None
        for _ in range(_ROUNDS):
            statements, obstacle = self.changes(layout)
            if not statements:
                return obstacle
            try:
                for statement in statements:
                    for part in statement.split(";\n"):
                        self._clickhouse.command(part)
            except Unavailable as error:
                if error.code in _OUTAGES:
                    raise
                stops = not re.match(rf"ALTER TABLE {re.escape(self._sql)} (ADD|MODIFY)", statement)
                refusal = Owner(self._context, self.name).rebuild(str(error), stops)
        return refusal or Obstacle(f"{self.name} keeps changing; stop whatever else alters it")

    def stored(self, kind: Kind) -> Kind:
        if kind.name == "numeric":
            precision, scale = kind.sizes or (PRECISION, SCALE)
            precision, scale = max(precision - min(scale, 0), scale), max(scale, 0)
            return kind._replace(sizes=(precision, scale) if precision <= PRECISION else (PRECISION, SCALE))
        name = _NEAREST.get(kind.name, kind.name)
        return Kind(name if name in _SPELT else "text", (), kind.array)

    def spelt(self, kind: Kind, nullable: bool = False) -> str:
        plain = f"Decimal{kind.sizes}" if kind.name == "numeric" else _SPELT.get(kind.name, kind.name)
        return f"Array(Nullable({plain}))" if kind.array else f"Nullable({plain})" if nullable else plain

    def create(self, layout: Layout, comment: str) -> str:
        lines = [self._column(name, it.kind, comment_of(it)) for name, it in layout.fields.items()]
        lines += map(" ".join, OWN_COLUMNS.items())
        order = ", ".join(map(quoted, [*layout.key, "_type", "_tenant"]))
        created = (
            f"CREATE TABLE IF NOT EXISTS {self._sql} (\n    " + ",\n    ".join(lines) + "\n)"
            f" ENGINE = ReplacingMergeTree(_version, _deleted) ORDER BY ({order}) COMMENT {literal(comment)}"
        )
        database, dot, _ = self.name.partition(".")
        if dot and not self._clickhouse.rows(
            f"SELECT 1 FROM system.databases WHERE name = {literal(database)}"
        ):
            return f"CREATE DATABASE IF NOT EXISTS {quoted(database)};\n{created}"
        return created

    def add(self, name: str, kind: Kind, comment: str | None) -> str:
        return f"ALTER TABLE {self._sql} ADD COLUMN IF NOT EXISTS {self._column(name, kind, comment)}"

    def rename(self, old: str, new: str) -> str:
        return f"ALTER TABLE {self._sql} RENAME COLUMN {quoted(old)} TO {quoted(new)}"

    def widen(self, name: str, kind: Kind) -> str:
        return f"ALTER TABLE {self._sql} MODIFY COLUMN {self._column(name, kind, None)}"

    def comment(self, name: str, comment: str) -> str:
        return f"ALTER TABLE {self._sql} COMMENT COLUMN {quoted(name)} {literal(comment)}"

    def identity(self) -> str:
        for (uuid,) in self._about(self.name, "uuid"):
            return str(uuid)
        raise Unavailable(f"the table {self.name} does not exist; create it", code="missing_table")

    def column_names(self) -> set[str]:
        return {name for name, *_ in self._columns("default_kind IN ('', 'DEFAULT')")} - OWN_COLUMNS.keys()

    def owners(self) -> set[str]:
        return {type for (type,) in self._clickhouse.rows(f"SELECT DISTINCT _type FROM {self._sql}")}

    def prepare(self, successor: str, like: str | None) -> None:
        name = successor_table(self.name, successor)
        [(views,)] = self._about(self.name, "dependencies_table")
        if views:
            raise Unavailable(
                f"{self.name} feeds the materialized view {views[0]}; drop that for the rebuild"
            )
        if not self.identity().strip("0-"):
            raise Unavailable(
                f"the database of {self.name} cannot exchange tables; give it the engine Atomic"
            )
        self._clickhouse.command(
            f"CREATE TABLE IF NOT EXISTS {qualified(name)} AS {qualified(like or self.name)}"
        )
        query = "SELECT name, expr, type_full, granularity FROM system.data_skipping_indices WHERE "
        query += in_system(self.name, "table")
        for index, expression, type, granularity in [] if like else self._clickhouse.rows(query):
            self._clickhouse.command(
                f"ALTER TABLE {qualified(name)} ADD INDEX IF NOT EXISTS {quoted(index)} ({expression})"
                f" TYPE {type} GRANULARITY {granularity}"
            )

    def switch(self, successor: str) -> None:
        other = qualified(successor_table(self.name, successor))
        self._clickhouse.command(f"EXCHANGE TABLES {self._sql} AND {other}")

    def discard(self, successor: str, former: str) -> None:
        """Whichever it is, it has the successor's name."""
        self._clickhouse.command(f"DROP TABLE IF EXISTS {qualified(successor_table(self.name, successor))}")

    def _column(self, name: str, kind: Kind, comment: str | None) -> str:
        said = f" COMMENT {literal(comment)}" if comment else ""
        return f"{quoted(name)} {self.spelt(kind, nullable=name not in self.fixed)}{said}"

    def _about(self, name: str, facts: str) -> list[list[Any]]:
        return self._clickhouse.rows(f"SELECT {facts} FROM system.tables WHERE {in_system(name, 'name')}")

    def _columns(self, condition: str = "1") -> list[list[Any]]:
        where = f"{in_system(self.name, 'table')} AND {condition}"
        return self._clickhouse.rows(f"SELECT name, type, comment FROM system.columns WHERE {where}")


def _kind(declared: str) -> Kind:
    """One that Laneway would not have made fits no field."""
    if not (found := _DECLARED.fullmatch(declared)):
        return Kind(declared)
    if sizes := re.fullmatch(r"Decimal\((\d+), (\d+)\)", found[2]):
        return Kind("numeric", (int(sizes[1]), int(sizes[2])), bool(found[1]))
    return Kind(next((name for name, it in _SPELT.items() if it == found[2]), found[2]), (), bool(found[1]))
