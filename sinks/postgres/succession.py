"""Puts a rebuilt table in the place of the live one, in one transaction.

A reader that waits for that transaction looks the name up again, and so gets the new table. Fences belong to
a table whatever its name, and need no moving.
"""

import re
import time
from contextlib import suppress

import psycopg

from ..base import Unavailable
from .definition import LOCK_MS, successor_table
from .fences import OWN_TABLES
from .table import Cursor, clipped, find_table, quoted, sql_file

LOCK_ATTEMPTS = 20
_INDEXES = """
    SELECT relname, pg_get_indexdef(indexrelid), indisprimary, pg_get_constraintdef(k.oid)
    FROM pg_index JOIN pg_class AS c ON c.oid = indexrelid
    LEFT JOIN pg_constraint AS k ON (conindid, conrelid) = (indexrelid, indrelid)
    WHERE indrelid = $1::regclass AND indisvalid ORDER BY indexrelid
"""
_NAME = r'(?:"(?:[^"]|"")+"|[^" .]+)'
_HEAD = re.compile(rf"CREATE (UNIQUE )?INDEX {_NAME} ON {_NAME}\.{_NAME} ")


class Succession:
    def __init__(self, cursor: Cursor, written: str, successor: str, fence_schema: str) -> None:
        self._cursor, self._live = cursor, find_table(cursor, written)
        self._next, self._schema = successor_table(written, successor), fence_schema

    def prepare(self, like: str | None) -> None:
        cursor, live, successor = self._cursor, self._live, self._next
        if found := [phrase for (phrase,) in cursor.execute(sql_file("attachments"), [live])]:
            raise Unavailable(
                f"{live} has {found[0]}, which would not pass to a new table; remove it for the rebuild, or "
                "mend the table in place with `laneway verify --repair`"
            )
        if not self._exists(successor):
            model = find_table(cursor, like) if like else live
            cursor.execute(f"CREATE TABLE {successor} (LIKE {model} INCLUDING ALL)")
        has = self._indexes(successor)
        for shape, (_, primary, constraint) in self._indexes(live).items() if like is None else ():
            if shape not in has and not primary:
                added = f"ALTER TABLE {successor} ADD {constraint}"
                with suppress(psycopg.errors.UndefinedColumn):  # The index goes with its column.
                    cursor.execute(
                        added if constraint else f"CREATE {shape[0]}INDEX ON {successor} {shape[1]}"
                    )
        self.switch(rehearsing=True)  # A view that does not fit shows now, and not after the fill.

    def switch(self, rehearsing: bool = False) -> None:
        for _ in range(LOCK_ATTEMPTS):
            try:
                with self._cursor.connection.transaction(force_rollback=rehearsing):
                    return self._switch()
            except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
                time.sleep(LOCK_MS / 1000)
        raise Unavailable(f"a long transaction uses {self._live}; run this again when that has ended")

    def discard(self, former: str) -> None:
        """Fences can be many, so those of the former table are not deleted while readers wait."""
        cursor = self._cursor
        query = "SELECT coalesce(to_regclass($1)::oid, nullif($2::oid, $3::regclass::oid))"
        with cursor.connection.transaction():
            [(gone,)] = cursor.execute(query, [self._next, former, self._live])
            cursor.execute(f"DROP TABLE IF EXISTS {self._next}")
            for name in OWN_TABLES:
                if self._exists(table := quoted(self._schema, name)):
                    cursor.execute(f"DELETE FROM {table} WHERE relation = $1::oid", [gone])

    def _switch(self) -> None:
        cursor, live, successor = self._cursor, self._live, self._next
        cursor.execute(f"SET LOCAL lock_timeout = {LOCK_MS}")
        views = cursor.execute(sql_file("views"), [live]).fetchall()
        # A reader locks a view before its table. LOCK TABLE on the view would take its other tables too.
        for _, statement in views:
            cursor.execute(statement)
        cursor.execute(f"LOCK TABLE {live}, {successor}")
        for (statement,) in cursor.execute(sql_file("inheritance"), [live, successor]).fetchall():
            cursor.execute(statement)
        names, (schema, table) = self._indexes(live), self._parts(live)
        new_schema, new_table = self._parts(successor)
        former = quoted(schema, f"{new_table}_former")
        cursor.execute(f"ALTER TABLE {live} RENAME TO {quoted(f'{new_table}_former')}")
        if new_schema != schema:
            cursor.execute(f"ALTER TABLE {successor} SET SCHEMA {quoted(schema)}")
        cursor.execute(f"ALTER TABLE {quoted(schema, new_table)} RENAME TO {quoted(table)}")
        for view, statement in views:
            try:
                cursor.execute(statement)
            except psycopg.ProgrammingError as error:
                problem = f"the view {view} does not fit the new table ({error.diag.message_primary})"
                raise Unavailable(f"{problem}; drop it, and create it again after the rebuild") from None
        cursor.execute(f"DROP TABLE {former}")
        for shape, (name, _, _) in self._indexes(live).items():
            wanted = names[shape][0] if shape in names else clipped(name.replace(new_table, table))
            if not self._exists(quoted(schema, wanted)):
                cursor.execute(f"ALTER INDEX {quoted(schema, name)} RENAME TO {quoted(wanted)}")

    def _indexes(self, table: str) -> dict[tuple[str, str], tuple[str, bool, str | None]]:
        """By its definition: each one's name, whether it is the primary key, and its constraint."""
        found = {}
        for name, definition, *rest in self._cursor.execute(_INDEXES, [table]).fetchall():
            if head := _HEAD.match(definition):
                found[head[1] or "", definition[head.end() :]] = (name, *rest)
        return found

    def _parts(self, table: str) -> tuple[str, str]:
        query = "SELECT (pg_identify_object_as_address('pg_class'::regclass, $1::regclass, 0)).object_names"
        [([schema, name],)] = self._cursor.execute(query, [table])
        return schema, name

    def _exists(self, name: str) -> bool:
        return self._cursor.execute("SELECT to_regclass($1)", [name]).fetchone() != (None,)
