"""Creates a managed table, and makes it follow its type's columns."""

from contextlib import suppress

import psycopg

from ...runtime.postgres import complaint
from ...schemas.config.capture import parts_of
from ...schemas.layout import Kind, Layout
from ..base import SinkContext, Unavailable
from ..following import Column, Dialect, Existing, changes_for, comment_of
from ..managing import Changes, Obstacle, Owner
from ..rebuilding import successor_of
from .errors import LOCKED
from .table import Cursor, clipped, find_table, literal, quoted, sql_file

#: Readers queue behind a change that waits for its lock, so it waits briefly and is tried again later.
LOCK_MS, TURN_MS = 500, 5000
_TURN = 0x6C616E74
_NAMES = {
    "int2": "smallint",
    "int4": "integer",
    "int8": "bigint",
    "bool": "boolean",
    "float4": "real",
    "float8": "double precision",
}
#: Their values mean something in their own database only.
_LOCAL = ("reg", "pg_", "aclitem", "char", "name")
_WAYS_OUT = {
    LOCKED: "it is tried again, so end the transaction that uses the table",
    "0A000": "drop that, and create it again once the column has changed",
    "42501": "grant that right, or have the owner run what `laneway init --print --only destinations` shows",
}


def name_parts(written: str) -> tuple[str | None, str]:
    """The schema and the name under which `find.sql` will find a table. Where it can, it keeps the case."""
    parts = parts_of(written)
    if not 1 <= len(parts) <= 2:
        raise Unavailable(f"{written} is no table's name; write it as schema.table", code="missing_table")
    *schema, table = [it.text if it.exact else it.text.lower() for it in parts]
    kept = ".".join([*schema, parts[-1].text]) == written
    return (schema[0] if schema else None), parts[-1].text if kept else table


def successor_table(written: str, successor: str) -> str:
    schema, table = name_parts(written)
    return quoted(*filter(None, [schema]), successor_of(table, successor))


class Definition(Dialect):
    def __init__(self, cursor: Cursor, written: str, context: SinkContext) -> None:
        self._cursor, self._written, self._context = cursor, written, context

    def changes(self, layout: Layout) -> Changes:
        layout = Layout(
            {clipped(name): field for name, field in layout.fields.items()},
            tuple(map(clipped, layout.key)),
            layout.tenant and clipped(layout.tenant),
        )
        self.name, table = quoted(*filter(None, name_parts(self._written))), None
        with suppress(Unavailable):
            self.name = find_table(self._cursor, self._written)
            table = self._existing(layout)
        return changes_for(self, Owner(self._context, self.name), layout, table)

    def follow(self, layout: Layout) -> Obstacle | None:
        """In one transaction, which keeps whichever statements succeed."""
        cursor, connection = self._cursor, self._cursor.connection
        with connection.transaction():
            cursor.execute(f"{getattr(connection, 'preamble', '')} SET LOCAL lock_timeout = {TURN_MS}")
            turn = f"SELECT pg_advisory_xact_lock({_TURN}, hashtext({literal(self._written)}))"
            if self._try(turn):
                return Obstacle(f"another process is changing {self._written}; wait for that to end", True)
            cursor.execute(f"SET LOCAL lock_timeout = {LOCK_MS}")
            statements, obstacle = self.changes(layout)
            for statement in statements:
                if error := self._try(statement):
                    # The statements after it may rest on it. Until a rename is done, a field can have the
                    # name of another one's column.
                    stops = not statement.startswith(f"ALTER TABLE {self.name} A")
                    way_out = _WAYS_OUT.get(error.sqlstate or "")
                    problem = f"{self.name} cannot follow its type's columns: {_explained(error)}"
                    if way_out is None:
                        return Owner(self._context, self.name).rebuild(problem, stops)
                    failed = Obstacle(f"{problem}; {way_out}", stops)
                    obstacle = obstacle if obstacle and obstacle.stops else failed
                    if stops or error.sqlstate == LOCKED:
                        break
            return obstacle

    def stored(self, kind: Kind) -> Kind:
        if kind.name.startswith(_LOCAL):
            return Kind("text", (), kind.array)
        return kind._replace(name="varbit") if kind.name == "bit" and not kind.sizes else kind

    def spelt(self, kind: Kind) -> str:
        sizes = f"({','.join(map(str, kind.sizes))})" * bool(kind.sizes)
        return f"{_NAMES.get(kind.name, kind.name)}{sizes}{'[]' * kind.array}"

    def create(self, layout: Layout, comment: str) -> str:
        lines = [f"{quoted(name)} {self.spelt(it.kind)}" for name, it in layout.fields.items()]
        lines.append(f"PRIMARY KEY ({', '.join(map(quoted, _identity(layout)))})")
        statements = [
            f"CREATE TABLE {self.name} (\n    " + ",\n    ".join(lines) + "\n)",
            f"COMMENT ON TABLE {self.name} IS {literal(comment)}",
            *(self.comment(name, comment_of(it)) for name, it in layout.fields.items()),
        ]
        schema, query = name_parts(self._written)[0], "SELECT FROM pg_namespace WHERE nspname = $1"
        if schema and not self._cursor.execute(query, [schema]).rowcount:
            statements.insert(0, f"CREATE SCHEMA IF NOT EXISTS {quoted(schema)}")
        return ";\n".join(statements)

    def add(self, name: str, kind: Kind, comment: str | None) -> str:
        added = f"ALTER TABLE {self.name} ADD COLUMN {quoted(name)} {self.spelt(kind)}"
        return f"{added};\n{self.comment(name, comment)}" if comment else added

    def rename(self, old: str, new: str) -> str:
        return f"ALTER TABLE {self.name} RENAME COLUMN {quoted(old)} TO {quoted(new)}"

    def widen(self, name: str, kind: Kind) -> str:
        column, spelt = quoted(name), self.spelt(kind)
        return f"ALTER TABLE {self.name} ALTER COLUMN {column} TYPE {spelt} USING {column}::{spelt}"

    def comment(self, name: str, comment: str) -> str:
        return f"COMMENT ON COLUMN {self.name}.{quoted(name)} IS {literal(comment)}"

    def _existing(self, layout: Layout) -> Existing:
        cursor = self._cursor
        [(comment,)] = cursor.execute("SELECT obj_description($1::regclass, 'pg_class')", [self.name])
        rows = cursor.execute(sql_file("definition"), [self.name]).fetchall()
        indexes = [set(columns) for columns, _ in cursor.execute(sql_file("indexes"), [self.name])]
        columns = {name: Column(Kind.of(*kind), said) for name, *kind, said in rows}
        return Existing(comment, columns, set(_identity(layout)) in indexes)

    def _try(self, statement: str) -> psycopg.Error | None:
        try:
            with self._cursor.connection.transaction():
                self._cursor.execute(statement)
        except psycopg.Error as error:
            if error.sqlstate is None or error.sqlstate.startswith(("08", "25", "53", "57")):
                raise
            return error
        return None


def _identity(layout: Layout) -> list[str]:
    return list(dict.fromkeys([*filter(None, [layout.tenant]), *layout.key]))


def _explained(error: psycopg.Error) -> str:
    """A cast's message quotes the value. The detail of a dependency names the view."""
    if (error.sqlstate or "").startswith("22"):
        return "a stored value does not fit the new type"
    return complaint(error) + f" ({error.diag.message_detail})" * (error.sqlstate == "0A000")
