"""The triggers that a table needs, and what a snapshot of it lacks. It does no I/O.

A plain table has statement triggers, which are the cheaper, and a row trigger for the replica role, since a
subscription fires no others. A partitioned table has only the row trigger, which Postgres copies to each new
partition. TRUNCATE has no row trigger, so a partition gets its own where we may. Otherwise the catalog tells.
A table that is read from the WAL keeps only that trigger, since the WAL does not have a truncated row's key.
"""

import enum
from collections.abc import Iterator
from typing import NamedTuple

from psycopg import sql

from .snapshots import Member, Snapshot

_EVENTS = {
    "insert": "AFTER INSERT ON {} REFERENCING NEW TABLE AS new_rows",
    "update": "AFTER UPDATE ON {} REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows",
    "delete": "AFTER DELETE ON {} REFERENCING OLD TABLE AS old_rows",
    "truncate": "BEFORE TRUNCATE ON {}",
    "row": "AFTER INSERT OR UPDATE OR DELETE ON {} FOR EACH ROW",
}
#: ENABLE TRIGGER ALL would have it fire beside the statement triggers.
_ONLY_REPLICA = " WHEN (current_setting('session_replication_role') = 'replica')"
_ENABLE = {"O": "ENABLE", "A": "ENABLE ALWAYS", "R": "ENABLE REPLICA"}


class Cost(enum.StrEnum):
    """What a flaw costs. The first two are causes of evidence."""

    WRITES = "triggers"
    REPLICA_WRITES = "replica_role"
    NOTHING = ""


class Flaw(NamedTuple):
    cost: Cost
    problem: str
    repair: str
    """Empty if it is left to `fit_publication`."""
    allowed: bool
    """Whether our role has the right to run `repair`."""


def flaws(snapshot: Snapshot, label: str, function: str) -> list[Flaw]:
    """In the order in which to repair them."""
    found: list[Flaw] = []
    if stream := snapshot.stream:
        name = snapshot.root.name
        if stream.obstacle:
            found.append(
                Flaw(Cost.WRITES, f"{name} cannot be read from the WAL: {stream.obstacle}", "", True)
            )
        elif stream.entry is None:
            problem = f"{name} is not in the publication with the full replica identity"
            found.append(Flaw(Cost.WRITES, problem, "", True))
        elif snapshot.root.triggers.keys() - {"truncate"}:
            found.append(Flaw(Cost.NOTHING, f"{name} has triggers that it does not need", "", True))
    for oid, member in snapshot.members.items():
        if stream:
            events = ["truncate"] if oid == snapshot.oid else []
        elif not snapshot.partitioned:
            events = list(_EVENTS) if oid == snapshot.oid else []
        else:
            events = ["row", "truncate"] if oid == snapshot.oid or member.file else []
        for event in events:
            found += _flaws(snapshot, member, event, name_of(label, event), function)
    once = {flaw.repair: flaw for flaw in sorted(found, key=lambda flaw: flaw.cost == Cost.WRITES)}
    return sorted(
        once.values(), key=lambda flaw: (not flaw.repair.startswith("CREATE"), flaw.cost != Cost.WRITES)
    )


def advice(found: list[Flaw]) -> str:
    if all(flaw.allowed for flaw in found):
        return "run `laneway init`"
    return f"have its owner run: {'; '.join(flaw.repair for flaw in found if flaw.repair)}"


def doubled(snapshot: Snapshot) -> bool:
    """Whether a partitioned table has statement triggers, which would send each row a second time."""
    return snapshot.partitioned and any("insert" in it.triggers for it in snapshot.members.values())


def name_of(label: str, event: str) -> str:
    return sql.Identifier(f"laneway_{label}_{event}").as_string()


def _flaws(snapshot: Snapshot, member: Member, event: str, name: str, function: str) -> Iterator[Flaw]:
    for_replica = event == "row" and not snapshot.partitioned
    wanted = "R" if for_replica else "A" if event in ("row", "truncate") else "O"
    optional = event == "truncate" and member is not snapshot.root
    table = snapshot.root if event == "row" else member
    lesser = Cost.NOTHING if optional else Cost.REPLICA_WRITES
    cost = lesser if optional or for_replica else Cost.WRITES
    trigger = member.triggers.get(event)
    if trigger is None:
        clause = _EVENTS[event].format(table.name) + _ONLY_REPLICA * for_replica
        create = f"CREATE OR REPLACE TRIGGER {name} {clause} EXECUTE FUNCTION {function}()"
        yield Flaw(cost, f"{table.name} has no {event} trigger", create, table.may_trigger)
    mode = trigger.mode if trigger else "O"
    if mode not in (wanted, "A"):
        enable = f"ALTER TABLE {table.name} {_ENABLE[wanted]} TRIGGER {name}"
        if mode == "O":
            yield Flaw(lesser, f"{member.name} is not captured under the replica role", enable, table.owned)
        else:
            yield Flaw(cost, f"the {event} trigger of {member.name} is disabled", enable, table.owned)
