"""Notices that a target's settings are no longer those under which its records were written.

Whoever is about to write under other settings than the last writer's opens a doubt. A repair can end it only
if nobody still writes under the former ones, as in a rolling deployment. So each writer holds an advisory
lock that names its target and fingerprint.

A fingerprint has a digest for each setting. One at its default has none, so that a release which adds a
setting changes no fingerprint.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.types.json import Jsonb

from ...outbox.queries import schema_of
from ...runtime.errors import ConfigError, Halt
from ...runtime.postgres import Connection
from ...schemas.config import Config
from ...sinks.effect import Effect
from ...sinks.registry import sink_class
from .marks import void_marks
from .store import OF_TARGET, SETTINGS, open_doubt, read_doubts, types_of

FORMAT = 1
Parts = dict[str, str]
_WRITERS = """
    SELECT DISTINCT objid::bigint FROM pg_locks
    WHERE locktype = 'advisory' AND classid = %s::bigint::oid AND objsubid = 2 AND granted
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def _digests(values: Mapping[str, object]) -> Parts:
    return {name: digest(value) for name, value in values.items() if value is not None}


def common_parts(config: Config, target: str) -> Parts:
    """They need neither the sink's package nor its secrets."""
    settings = config.target(target)
    values: dict[str, object] = {
        "types": sorted(name.lower() for name in settings.types),
        "where": settings.where and settings.where.strip(),
        "transform": settings.transform,
        "fields": settings.fields,
        "revision": None if settings.revision is None else str(settings.revision),
    }
    for name in settings.types:
        kind, prefix = config.all_types[name], f"types.{name.lower()}"
        values[f"{prefix}.table"], values[f"{prefix}.tenant"] = kind.table, kind.tenant
        values[f"{prefix}.key"] = kind.key and sorted(kind.key)
        values[f"{prefix}.columns"] = kind.columns and sorted(kind.columns)
        values[f"{prefix}.query"] = kind.query and [line.strip() for line in kind.query.strip().splitlines()]
    return _digests(values)


def parts_of(config: Config, target: str) -> Parts:
    """Raises `MissingVariable` or `MissingPackage` in a process that could not run the target."""
    kind = sink_class(config, target)
    options: Mapping[str, Any]
    if issubclass(kind, Effect):  # As written, since a variable in a call may be a secret.
        options = config.written(target)
    else:
        checked = config.sink_options(target, kind.Options)
        options = checked.model_dump(include=set(kind.layout), exclude_defaults=True)
    layout = {path: _at(options, path) for path in kind.layout}
    return common_parts(config, target) | _digests(layout | {"sink": kind.__name__})


def _at(table: Any, path: str) -> object:
    """`*` in a path stands for each key of a table."""
    first, _, rest = path.partition(".")
    if not (path and isinstance(table, Mapping)):
        return None if path else table
    if first == "*":
        return {name: _at(value, rest) for name, value in table.items()} or None
    return _at(table.get(first), rest)


def differing(one: Mapping[str, str], other: Mapping[str, str]) -> set[str]:
    return {name for name in {*one, *other} if one.get(name) != other.get(name)}


def _number(value: object) -> int:
    return int(digest(value)[:8], 16) >> 1


def change_in_words(*names: Iterable[str]) -> str:
    return f"{', '.join(sorted(set().union(*names)))} changed since its records were written"


class Fingerprint:
    """A target's, as this process has it configured."""

    def __init__(self, config: Config, target: str, parts: Parts) -> None:
        self.config, self.target, self.parts = config, target, parts
        self._table, self._name = f"{schema_of(config)}.fingerprints", target.lower()
        self._lock = _number([schema_of(config), self._name]), _number(parts)

    @staticmethod
    def of(config: Config, target: str) -> "Fingerprint | None":
        """None where this process lacks the target's variables or its package."""
        with suppress(ConfigError):
            return Fingerprint(config, target, parts_of(config, target))
        return None

    def changes(self, source: Connection) -> dict[str, list[str]]:
        """By type, in lower case: the settings that differ from the last writer's."""
        parts, mixed = self._stored(source)
        names = sorted(differing(parts, self.parts).union(mixed) - {"types"})
        found = {
            type: [name for name in names if not name.startswith("types.") or _type_in(name) == type]
            for type in types_of(self.config, self.target)
            if type in map(_type_in, parts)  # Any other is new to the target, which is a doubt of its own.
        }
        return {type: changed for type, changed in found.items() if changed}

    def had(self, source: Connection, type: str) -> bool:
        return type in map(_type_in, self._stored(source)[0])

    def adopt(self, source: Connection) -> None:
        """For a target that ran before there were fingerprints."""
        query = f"INSERT INTO {self._table} VALUES (%s, %s, %s) ON CONFLICT DO NOTHING"
        source.execute(query, [self._name, FORMAT, Jsonb(self.parts)])

    def hold(self, source: Connection) -> None:
        """This process writes under it, until `let_go` or the end of the connection."""
        source.execute("SELECT pg_advisory_lock_shared(%s::integer, %s::integer)", self._lock)

    def let_go(self, source: Connection) -> None:
        with suppress(psycopg.Error):
            source.execute("SELECT pg_advisory_unlock_shared(%s::integer, %s::integer)", self._lock)

    def others(self, source: Connection) -> bool:
        """Whether any process writes to the target under other settings."""
        return any(number != self._lock[1] for (number,) in source.execute(_WRITERS, self._lock[:1]))

    def settle(self, source: Connection, ledger: Connection) -> None:
        """Make these the target's settings. The doubt first, so that a crash in between only repeats it."""
        query = f"SELECT parts = %s AND mixed = '{{}}' FROM {self._table} WHERE target = %s"
        if source.execute(query, [Jsonb(self.parts), self._name]).fetchone() == (True,):
            return
        config, target = self.config, self.target
        with source.transaction():
            source.execute(f"SELECT FROM {self._table} WHERE target = %s FOR UPDATE", [self._name])
            earlier = {d.type: d.facts for d in read_doubts(ledger, config, [target]) if d.cause == SETTINGS}
            for type, names in (changes := self.changes(source)).items():
                names = sorted({*names, *earlier.get(type, {}).get("settings", ())})
                facts = {"settings": names}
                open_doubt(ledger, config, target, SETTINGS, change_in_words(names), [type], facts=facts)
            if changes:  # The destination may be another now.
                void_marks(ledger, config, target)
            ledger.execute(  # If it takes one of them again, that is a new type.
                f"DELETE FROM copies WHERE {OF_TARGET} AND type <> ALL (%s)",
                [config.name, target, list(types_of(config, target))],
            )
            source.execute(
                f"INSERT INTO {self._table} VALUES (%s, %s, %s)"
                " ON CONFLICT (target) DO UPDATE SET parts = excluded.parts, mixed = '{}'",
                [self._name, FORMAT, Jsonb(self.parts)],
            )

    def _stored(self, source: Connection) -> tuple[Parts, list[str]]:
        """The first fingerprint is no change."""
        query = f"SELECT format, parts, mixed FROM {self._table} WHERE target = %s"
        format, parts, mixed = source.execute(query, [self._name]).fetchone() or (FORMAT, self.parts, [])
        if format != FORMAT:
            raise Halt(
                f"the fingerprint of '{self.target}' has format version {format}, and this release knows "
                f"{FORMAT}; upgrade Laneway"
            )
        return parts, mixed


def _type_in(part: str) -> str | None:
    return part.removeprefix("types.").rpartition(".")[0] if part.startswith("types.") else None
