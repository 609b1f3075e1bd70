"""Random keys of a table, and of a copy."""

import random
from collections.abc import Iterable
from itertools import islice
from uuid import UUID

from ...runtime.postgres import Connection
from ...sinks.reading import StoredKey
from .tables import Key, Table

MAX_SAMPLE = 100_000
#: Postgres samples whole pages. So that the keys are not all neighbours, it reads this many rows for each.
ROWS_PER_KEY, LEAST_ROWS = 20, 20_000
#: A backend lists its keys only from the start. The sample is drawn from this many for each.
LISTED_PER_KEY, LEAST_LISTED = 100, 10_000


def percent_for(size: int, rows: int) -> float:
    return min(100 * max(size * ROWS_PER_KEY, LEAST_ROWS) / max(rows, 1), 100.0)


def source_keys(source: Connection, table: Table, seed: UUID, percent: float, skip: int, n: int) -> list[Key]:
    """A seed gives the same keys in the same order, so a sample can be taken in steps."""
    columns = ", ".join(f"{table.column(field)}::text" for field in table.fields)
    rows = source.execute(
        f"SELECT {columns} FROM {table.name} r TABLESAMPLE SYSTEM (%s::real) REPEATABLE (%s)"
        f" ORDER BY md5(concat_ws(' ', %s::text, {columns})) OFFSET %s LIMIT %s",
        [percent, seed.int % 2**31, seed.hex, skip, n],
        prepare=False,
    )
    return [dict(zip(table.fields, row, strict=True)) for row in rows]


def stored_keys(listed: Iterable[StoredKey], size: int) -> list[StoredKey]:
    chosen: list[StoredKey] = []
    for seen, key in enumerate(islice(listed, max(size * LISTED_PER_KEY, LEAST_LISTED))):
        if seen < size:
            chosen.append(key)
        elif (place := random.randrange(seen + 1)) < size:
            chosen[place] = key
    return chosen
