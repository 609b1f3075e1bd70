"""Refuses `on`, `changed()` and `old()` that a sink cannot bear, or that a target's types can never meet."""

import json

from ...schemas.config import Config
from ...schemas.config.where import Where
from ..base import Sink, TargetKind
from ..reading import Readable
from .selection import WRITES


def check_selection(config: Config, target: str, kind: type[TargetKind], options: object) -> None:
    """`options` are the sink's. Raises ConfigError."""
    settings, written = config.target(target), vars(options)
    if not settings.selects:
        return
    place, on = f"targets.{target}", settings.on or WRITES
    key, what = ("on", "`on`") if settings.on else ("where", "changed() and old()")
    if _copies(kind) or (settings.sink == "kafka" and written["mode"] == "states"):
        raise config.error(
            f"{place}.{key}",
            f"this target is a copy, which would differ from its origin if it skipped events; remove {what}. "
            "A plain `where` chooses its records",
        )
    if settings.heal:
        raise config.error(
            f"{place}.heal", f"with {what}, no later event can stand for an earlier; remove it"
        )
    if written.get("start") == "backfill" and "snapshot" not in on:
        line = json.dumps([*on, "snapshot"])
        raise config.error(f"{place}.start", f'it would skip every row; write on = {line}, or start = "now"')
    if settings.sink == "http" and written["delete"] and "delete" not in on:
        raise config.error(f"{place}.delete", 'it would never be called; remove it, or add "delete" to `on`')
    where = Where(settings.where) if settings.where else None
    if where and where.changes and set(on) == {"delete"}:
        raise config.error(f"{place}.where", "a delete changes no field; remove changed(), or use old()")
    if where and where.olds and {"update", "delete"}.isdisjoint(on):
        raise config.error(f"{place}.where", "only an update and a delete have old values; remove old()")
    for name in settings.types:
        _check_type(config, place, name, on, where)


def _copies(kind: type[TargetKind]) -> bool:
    """A sink that neither hands events on nor insists on each is taken to store states."""
    return issubclass(kind, Sink) and (issubclass(kind, Readable) or (kind.heal and not kind.shares))


def _check_type(config: Config, place: str, name: str, on: tuple[str, ...], where: Where | None) -> None:
    source, declared = config.sources.get(name), config.all_types[name]
    if source:
        unknowing = source.format != "debezium" and "is not from Debezium"
    else:
        unknowing = "is a joined document" if declared.query else not declared.table and "is published"
    if unknowing and ("insert" in on) != ("update" in on):
        problem = f"'{name}' {unknowing}, so its events do not tell an insert from an update; list both"
        raise config.error(f"{place}.on", problem)
    if unknowing and where and where.of_changes:
        problem = f"'{name}' {unknowing}, so its events do not say what changed; remove changed() and old()"
        raise config.error(f"{place}.where", problem)
    asked = (source or declared).old_values
    if where and asked is not True and (lacking := sorted(where.olds.difference(asked or ()))):
        table, line = "sources" if source else "types", json.dumps([*(asked or ()), *lacking])
        problem = f"old({lacking[0]}) needs old values; under [{table}.{name}] write old_values = {line}"
        raise config.error(f"{place}.where", problem)
