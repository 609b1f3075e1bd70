"""Compares one type's tables with their snapshots, and writes the evidence and the new snapshots."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from psycopg import errors
from psycopg.types.json import Jsonb

from ...runtime.postgres import Connection
from ...schemas.config import Config
from ..queries import schema_of
from . import evidence, joined_query, partitions, pins, registry, snapshots, trigger_functions, watches
from .registry import Type
from .snapshots import ALTERED, Finding
from .tables import Table, read_table
from .triggers import Cost, advice, flaws
from .watches import Watch

#: The catalog could not be examined.
BUSY = "catalog_busy"
#: For each cause that is held: what is left once it has ended, and whether that is weak.
ENDINGS = {
    "table": ("a table was missing, replaced, closed or not watched for a while", False),
    "key": ("its key did not name each row for a while", True),
    Cost.WRITES.value: ("its changes were not captured for a while", False),
    Cost.REPLICA_WRITES.value: ("writes under the replica role were not captured for a while", True),
    BUSY: ("its tables could not be examined for a while", True),
}


class Review:
    """Run it in a transaction that has the type's lock. Triggers that `ours` has changed are no evidence."""

    def __init__(self, connection: Connection, config: Config, kind: Type, ours: str | None = None) -> None:
        self._connection, self._config, self._kind, self._ours = connection, config, kind, ours
        self._schema = schema_of(config)
        self._found: dict[str, str] = {}
        self._held: dict[str, str] = {}

    def run(self) -> bool:
        """Returns whether we could mend anything."""
        connection, config, folded = self._connection, self._config, self._kind.folded
        # Before the catalog is read, so that a partition which is not in it is gone, and not yet to come.
        remarked = connection.execute(
            f"SELECT DISTINCT label, m.relation FROM {self._schema}.remarks m JOIN {self._schema}.watched"
            " USING (label) WHERE type = %s AND failure IS NULL",
            [folded],
        ).fetchall()
        found = watches.read(connection, config, folded)
        mendable = [self._attend(it, [oid for label, oid in remarked if label == it.label]) for it in found]
        through_views = any(watch.after and watch.after.views for watch in found)
        if through_views and (unwatched := joined_query.unwatched(connection, config, folded)):
            problem = f"its query reads {unwatched[0]}, which nothing watches; add it to refresh_on"
            self._held.setdefault("table", f"{problem}, and run `laneway init`")
        for cause, (detail, weak) in ENDINGS.items():
            if cause in self._held:
                evidence.hold(connection, config, folded, cause, self._held[cause])
            else:
                evidence.release(connection, config, folded, cause, detail, weak=weak)
        for cause in self._found.keys() - self._held.keys():
            evidence.note(connection, config, folded, cause, self._found[cause], weak=cause == ALTERED)
        if any(watch.after and watch.after.stream for watch in found):
            connection.execute(f"CALL {self._schema}.announce(%s)", [folded])
        return any(mendable)

    def _attend(self, watch: Watch, remarked: Collection[int]) -> bool:
        connection, after = self._connection, watch.after
        table, obstacle = read_table(connection, after.oid) if after else (None, None)
        regions = partitions.regions_of(connection, watch, readable=not obstacle)
        used = self._used(watch, table) if table else set[int]()
        for cause, detail in self._findings(watch, used, regions, remarked, readable=not obstacle):
            self._found.setdefault(cause, detail)
        connection.execute(
            f"DELETE FROM {self._schema}.remarks WHERE label = %s AND relation = ANY (%s::oid[])"
            " AND failure IS NULL",
            [watch.label, list(remarked)],
        )
        failures = connection.execute(
            f"DELETE FROM {self._schema}.remarks WHERE label = %s AND failure IS NOT NULL"
            " RETURNING relation, failure",
            [watch.label],
        )
        for oid, failure in failures:
            if after and oid in after.members:  # A detached partition keeps its trigger.
                self._found.setdefault("uncaptured", failure)
        mendable = False
        if table is None:
            problem = f"there is no table {watch.name}; create it, or remove the type and run `laneway init`"
            self._held.setdefault("table", problem)
        elif obstacle:
            self._held.setdefault("table", f"{table.name} {obstacle}")
        else:
            mendable = self._hold_flaws(watch, table)
        watches.save(connection, self._config, watch, used, regions, mendable)
        return mendable

    def _findings(
        self,
        watch: Watch,
        used: set[int],
        regions: dict[int, str | None],
        remarked: Collection[int],
        readable: bool,
    ) -> Iterator[Finding]:
        before, after = watch.before, watch.after
        if watch.is_new:
            if watch.had_rows:
                yield Finding("earlier_rows", f"{watch.name} had rows when its capture began")
        elif before is None:
            pass  # That was held, and leaves its evidence when it ends.
        elif after is None:
            yield from self._depart(watch, None, f"{watch.name} was dropped")
        elif watch.restored or (
            before.oid != after.oid and any(it.xmin != self._ours for it in after.root.triggers.values())
        ):
            yield Finding("restored", f"{watch.name} was restored from a dump")
        elif before.oid != after.oid:
            yield Finding("table", f"{watch.name} is another table now")
            yield from self._depart(watch, None, f"{watch.name} was replaced by another table")
        else:
            others = self._kind.joined  # A view or a function may read what the query does not name.
            yield from snapshots.changed_columns(before, after, {*watch.used, *used}, others)
            yield from snapshots.changed_triggers(before, after, self._ours)
            yield from snapshots.changed_files(before, after, partitions.emptied(self._connection, after))
            for oid in sorted(before.leaves.keys() - after.members.keys()):
                detail = f"{before.members[oid].name} was detached or dropped"
                yield from self._depart(watch, watch.regions.get(oid), detail)
            if after.partitioned and set(remarked) - before.members.keys() - after.members.keys():
                yield from self._depart(watch, None, f"a partition of {watch.name} came and went")
            if readable:
                yield from partitions.arrivals(self._connection, self._config, watch, regions, remarked)

    def _depart(self, watch: Watch, region: str | None, detail: str) -> Iterator[Finding]:
        """Rows that leave a joined table change documents, and remove none."""
        if watch.is_root:
            evidence.depart(self._connection, self._config, self._kind.folded, region, detail)
        else:
            yield Finding("partitions" if watch.after and watch.after.partitioned else "table", detail)

    def _used(self, watch: Watch, table: Table) -> set[int]:
        kind = self._kind
        names = set(pins.followed(kind, table).values() if watch.is_root else ())
        if kind.joined:
            names |= {it for it in table.columns if joined_query.mentions(kind, it)}
            names |= set((kind.outputs or {}).values())
        else:
            names |= set(pins.sent(kind, table).values())
        return {number for name, number in table.numbers.items() if name in names}

    def _hold_flaws(self, watch: Watch, table: Table) -> bool:
        """Hold what is wrong with a table that we can read. Returns whether we could mend any of it."""
        assert watch.after
        keyless = pins.lost_key(self._kind, table) if watch.is_root else None
        if keyless:
            self._held.setdefault("key", f"its key is broken: {keyless}")
        if watch.installed != table.oid:
            self._held.setdefault("table", f"{watch.name} is another table now; run `laneway init`")
            return not keyless
        if not keyless and not self._ours and (not watch.before or watch.before.layout != watch.after.layout):
            self._follow(watch, table)
        function = trigger_functions.function_of(self._config, watch.label, self._kind.joined)
        found = flaws(watch.after, watch.label, function)
        for cost in Cost.WRITES, Cost.REPLICA_WRITES:
            if these := [flaw for flaw in found if flaw.cost == cost]:
                self._held.setdefault(cost.value, f"{these[0].problem}; {advice(these)}")
        return any(flaw.allowed for flaw in found)

    def _follow(self, watch: Watch, table: Table) -> None:
        """A dump keeps only names, so they are kept up to date. The triggers get their speed back, too."""
        with suppress(errors.InsufficientPrivilege), self._connection.transaction():
            self._kind = point_at(self._connection, self._config, self._kind, watch, table)
            trigger_functions.define(self._connection, self._config, self._kind, watch.label)


def point_at(connection: Connection, config: Config, kind: Type, watch: Watch, table: Table) -> Type:
    """Store that this is the watch's table, with its columns as they are now. No more of them leave."""
    if watch.is_root and (moved := pins.caught_up(kind, table)) != kind:
        registry.store(connection, config, kind := moved)
    connection.execute(
        f"UPDATE {schema_of(config)}.routes SET relation = %(oid)s::oid, numbered_in = %(oid)s::oid,"
        " column_numbers = %(numbers)s WHERE marker = %(label)s AND numbered_in <> %(oid)s::oid",
        {"oid": table.oid, "numbers": Jsonb(table.numbers), "label": watch.label},
    )
    return kind
