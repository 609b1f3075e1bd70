"""A table as the catalog had it at one moment, and what two such snapshots prove. It does no I/O.

Postgres keeps no history of its catalog, but each row of it has the `xmin` of the transaction that last wrote
it. So a trigger that was disabled and enabled again, or a column converted to its own type, still shows.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec import Struct

#: The cause of all that is worth a comparison, but is most likely harmless.
ALTERED = "altered"
#: `text` and `varchar`. Between these a column changes without a rewrite, and its values stay.
_TEXTS = {25, 1043}


class Trigger(Struct, array_like=True):
    mode: str
    """Enabled for the Origin, for a Replica or Always, or Disabled."""
    xmin: str


class Column(Struct, array_like=True):
    name: str
    type: int
    xmin: str
    has_missing: bool
    """Older rows take a default from the catalog, until the next rewrite."""
    identity: bool
    default: int | None
    """The oid of its default, or of the expression that generates it."""
    generated: bool
    words: dict[int, str] | None
    """The enum labels and the attribute names that its values are spelt with."""


class Member(Struct, array_like=True):
    """The table itself, or a partition."""

    name: str
    file: int
    """0 if it has partitions. A rewrite or a TRUNCATE changes it."""
    attached: str
    life: str | None
    """Of an unlogged table: it changes with whatever may have emptied it."""
    owned: bool
    may_trigger: bool
    triggers: dict[str, Trigger]


class Streamed(Struct, array_like=True):
    entry: str | None
    """The `xmin` of its entry in the publication, if that gives all of its changes."""
    obstacle: str | None


class Snapshot(Struct):
    oid: int
    partitioned: bool
    standing: str
    """It changes with our rights, the unique indexes, and a partitioned table's owner."""
    views: dict[str, str]
    columns: dict[int, Column]
    members: dict[int, Member]
    stream: Streamed | None = None
    """None unless its rows are to come from the WAL."""

    @property
    def root(self) -> Member:
        return self.members[self.oid]

    @property
    def leaves(self) -> dict[int, Member]:
        """The partitions that hold rows."""
        return {oid: it for oid, it in self.members.items() if self.partitioned and it.file}

    @property
    def layout(self) -> object:
        """What a trigger function is written for."""
        return self.oid, self.root.name, self.standing, self.columns


class Finding(NamedTuple):
    cause: str
    detail: str


def changed_columns(
    before: Snapshot, after: Snapshot, used: Collection[int], others: bool
) -> Iterator[Finding]:
    """`used` are those that the records are made of. With `others`, any but a new one may be too."""
    common = before.members.keys() & after.members.keys()
    rewritten = any(before.members[oid].file != after.members[oid].file for oid in common)
    for number in sorted(before.columns.keys() | after.columns.keys()):
        old, new = before.columns.get(number), after.columns.get(number)
        what, sure = _column_change(old, new, rewritten)
        if (column := new or old) and what and (number in used or (others and old)):
            cause = "columns" if sure and number in used else ALTERED
            yield Finding(cause, f"the column {column.name} of {after.root.name} {what}")


def _column_change(old: Column | None, new: Column | None, rewritten: bool) -> tuple[str | None, bool]:
    """What happened, and whether values are likely to differ."""
    if new is None:
        return "was dropped", True
    if old is None:
        filled = bool(new.has_missing or new.default or new.identity or rewritten)
        return "was added" + " with a value for each row" * filled, filled
    if old.type != new.type and (rewritten or {old.type, new.type} != _TEXTS):
        return "changed its type", True
    if new.generated and old.default != new.default:
        return "is generated in another way", True
    if rewritten and old.xmin != new.xmin:
        # Any rewrite clears `has_missing`, but only ALTER TYPE stores the default again.
        return "was rewritten", not (old.has_missing and old.default == new.default)
    if any((new.words or {}).get(id) != word for id, word in (old.words or {}).items()):
        return "has a type whose labels or attributes changed", True
    return None, False


def changed_triggers(before: Snapshot, after: Snapshot, ours: str | None) -> Iterator[Finding]:
    """`ours` is the transaction whose changes do not count."""
    if before.stream and after.stream and after.stream.entry not in (before.stream.entry, ours, None):
        yield Finding("triggers", f"{after.root.name} was out of the publication for a while")
    for oid, member in after.members.items():
        old = before.members.get(oid)
        for event, trigger in member.triggers.items():
            if trigger.xmin == ours or (event == "truncate" and oid != after.oid):
                continue
            if old is None:  # It was cloned when the partition came, or changed with the table's own.
                inherited = after.root.triggers.get(event)
                if event != "row" or trigger.xmin in (member.attached, inherited and inherited.xmin):
                    continue
            elif (was := old.triggers.get(event)) == trigger or old.attached != member.attached:
                continue
            elif event in ("row", "truncate") and was and was.mode == "O" and trigger.mode in "AR":
                yield Finding(ALTERED, f"a trigger of {member.name} was set to fire under the replica role")
                continue
            yield Finding("triggers", f"the triggers of {member.name} were off for a while")


def changed_files(before: Snapshot, after: Snapshot, emptied: Collection[int]) -> Iterator[Finding]:
    """`emptied` are the members that look as TRUNCATE leaves them."""
    for oid, member in after.members.items():
        if (old := before.members.get(oid)) is None:
            continue
        if old.attached != member.attached:
            yield Finding("partitions", f"{member.name} was detached and attached again")
        if old.life and old.life != member.life:
            yield Finding(ALTERED, f"{member.name} is unlogged, and a crash may have emptied it")
        trigger = member.triggers.get("truncate")
        if old.file != member.file and not (trigger and trigger == old.triggers.get("truncate")):
            cause = "uncaptured" if oid in emptied else ALTERED
            yield Finding(cause, f"{member.name} was truncated or rewritten, and had no trigger for that")
        elif old.file != member.file and trigger and trigger.mode != "A":
            yield Finding(ALTERED, f"{member.name} may have been truncated while its trigger did not fire")
    for view in before.views.keys() & after.views.keys():
        if before.views[view] != after.views[view]:
            yield Finding("columns", f"the view {view} has changed")
