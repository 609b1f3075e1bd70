"""Read-only views of the write side. Each `check_` function raises a LanewayError that names the fix."""

from contextlib import closing, suppress
from dataclasses import dataclass, field

from ...runtime import sharing
from ...runtime.errors import LanewayError, describe
from ...runtime.postgres import Connection, Unreachable, connect
from ...runtime.waiting import until
from ...schemas.config import Config
from ..capture.fields import unstreamed
from ..capture.install import verify_schema, verify_triggers
from ..queries import schema_of
from . import slots
from .debezium import setup as debezium
from .debezium import slot
from .debezium.connect import Status
from .lease import LEASE_SECONDS
from .restores import require_none_forgotten, require_temporary
from .wal import gaps
from .wal import setup as wal

STUCK_SECONDS = 60
#: How long `check` gives Debezium to connect again. It does so once in each start.
RECONNECT_SECONDS = 5


@dataclass(frozen=True)
class Dirty:
    """The changes to a joined type that are not yet in the outbox."""

    marks: int
    oldest_age_seconds: float
    error: str | None
    """Why its query or a join fails as a whole."""


@dataclass(frozen=True)
class Backlog:
    count: int
    """Events that are not yet known to be in Kafka."""
    oldest_age_seconds: float | None
    retained_wal_bytes: int | None
    """None without a replication slot."""
    connector_state: str | None
    """Connect's word, or MISSING, STARTING, DISCONNECTED, UNREACHABLE or UNMANAGED. None without Debezium."""
    connector_error: str | None
    relay_active: bool
    """Whether some process runs the relay role."""
    dirty: dict[str, Dirty] = field(default_factory=dict)
    """By type, for those that have marks."""
    wal_behind_seconds: float | None = None
    """The age of the last commit that the WAL relay has read. Its own keep that under about five seconds."""
    wal_gap: str | None = None
    """Why its slot does not go on from there."""


def backlog(config: Config) -> Backlog:
    schema = schema_of(config)
    with sharing.connect(config.source_dsn, "status") as connection:
        verify_schema(connection, config)
        count, age, active = connection.execute(
            f"SELECT (SELECT count(*) FROM {schema}.outbox),"
            " (SELECT greatest(extract(epoch FROM clock_timestamp() - time::timestamptz), 0)::float8"
            f"  FROM {schema}.outbox ORDER BY version LIMIT 1),"
            " holder IS NOT NULL AND renewed_at > now() - make_interval(secs => %s)"
            f"  AND holder_pid IN (SELECT pid FROM pg_stat_activity) FROM {schema}.relay",
            [LEASE_SECONDS],
        ).fetchall()[0]
        dirty = _dirty(connection, config)
        retained = max((each.retained_bytes for each in own_slots(connection, config).values()), default=None)
        if config.relay.kind != "debezium":
            stream = gaps.read_stream(connection, config)
            behind, gap = (stream.behind_seconds, _gap(connection, config)) if stream else (None, None)
            return Backlog(count, age, retained, None, None, active, dirty, behind, gap)
        try:
            status = _status(config) if config.relay.managed else Status("UNMANAGED")
        except LanewayError as error:
            status = Status("UNREACHABLE", error=describe(error))
        status = debezium.observed(connection, config, status)
    return Backlog(count, age, retained, status.state, status.error or None, active, dirty)


def own_slots(connection: Connection, config: Config) -> dict[str, slots.Slot]:
    """By name, whichever relay made them."""
    found = {name: slots.find(connection, name) for name in (slot.slot_name(config), wal.slot_name(config))}
    return {name: each for name, each in found.items() if each and each.ours}


def check_capture(config: Config) -> list[str]:
    """Each captured table is as `init` found it, with its triggers enabled everywhere. Returns warnings."""
    with connect(config.source_dsn, "check") as connection:
        verify_schema(connection, config)
        verify_triggers(connection, config)
        require_temporary(connection, config)
        found = unstreamed(connection, config)
    return [said for name, said in found.items() if not config.types[name].query]


