"""Notices that a target's settings are no longer those under which its records were written.

A backfill ends a change only if no worker wrote under other settings meanwhile, as one does in a rolling
deployment. So each worker holds an advisory lock that names its target and fingerprint.
"""

from contextlib import closing, suppress
from dataclasses import dataclass

from psycopg.types.json import Jsonb

from ...outbox.queries import schema_of
from ...schemas.config import Config
from ...schemas.errors import LanewayError, MissingVariable
from ...schemas.postgres import Connection
from ...sinks.registry import MissingPackage, is_effect
from .. import ledger
from ..jobs import store
from ..jobs.kind import Context
from .fingerprint import FORMAT, Parts, differing, digest, parts_of

_WORKERS = """
    SELECT DISTINCT objid::bigint FROM pg_locks
    WHERE locktype = 'advisory' AND classid = %s::bigint::oid AND objsubid = 2 AND granted
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


@dataclass(frozen=True)
class Change:
    settings: list[str]
    message: str


def _number(value: object) -> int:
    return int(digest(value)[:8], 16) >> 1


class Fingerprint:
    """A target's, as this process has it configured."""

    def __init__(self, config: Config, target: str, parts: Parts) -> None:
        self.config, self.target, self.parts = config, target, parts
        self._schema, self._name = schema_of(config), target.lower()
        self._lock = _number([self._schema, self._name]), _number(parts)

    @staticmethod
    def of(config: Config, target: str) -> "Fingerprint | None":
        """None where this process lacks the target's variables or its package.

        A source's target has none either: only a backfill ends a change, and it cannot have one.
        """
        with suppress(MissingVariable, MissingPackage):
            if config.source_of(target) is None:
                return Fingerprint(config, target, parts_of(config, target))
        return None

    def change(self, source: Connection) -> Change | None:
        query = f"SELECT format, parts, mixed FROM {self._schema}.fingerprints WHERE target = %s"
        if (row := source.execute(query, [self._name]).fetchone()) is None:
            return None
        if row[0] != FORMAT:
            raise LanewayError(
                f"the fingerprint of '{self.target}' has format version {row[0]}, and this release knows "
                f"{FORMAT}; upgrade Laneway"
            )
        names = sorted(differing(row[1], self.parts).union(row[2]))
        return Change(names, self._message(names)) if names else None

    def adopt(self, source: Connection) -> None:
        """The first fingerprint is no change."""
        source.execute(
            f"INSERT INTO {self._schema}.fingerprints VALUES (%s, %s, %s) ON CONFLICT DO NOTHING",
            [self._name, FORMAT, Jsonb(self.parts)],
        )

    def enter(self, source: Connection) -> Change | None:
        """A worker writes under it for as long as this connection lasts."""
        source.execute("SELECT pg_advisory_lock_shared(%s::integer, %s::integer)", self._lock)
        self.adopt(source)
        with source.transaction():
            self._hold(source)
            self.void_others(source)
            if change := self.change(source):
                query = f"UPDATE {self._schema}.fingerprints SET mixed = %s, started_for = CASE started_for"
                query += " WHEN %s THEN started_for END WHERE target = %s"
                source.execute(query, [change.settings, digest(self.parts), self._name])
        return change

    def accept(self, source: Connection) -> None:
        self.change(source)  # It refuses a newer format.
        source.execute(
            f"INSERT INTO {self._schema}.fingerprints VALUES (%s, %s, %s) ON CONFLICT (target)"
            " DO UPDATE SET parts = excluded.parts, mixed = '{}', started_for = NULL",
            [self._name, FORMAT, Jsonb(self.parts)],
        )

    def workers(self, source: Connection) -> tuple[bool, bool]:
        """Whether any run with this fingerprint, and whether any run with another."""
        found = {number for (number,) in source.execute(_WORKERS, self._lock[:1])}
        return self._lock[1] in found, bool(found - {self._lock[1]})

    def void_others(self, source: Connection) -> None:
        query = f"DELETE FROM {self._schema}.reprojections WHERE target = %s AND parts <> %s"
        source.execute(query, [self._name, Jsonb(self.parts)])

    def attend(self, context: Context, first: bool) -> None:
        """Before each step of a whole backfill."""
        source, table = context.source, f"{self._schema}.reprojections"
        self.void_others(source)
        if self.workers(source)[1]:
            source.execute(f"DELETE FROM {table} WHERE job = %s", [context.uid])
        elif first:
            source.execute(
                f"INSERT INTO {table} SELECT uid, %s, %s FROM {self._schema}.jobs WHERE uid = %s"
                " ON CONFLICT DO NOTHING",
                [self._name, Jsonb(self.parts), context.uid],
            )

    def finish(self, context: Context) -> list[str]:
        """At the end of a whole backfill. Returns its notes."""
        source = context.source
        with source.transaction():
            self._hold(source)
            query = f"SELECT FROM {self._schema}.reprojections WHERE job = %s"
            if source.execute(query, [context.uid]).fetchone() is not None:
                self.accept(source)
        note = f"a process ran '{self.target}' with other settings meanwhile; restart it, and backfill again"
        return [note] if self.change(source) else []

    def _hold(self, source: Connection) -> None:
        source.execute(f"SELECT FROM {self._schema}.fingerprints WHERE target = %s FOR UPDATE", [self._name])

    def _message(self, names: list[str]) -> str:
        config, option = self.config, f"--target {self.target}"
        text = f"{', '.join(names)} changed since its records were written; "
        if is_effect(config, self.target):
            return text + (
                f"`laneway backfill {option}` makes its calls again for every record, and "
                f"`laneway accept {option}` leaves them as they are"
            )
        text += f"once every worker has the new settings, run `laneway backfill {option}`"
        if published := [n for n in config.target(self.target).types if config.types[n].table is None]:
            text += f", and publish the records of {', '.join(published)} again"
        return text


def read_changes(config: Config) -> dict[str, Change]:
    known = filter(None, (Fingerprint.of(config, target) for target in config.target_names))
    with closing(store.connect(config)) as source:
        return {each.target: change for each in known if (change := each.change(source))}


def adopt_running_targets(config: Config) -> None:
    """For `init` after an upgrade. A target that has never run gets its fingerprint from its first worker."""
    with closing(ledger.connect(config)) as connection:
        rows = connection.execute("SELECT name FROM targets WHERE deployment = %s", [config.name]).fetchall()
    with closing(store.connect(config)) as source:
        for (target,) in rows:
            if target in config.target_names and (fingerprint := Fingerprint.of(config, target)):
                fingerprint.adopt(source)
