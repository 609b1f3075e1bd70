"""Which orphans a repair may remove. One that nobody asked for must not itself lose data."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from ....outbox.capture import catalog
from ....outbox.capture.evidence import read_departures
from ....runtime.postgres import Connection
from ...doubts import store
from ...origins.base import Origin
from .compare import Drift

#: More than this many records, and than this share of the copy, are too many to remove unasked.
FEW, LARGE_SHARE = 10, 0.25
#: `departed` and `unproven` wait for a decision. `foreign` has no fence, so Laneway never wrote it.
Fate = Literal["removable", "kept", "departed", "unproven", "foreign"]
#: No delete can have been missed through these causes.
_LEAVE_NO_ORPHANS = {store.COLUMNS, store.DRIFT, store.REMOVAL, store.UNREPAIRED, "fences_ahead", "columns"}


class Decisions(NamedTuple):
    """The columns of `copies`."""

    cleared: int = 0
    decided: int = 0
    kept_below: int = 0
    kept: int | None = 0


def read_decisions(ledger: Connection, deployment: str, target: str, type: str) -> Decisions:
    query = f"SELECT {', '.join(Decisions._fields)} FROM copies WHERE {store.OF_TARGET} AND type = %s"
    return Decisions(*ledger.execute(query, [deployment, target, type.lower()]).fetchone() or ())


def is_large(count: int, stored: int) -> bool:
    return count > FEW and count > LARGE_SHARE * stored


def sort_orphans(
    origin: Origin,
    type: str,
    ledger: Connection,
    target: str,
    orphans: Sequence[Drift],
    *,
    guarded: bool,
    fenced: bool,
) -> dict[Fate, list[Drift]]:
    """Unless `guarded`, an operator has asked, and only what one has kept before stays."""
    fates: dict[Fate, list[Drift]] = defaultdict(list)
    if not orphans:
        return fates
    config, type = origin.config, type.lower()
    policy, decisions = config.target(target).on_removal, read_decisions(ledger, config.name, target, type)
    doubts = [each for each in store.read_doubts(ledger, config, [target]) if each.type == type]
    # Fences may have been lost, or a comparison has found records that an operator must look at.
    suspect = any(each.cause in (store.BACKEND, store.REMOVAL) or each.facts.get("found") for each in doubts)
    # The destination may be shared, and its fences those of another deployment.
    new = any(each.cause == store.NEW or each.facts.get("new") for each in doubts)
    unexplained = policy != "remove" and (new or {each.cause for each in doubts} <= _LEAVE_NO_ORPHANS)
    for each, departure in zip(orphans, _departures(origin, orphans, decisions.cleared), strict=True):
        gone = each.event.deleted and origin.complete
        ahead = policy != "remove" and (each.fence or 0) > each.event.version
        fate: Fate = "removable"
        if guarded and gone and fenced and each.fence is None and not suspect:
            fate = "foreign"
        elif (
            (each.fence or 0) < decisions.kept_below
            or 0 < departure <= decisions.decided
            or (departure and policy == "keep")
        ):
            fate = "kept"
        elif guarded and departure and policy == "ask":
            fate = "departed"
        elif guarded and gone and (each.fence is None or ahead or (unexplained and not departure)):
            fate = "unproven"
        fates[fate].append(each)
    return fates


def _departures(origin: Origin, orphans: Sequence[Drift], cleared: int) -> Collection[int]:
    """For each, the version of the first departure that can have taken its row, or 0."""
    found, source = [0] * len(orphans), origin.reading.source
    if origin.complete:
        catalog.look(source, origin.config, mend=False)  # The rows may have left a moment ago.
        for version, region in reversed(read_departures(source, origin.config, origin.types[0].lower())):
            if version > cleared:
                keys = [each.key for each in orphans]
                for n, inside in enumerate(origin.within(region, keys) if region else [True] * len(keys)):
                    if inside and orphans[n].event.deleted and (orphans[n].fence or 0) < version:
                        found[n] = version
    return found