def check_replication(config: Config) -> None:
    """The configured relay is the installed one. It has its slot if it needs one, and no other holds WAL."""
    with connect(config.source_dsn, "check") as connection:
        verify_schema(connection, config)
        query = f"SELECT kind, skipped_version FROM {schema_of(config)}.relay"
        kind, skipped = connection.execute(query).fetchall()[0]
        found, name = slot.find(connection, config), slot.slot_name(config)
        problem = None
        if config.relay.kind == "debezium" and (obstacle := slot.obstacle(connection, config)):
            raise LanewayError(obstacle)
        if config.relay.kind == "wal" and (obstacle := slots.obstacle(connection, wal.slot_name(config))):
            raise LanewayError(obstacle)
        needed = {"debezium": name, "wal": wal.slot_name(config)}.get(kind)
        unused = [each for each in own_slots(connection, config).items() if each[0] != needed]
        if kind != config.relay.kind:
            problem = f"relay.kind is '{config.relay.kind}', but the database is set up for '{kind}'"
        elif unused:
            [(name, found), *_] = unused
            problem = f"the unused replication slot {name} retains {found.retained_bytes} bytes of WAL"
        elif kind != "debezium":
            if gap := _gap(connection, config):
                raise LanewayError(f"{gap}; the relay role makes a new slot, and puts the copies in doubt")
        elif skipped is not None:
            raise LanewayError(debezium.skipped(config, skipped))
        elif not slot.published(connection, config):
            problem = f"the publication {name} is missing or was changed"
        elif found is None or found.lost:
            problem = f"the replication slot {name} is {'invalidated' if found else 'missing'}"
            if not config.relay.managed:
                raise LanewayError(f"{problem}; register the connector, or give it a fresh start")
        elif not (config.relay.managed or found.reader):
            raise LanewayError(f"nothing reads the replication slot {name}; start the connector")
    if problem:
        raise LanewayError(f"{problem}; run `laneway init`")


def check_connector(config: Config) -> None:
    """Passes unless Laneway manages a connector."""
    if config.relay.kind != "debezium" or not config.relay.managed:
        return
    status = _status(config)
    with suppress(Unreachable), connect(config.source_dsn, "check") as connection:  # That has its own check.
        if status.state == "RUNNING":
            until(lambda: slot.attended(connection, config), RECONNECT_SECONDS, 0.1)
        status = debezium.observed(connection, config, status)
    if status.state != "RUNNING":
        cause = f" ({status.error}); fix that, and" if status.error else ";"
        raise LanewayError(f"the connector is {status.state}{cause} run `laneway init`")


def check_flow(config: Config) -> None:
    """Under any relay an old outbox row means that it is stuck, whatever Connect reports."""
    found = backlog(config)
    with connect(config.source_dsn, "check") as connection:
        require_none_forgotten(connection, config)
    fix = "see the relay's log" if found.relay_active else "start `laneway run --role relay`"
    if (found.wal_behind_seconds or 0) > STUCK_SECONDS:
        raise LanewayError(f"the relay is {found.wal_behind_seconds:.0f} s behind the WAL; {fix}")
    if (found.oldest_age_seconds or 0) > STUCK_SECONDS:
        raise LanewayError(
            f"{found.count} events wait in the outbox, the oldest for {found.oldest_age_seconds:.0f} s; {fix}"
        )


def check_documents(config: Config) -> list[str]:
    """Marks are being worked off. Returns warnings."""
    found = backlog(config)
    warnings = []
    for name, dirty in found.dirty.items():
        if dirty.error:
            raise LanewayError(
                f"the documents of '{name}' cannot be refreshed: {dirty.error}; undo that, or correct the "
                "type and run `laneway init`"
            )
        if dirty.oldest_age_seconds > STUCK_SECONDS:
            waiting = (
                f"'{name}' has {dirty.marks} dirty marks, the oldest for {dirty.oldest_age_seconds:.0f} s"
            )
            if not found.relay_active:
                raise LanewayError(f"{waiting}; start `laneway run --role relay`")
            warnings.append(f"{waiting}; unless a large fan-out is under way, index the joined columns")
    return warnings


def _gap(connection: Connection, config: Config) -> str | None:
    """A relay that moves on between the two readings is no gap, so one counts only if it is seen twice."""
    gap = None
    for _ in range(2):
        if not ((stream := gaps.read_stream(connection, config)) and (gap := gaps.find(connection, stream))):
            return None
    return gap


def _dirty(connection: Connection, config: Config) -> dict[str, Dirty]:
    schema = schema_of(config)
    rows = connection.execute(
        "SELECT t.name, sum(marks)::bigint,"
        " greatest(extract(epoch FROM clock_timestamp() - min(since)), 0)::float8, min(r.error)"
        " FROM (SELECT type, route, count(*) AS marks, min(since) AS since"
        f"  FROM {schema}.dirty GROUP BY 1, 2) d"
        f" JOIN {schema}.types t ON t.folded = d.type LEFT JOIN {schema}.routes r USING (type, route)"
        " GROUP BY 1 ORDER BY 1"
    )
    return {name: Dirty(*rest) for name, *rest in rows}


def _status(config: Config) -> Status:
    with closing(debezium.connector_of(config)) as connector:
        return connector.status()
