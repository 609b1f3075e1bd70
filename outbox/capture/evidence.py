"""Findings that a type's events no longer add up to its records."""

from typing import NamedTuple
from uuid import UUID

from ...runtime.errors import describe
from ...runtime.postgres import Connection
from ...schemas.config import Config
from ...schemas.events.wire import MAX_VERSION
from ..queries import schema_of

#: The cause of rows that left by DROP or DETACH.
DEPARTED = "departed"


class Evidence(NamedTuple):
    type: str
    cause: str
    token: UUID
    detail: str
    weak: bool
    lasting: bool


def note(
    source: Connection, config: Config, folded: str, cause: str, detail: str, *, weak: bool = False
) -> None:
    """Something has happened that a repair can make good. Each call is a new finding."""
    source.execute(
        f"INSERT INTO {schema_of(config)}.evidence AS e (type, cause, detail, weak) VALUES (%s, %s, %s, %s)"
        " ON CONFLICT (type, cause) DO UPDATE SET token = excluded.token, detail = excluded.detail,"
        " weak = e.weak AND excluded.weak, lasting = false, noted_at = now()",
        [folded, cause, describe(detail), weak],
    )


def hold(source: Connection, config: Config, folded: str, cause: str, problem: str) -> None:
    """Something is wrong until a person does what `problem` says. Saying it again changes nothing."""
    source.execute(
        f"INSERT INTO {schema_of(config)}.evidence AS e (type, cause, detail, lasting)"
        " VALUES (%s, %s, %s, true) ON CONFLICT (type, cause) DO UPDATE SET token = excluded.token,"
        " detail = excluded.detail, weak = false, lasting = true, noted_at = now()"
        " WHERE NOT e.lasting OR e.detail <> excluded.detail",
        [folded, cause, describe(problem)],
    )


def release(
    source: Connection, config: Config, folded: str, cause: str, detail: str, *, weak: bool = False
) -> None:
    """What `hold` said, if anything, has ended. A repair can now make good what it cost."""
    source.execute(
        f"UPDATE {schema_of(config)}.evidence SET token = gen_random_uuid(), detail = %s, weak = %s,"
        " lasting = false, noted_at = now() WHERE (type, cause) = (%s, %s) AND lasting",
        [describe(detail), weak, folded, cause],
    )


def depart(source: Connection, config: Config, folded: str, region: str | None, detail: str) -> None:
    """Rows have left without events. `region` is a condition on the table's columns that they all meet."""
    schema = schema_of(config)
    version = f"coalesce({schema}.signal(), {schema}.next_version())"
    source.execute(f"INSERT INTO {schema}.departures VALUES (%s, {version}, %s)", [folded, region])
    note(source, config, folded, DEPARTED, detail)


def read_evidence(source: Connection, config: Config) -> list[Evidence]:
    query = f"SELECT type, cause, token, detail, weak, lasting FROM {schema_of(config)}.evidence"
    return [Evidence(*row) for row in source.execute(query)]


class Departure(NamedTuple):
    version: int
    region: str | None
    above: int
    """A version above each event of its rows. Until the WAL relay has come to it, that is any."""


def read_departures(source: Connection, config: Config, folded: str) -> list[Departure]:
    """Oldest first."""
    schema = schema_of(config)
    rows = source.execute(
        "SELECT d.version, region, coalesce(stamp, CASE WHEN s.id IS NULL THEN d.version ELSE %s END)"
        f" FROM {schema}.departures d LEFT JOIN {schema}.signals s ON s.id = d.version"
        " WHERE d.type = %s ORDER BY 1",
        [MAX_VERSION, folded],
    )
    return [Departure(*row) for row in rows]


def last_departure(source: Connection, config: Config, folded: str) -> int:
    return max((each.version for each in read_departures(source, config, folded)), default=0)
