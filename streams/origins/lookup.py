"""Looks the keys that a copy holds up in a table."""

import json
from collections.abc import Sequence
from typing import Any

import psycopg

from ...runtime.postgres import Connection
from ...schemas.events.wire import key_text
from ...sinks.reading import StoredKey
from .tables import Key, Table, quoted

_PLACE = "laneway place"


def _key_for(table: Table, stored: StoredKey) -> Key | None:
    if stored.type not in (None, table.type) or stored.key.keys() != set(table.key):
        return None
    key: Key = {name: key_text(value) for name, value in stored.key.items()}
    if table.tenant:
        return {table.tenant: stored.tenant or None} | key
    return None if stored.tenant else key


def absent(source: Connection, table: Table, stored: Sequence[StoredKey]) -> list[Key | bool]:
    """See `Origin.absent`. A key without a tenant matches that of any."""
    answers: list[Key | bool] = [False] * len(stored)
    keys = {n: key for n, each in enumerate(stored) if (key := _key_for(table, each))}
    for whole in (True, False):
        asked = [key | {_PLACE: n} for n, key in keys.items() if (None not in key.values()) == whole]
        for n, found in _look_up(source, table, list(table.fields) if whole else table.key, asked).items():
            answers[n] = found or keys[n]
    return answers


def meet(source: Connection, table: Table, region: str, keys: Sequence[Key]) -> list[bool]:
    """Where the condition cannot be judged, as after a rename of its column, any key may meet it."""
    columns = ", ".join(f"k.{quoted(field)} AS {quoted(column)}" for field, column in table.fields.items())
    rows, values = table.rows(keys)
    query = f"SELECT ({region.replace('%', '%%')}) IS NOT FALSE FROM (SELECT {columns} FROM {rows}) r"
    try:
        met = [each for (each,) in source.execute(query, values, prepare=False)]
    except psycopg.OperationalError:
        raise
    except psycopg.Error:
        return [True] * len(keys)
    return [each or None in key.values() for each, key in zip(met, keys, strict=True)]


def _look_up(source: Connection, table: Table, fields: list[str], keys: list[Any]) -> dict[int, bool]:
    """By place, without the keys that do not fit the columns' types."""
    if not keys:
        return {}
    typed = ", ".join(f"{quoted(f)} {table.type_of(table.fields[f])}" for f in fields)
    equal = " AND ".join(f"{table.column(f)} = k.{quoted(f)}" for f in fields)
    query = (
        f"SELECT k.{quoted(_PLACE)} FROM json_to_recordset(%s) k ({quoted(_PLACE)} integer, {typed})"
        f" WHERE EXISTS (SELECT FROM {table.name} r WHERE {equal})"
    )
    try:
        found = {n for (n,) in source.execute(query, [json.dumps(keys)], prepare=False)}
    except (psycopg.DataError, psycopg.IntegrityError):
        if not (half := len(keys) // 2):
            return {}
        return _look_up(source, table, fields, keys[:half]) | _look_up(source, table, fields, keys[half:])
    return {key[_PLACE]: key[_PLACE] in found for key in keys}
