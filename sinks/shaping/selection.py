"""Picks events by what happened: `on`, and a `where` with `changed()` or `old()`.

A target that does so acts on events, and holds no copy. What it passes over is skipped, where a copy would
get a delete. What cannot be decided is a dead letter, as skipping or sending it could be wrong.
"""

from collections.abc import Collection, Mapping
from typing import Any

from ...schemas.config.filters import CHANGED, OLD, Filter, Joined, Not
from ...schemas.config.settings import TargetSettings
from ...schemas.config.where import Where, matcher
from ...schemas.events.event import OLD_HEADER, WITHHELD, Event, KeyValue
from ..base import Reject

#: What a target without `on` takes, if its `where` selects.
WRITES = ("insert", "update", "delete")
_UPSERTS = frozenset({"insert", "update"})


def is_wanted(event: Event, on: Collection[str]) -> bool:
    """Raises `Reject`."""
    if change := event.change:
        return change in on and event.changed != ()
    if len(wanted := _UPSERTS.intersection(on)) == 1:
        raise Reject(
            "it does not say whether it is an insert or an update, so `on` cannot judge it. It was "
            "published, written before an upgrade, or sent by an outdated connector; discard it, or list "
            "both in `on`",
            code="unknown_change",
        )
    return bool(wanted)


def holds(where: Where, event: Event, data: Mapping[str, Any]) -> bool:
    """For a `where` of changes. Raises `Reject` if that takes an old value which the event lacks."""
    changed, old = event.changed, event.old or {}
    if event.deleted:
        changes, before = set[str](), old
        lacking = where.olds if event.header(OLD_HEADER) == WITHHELD.decode() else set()
    elif event.change in ("insert", "snapshot"):
        changes, before, lacking = where.changes, {}, set()
    else:
        changes = where.fields if changed is None else set(changed)
        before, lacking = {**data, **old}, (where.olds & changes) - old.keys()
    facts = {**data, OLD[0]: {OLD[1]: before, CHANGED[1]: dict.fromkeys(changes, True)}}
    if (answer := _despite(where.tree, facts, lacking) if lacking else where.matches(facts)) is None:
        raise Reject(
            f"the target's where reads old({min(lacking)}), which this event lacks. It was written before "
            "old_values was set, or its old values did not fit max_event_bytes; discard it, or change "
            "the filter",
            code="missing_old",
        )
    return answer


def skips_delete(settings: TargetSettings, key: Mapping[str, KeyValue]) -> bool:
    """Whether the target passes over a delete that has no old values, as that of an erasure."""
    where = Where(settings.where) if settings.where else None
    if where and where.of_changes and not where.matches(key):
        return True
    return "delete" not in (settings.on or WRITES)


def _despite(tree: Filter, facts: Mapping[str, Any], lacking: Collection[str]) -> bool | None:
    """None if it takes those old values to tell."""
    if isinstance(tree, Not):
        return None if (opposite := _despite(tree.part, facts, lacking)) is None else not opposite
    if isinstance(tree, Joined):
        answers, decisive = {_despite(part, facts, lacking) for part in tree.parts}, tree.word == "or"
        return decisive if decisive in answers else None if None in answers else not decisive
    path = tree.paths[0]
    return None if path[:2] == OLD and path[2] in lacking else matcher(tree)(facts)
