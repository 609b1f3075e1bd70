"""Finds, among the keys that a copy holds, those that the source has no row for."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import psycopg

from ...schemas.config import Config
from ...schemas.postgres import Connection
from ...schemas.wire import key_text
from ...sinks.reading import StoredKey
from ..jobs.tables import Key, Table, quoted

_PLACE = "laneway place"


class Strays(NamedTuple):
    keys: list[list[Key]]
    """For each table."""
    foreign: int
    """Keys that no row could have, and those that may belong to a type that is not compared."""


def find_strays(
    source: Connection, config: Config, target: str, tables: Sequence[Table], page: Sequence[StoredKey]
) -> Strays:
    """A key that does not say its type is a stray only if it is one for every type that it could have."""
    compared = {table.type for table in tables}
    others = [config.types[name].key for name in config.target(target).types if name not in compared]
    page = [stored for stored in page if stored.type is None or stored.type in compared]
    absent: list[dict[int, Key]] = []
    present: set[int] = set()
    for table in tables:
        keys = {n: key for n, stored in enumerate(page) if (key := _key(table, stored))}
        found = has_rows(source, table, list(keys.values()))
        present.update(n for n, has in zip(keys, found, strict=True) if has)
        absent.append({n: keys[n] for n, has in zip(keys, found, strict=True) if has is False})
    unsure = {
        n
        for n, stored in enumerate(page)
        if stored.type is None and any(key is None or set(key) == set(stored.key) for key in others)
    }
    strays = [{n: key for n, key in each.items() if n not in present and n not in unsure} for each in absent]
    return Strays([list(each.values()) for each in strays], len(page) - len(present.union(*strays)))


def _key(table: Table, stored: StoredKey) -> Key | None:
    if stored.type not in (None, table.type) or stored.key.keys() != set(table.key):
        return None
    key: Key = {name: key_text(value) for name, value in stored.key.items()}
    if table.tenant:
        return {table.tenant: stored.tenant or None} | key
    return None if stored.tenant else key


def has_rows(source: Connection, table: Table, keys: Sequence[Key]) -> list[bool | None]:
    """None for a key that does not fit the columns' types. One without a tenant matches that of any."""
    answers: dict[int, bool | None] = {}
    for whole in (True, False):
        places = [n for n, key in enumerate(keys) if (None not in key.values()) == whole]
        fields = list(table.fields) if whole else table.key
        answers |= zip(places, _look_up(source, table, fields, [keys[n] for n in places]), strict=True)
    return [answers[n] for n in range(len(keys))]


def _look_up(source: Connection, table: Table, fields: list[str], keys: list[Key]) -> list[bool | None]:
    if not keys:
        return []
    typed = ", ".join(f"{quoted(f)} {table.columns[table.fields[f]].replace('%', '%%')}" for f in fields)
    equal = " AND ".join(f"{table.column(f)} = k.{quoted(f)}" for f in fields)
    query = (
        f"SELECT k.{quoted(_PLACE)} FROM json_to_recordset(%s) k ({quoted(_PLACE)} integer, {typed})"
        f" WHERE EXISTS (SELECT FROM {table.name} r WHERE {equal})"
    )
    try:
        given = json.dumps([key | {_PLACE: n} for n, key in enumerate(keys)])
        found = {n for (n,) in source.execute(query, [given], prepare=False)}
    except (psycopg.DataError, psycopg.IntegrityError):
        if not (half := len(keys) // 2):
            return [None]
        return _look_up(source, table, fields, keys[:half]) + _look_up(source, table, fields, keys[half:])
    return [n in found for n in range(len(keys))]
