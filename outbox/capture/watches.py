"""The tables that a type's triggers are on, with their snapshots. The table `watched` stores them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import msgspec
from psycopg.types.json import Jsonb

from ...runtime.postgres import Connection
from ...schemas.config import Config
from ..queries import schema_of, statement
from .snapshots import Snapshot
from .tables import Table

_decode = msgspec.json.Decoder(Snapshot | None).decode


@dataclass(frozen=True)
class Watch:
    label: str
    name: str
    is_root: bool
    """Whether its rows are the type's records. Otherwise a query joins it."""
    installed: int
    """The table that the stored type means."""
    had_rows: bool
    restored: bool
    used: list[int]
    regions: dict[int, str | None]
    is_new: bool
    before: Snapshot | None
    after: Snapshot | None
    """Both are None while there is no such table."""
    text: str


def read(connection: Connection, config: Config, folded: str) -> list[Watch]:
    found = []
    for row in connection.execute(statement(config, "watches"), [folded]).fetchall():
        label, name, is_root, installed, had_rows, restored, used, regions, before, after = row
        regions = {int(oid): region for oid, region in regions.items()}
        seen = before is None, _decode(before or "null"), _decode(after)
        found.append(Watch(label, name, is_root, installed, had_rows, restored, used, regions, *seen, after))
    return found


def save(
    connection: Connection,
    config: Config,
    watch: Watch,
    used: Collection[int],
    regions: Mapping[int, str | None],
    mendable: bool,
) -> None:
    """What it is now becomes what it was."""
    oid, leaves = (watch.after.oid, list(watch.after.leaves)) if watch.after else (None, [])
    connection.execute(
        f"UPDATE {schema_of(config)}.watched SET relation = %s::oid, snapshot = %s, digest = md5(%s),"
        " used = %s, partitions = %s::oid[], regions = %s,"
        " mend_at = CASE WHEN %s THEN coalesce(mend_at, now()) END WHERE label = %s",
        [oid, watch.text, watch.text, sorted(used), leaves, Jsonb(regions), mendable, watch.label],
    )


def add(
    connection: Connection, config: Config, folded: str, label: str, table: Table, views: Sequence[str]
) -> None:
    connection.execute(
        f"INSERT INTO {schema_of(config)}.watched (label, type, schema_name, table_name, had_rows, views)"
        " SELECT %s, %s, name[1], name[2], false, %s FROM parse_ident(%s) AS name"
        " ON CONFLICT (label) DO UPDATE"
        " SET schema_name = excluded.schema_name, table_name = excluded.table_name, views = excluded.views",
        [label, folded, list(views), table.name],
    )


def count_in(connection: Connection, config: Config, label: str, table: Table) -> None:
    """Call it in the transaction that has made the table's first triggers, whose lock keeps writers out."""
    connection.execute(
        f"UPDATE {schema_of(config)}.watched SET had_rows = true"
        f" WHERE label = %s AND EXISTS (SELECT FROM {table.name.replace('%', '%%')})",
        [label],
    )


def keep_only(connection: Connection, config: Config, folded: str, labels: Collection[str]) -> None:
    schema = schema_of(config)
    connection.execute(
        f"WITH gone AS (DELETE FROM {schema}.watched WHERE type = %s AND label <> ALL (%s) RETURNING label)"
        f" DELETE FROM {schema}.remarks WHERE label IN (TABLE gone)",
        [folded, list(labels)],
    )
