"""What a look has to read of a table's partitions. Each reading gives its locks back at once."""

from collections.abc import Collection, Iterator
from typing import Any

from ...runtime.postgres import Connection
from ...schemas.config import Config
from ..queries import schema_of
from .snapshots import Finding, Snapshot
from .watches import Watch


def regions_of(connection: Connection, watch: Watch, readable: bool) -> dict[int, str | None]:
    """The condition that each partition's rows meet. That of a default partition changes with the others."""
    before, after = watch.before, watch.after
    if after is None or not after.leaves or not readable:
        return {}
    if before and watch.regions and _bounds(before) == _bounds(after):
        return watch.regions
    query = "SELECT leaf, pg_get_partition_constraintdef(leaf) FROM unnest(%s::oid[]) AS leaf"
    return dict(_read(connection, after, query, [list(after.leaves)]))


def arrivals(
    connection: Connection,
    config: Config,
    watch: Watch,
    regions: dict[int, str | None],
    written: Collection[int],
) -> Iterator[Finding]:
    """New partitions that have, or had, rows which no trigger saw. Those of `written` have remarks."""
    assert watch.before
    assert watch.after
    after = watch.after
    places = f"FROM {schema_of(config)}.remarks WHERE label = %(label)s AND relation = %(oid)s::oid"
    for oid in sorted(after.leaves.keys() - watch.before.members.keys()):
        member, values = after.members[oid], {"label": watch.label, "oid": oid}
        direct = (
            "SELECT has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')"
            f" AND NOT row_security_active(oid) FROM pg_class WHERE oid = {oid}"
        )
        rows = f"{after.root.name} WHERE tableoid = {oid} AND {regions[oid] or 'true'}"
        rows = member.name if _read(connection, after, direct, None) == [(True,)] else rows
        unexplained = (
            f"(SELECT ctid FROM {rows.replace('%', '%%')} LIMIT (SELECT count(*) + 1 {places}))"
            f" EXCEPT SELECT place {places} LIMIT 1"
        )
        if _read(connection, after, unexplained, values):
            yield Finding("partitions", f"{member.name} was attached with rows")
        elif oid in written and member.file != oid and "truncate" not in member.triggers:
            yield Finding("uncaptured", f"{member.name} was truncated before it had a trigger for that")


def emptied(connection: Connection, snapshot: Snapshot) -> set[int]:
    """TRUNCATE forgets how many rows there were, and VACUUM FULL counts them."""
    query = "SELECT oid FROM pg_class WHERE oid = ANY (%s::oid[]) AND reltuples < 0"
    return {oid for (oid,) in connection.execute(query, [list(snapshot.members)])}


def _bounds(snapshot: Snapshot) -> object:
    names = [column.name for column in snapshot.columns.values()]
    return names, {oid: member.attached for oid, member in snapshot.members.items()}


def _read(connection: Connection, snapshot: Snapshot, query: str, values: Any) -> list[Any]:
    with connection.transaction(force_rollback=True):
        connection.execute("SET LOCAL datestyle = 'ISO, YMD'; SET LOCAL intervalstyle = 'iso_8601'")
        # The table before its partitions, as a migration takes them.
        connection.execute(f"LOCK TABLE ONLY {snapshot.root.name} IN ACCESS SHARE MODE")
        return connection.execute(query, values, prepare=False).fetchall()
