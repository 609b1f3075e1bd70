"""Tells whether the slot still goes on from the checkpoint, and makes a fresh start where it does not.

Postgres skips ahead in silence on a slot that was made anew, and sends nothing that a publication left out
for a while. The outbox still has its rows then. The streamed tables' changes are gone, which is evidence.
"""

import time
from contextlib import closing
from typing import NamedTuple

import structlog

from ....runtime.errors import LanewayError
from ....runtime.postgres import Connection
from ....schemas.config import Config
from ...capture import evidence
from ...queries import schema_of, statement
from .. import slots
from ..builtin.floor import OpenWriters
from ..lease import Lease, Relieved
from .replication import Replication
from .stamps import Position

GAP = "wal_gap"
STILL_OPEN = (
    "the WAL relay cannot hand over while a transaction that has written events stays open, or a table is "
    "still read from the WAL; run `laneway init` again once it has ended"
)
log = structlog.get_logger()


class Stream(NamedTuple):
    """The row of `stream`."""

    name: str
    publication: str | None
    epoch: int
    position: Position
    first_receipt: int
    first_streamed: int
    broken: bool
    closing: bool
    changed: bool
    """Whether the publication is no longer what it was."""
    behind_seconds: float


def read_stream(connection: Connection, config: Config) -> Stream | None:
    schema = schema_of(config)
    row = connection.execute(
        "SELECT name, publication, epoch, lsn, done, version, lower(receipts), first_streamed, broken,"
        f" closing, publication IS DISTINCT FROM {schema}.publication_stamp(name),"
        f" greatest(extract(epoch FROM clock_timestamp() - reached_at), 0)::float8"
        f" FROM {schema}.stream, {schema}.relay"
    ).fetchone()
    return Stream(row[0], row[1], row[2], Position(*row[3:6]), *row[6:]) if row else None


def find(connection: Connection, stream: Stream) -> str | None:
    """Why changes after the checkpoint may be missing from the stream."""
    slot, lsn = slots.find(connection, stream.name), stream.position.lsn
    if slot is None or not slot.ours or lsn is None:
        return f"the replication slot {stream.name} is missing"
    if slot.lost:
        return f"Postgres has invalidated the replication slot {stream.name}"
    if slot.confirmed is None or slot.confirmed > lsn or slot.end < lsn:
        return f"the replication slot {stream.name} was moved or made anew, or the source went back"
    return f"the publication {stream.name} is missing or was changed" if stream.changed else None


def note(lease: Lease, stream: Stream, cause: str) -> None:
    """The doubt lasts until there is a new slot."""
    config, connection, schema = lease.config, lease.connection, schema_of(lease.config)
    log.warning("the WAL has a gap; the copies of streamed tables are in doubt", cause=cause)
    with connection.transaction():
        connection.execute(f"CALL {schema}.commit_durably()")
        _update(lease, stream, "lsn = NULL, done = 0, broken = true")
        connection.execute(f"DELETE FROM {schema}.examined")
        for (folded,) in connection.execute(
            f"SELECT type FROM {schema}.watched WHERE streamed UNION SELECT type FROM {schema}.layouts"
            f" UNION SELECT type FROM {schema}.signals WHERE version IS NULL AND type IS NOT NULL"
        ).fetchall():
            evidence.hold(
                connection, config, folded, GAP, f"{cause}; the relay role has yet to make a new slot"
            )


def start_afresh(lease: Lease, stream: Stream, cause: str) -> None:
    """A stream that is to close needs no slot for what is left."""
    config, connection, schema = lease.config, lease.connection, schema_of(lease.config)
    if connection.execute(statement(config, "restoring")).fetchall()[0][0]:
        raise LanewayError("pg_restore is running; the relay goes on once it has ended")
    note(lease, stream, cause)
    slots.drop(connection, stream.name)
    lsn = None
    if stream.closing:
        if not connection.execute(f"SELECT {schema}.close_stream()").fetchall()[0][0]:
            raise LanewayError(STILL_OPEN)
        [(first,)] = connection.execute(f"SELECT id + 1 FROM {schema}.signals WHERE closes")
        publication = None
    else:
        if obstacle := slots.obstacle(connection, stream.name):
            raise LanewayError(obstacle)
        connection.execute(f"CALL {schema}.make_publication(%s)", [stream.name])
        [(publication,)] = connection.execute(f"SELECT {schema}.publication_stamp(%s)", [stream.name])
        with closing(Replication(config.source_dsn)) as replication:
            lsn = replication.create_slot(stream.name, lease.keep)
        [(first,)] = connection.execute(f"SELECT {schema}.next_version()")
        writers = OpenWriters(f"{schema}.versions")
        while writers.look(connection):
            lease.keep()
            time.sleep(0.05)
    with connection.transaction():
        connection.execute(f"CALL {schema}.commit_durably()")
        _update(lease, stream, "lsn = %s, publication = %s, first_streamed = %s", lsn, publication, first)
        for each in evidence.read_evidence(connection, config):
            if each.cause == GAP:
                detail = f"changes may be missing: {each.detail.partition(';')[0]}"
                evidence.release(connection, config, each.type, GAP, detail)


def _update(lease: Lease, stream: Stream, columns: str, *values: object) -> None:
    query = f"UPDATE {schema_of(lease.config)}.stream SET {columns} WHERE epoch = %s"
    if not lease.connection.execute(query, [*values, stream.epoch]).rowcount:
        raise Relieved("another process took over")
