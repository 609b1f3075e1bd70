"""Looks the keys that a copy holds up in a table."""

import json
from collections.abc import Sequence

import psycopg

from ...runtime.postgres import Connection
from ...schemas.events.wire import key_text
from ...sinks.reading import StoredKey
from .tables import Key, Table, quoted

_PLACE = "laneway place"


def key_for(table: Table, stored: StoredKey) -> Key | None:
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


def _look_up(source: Connection, table: Table, fields: list[str], keys: list[Key]) -> list[bool | None]:
    if not keys:
        return []
    typed = ", ".join(f"{quoted(f)} {table.type_of(table.fields[f])}" for f in fields)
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
