"""Which orphans a repair may remove. One that nobody asked for must not itself lose data."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Literal

from ....outbox.capture import catalog
from ....outbox.capture.evidence import read_departures
from ...doubts import store
from ...origins.base import Origin
from .compare import Drift
from .context import Repair

#: More than this many records, and than this share of the copy, are too many to remove unasked.
FEW, LARGE_SHARE = 10, 0.25
#: `departed` and `unproven` wait for a decision. `foreign` has no fence, so Laneway never wrote it.
Fate = Literal["removable", "kept", "departed", "unproven", "foreign"]
#: No delete can have been missed through these causes.
_LEAVE_NO_ORPHANS = {store.COLUMNS, store.DRIFT, store.REMOVAL, store.UNREPAIRED, "fences_ahead", "columns"}


def is_safe(repair: Repair, count: int, stored: int) -> bool:
    """Whether so many records may be removed unasked."""
    large = count > FEW and count > LARGE_SHARE * stored
    return repair.config.target(repair.target).on_removal == "remove" or not large


def sort_orphans(repair: Repair, origin: Origin, type: str, orphans: list[Drift]) -> dict[str, list[Drift]]:
    """Unless the repair is `guarded`, an operator has asked, and only what one has kept before stays."""
    if repair.intent.remove_kept or not orphans:
        return {"removable": orphans}
    fates: dict[str, list[Drift]] = defaultdict(list)
    config, target, guarded = repair.config, repair.target, repair.guarded
    policy, decisions = (
        config.target(target).on_removal,
        store.read_decisions(repair.ledger, config, target, type),
    )
    doubts = [each for each in repair.coverage.open() if each.type == type.lower()]
    # Fences may have been lost, or a comparison has found records that an operator must look at.
    suspect = any(each.cause in (store.BACKEND, store.REMOVAL) or each.facts.get("found") for each in doubts)
    # The destination may be shared, and its fences those of another deployment.
    new = any(each.cause == store.NEW or each.facts.get("new") for each in doubts)
    unexplained = policy != "remove" and (new or {each.cause for each in doubts} <= _LEAVE_NO_ORPHANS)
    for each, departure in zip(orphans, _departures(origin, orphans, decisions.cleared), strict=True):
        gone = each.event.deleted and origin.complete
        ahead = policy != "remove" and (each.fence or 0) > each.event.version
        fate: Fate = "removable"
        if guarded and gone and repair.reading.fenced and each.fence is None and not suspect:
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
        for version, region, above in reversed(
            read_departures(source, origin.config, origin.types[0].lower())
        ):
            if version > cleared:
                keys = [each.key for each in orphans]
                for n, inside in enumerate(origin.within(region, keys) if region else [True] * len(keys)):
                    if inside and orphans[n].event.deleted and (orphans[n].fence or 0) < above:
                        found[n] = version
    return found
