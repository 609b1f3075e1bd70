"""Batches of records from a checkpoint on: first what is older than the slot, and then the stream."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from psycopg import errors

from ...queries import schema_of
from ..lease import Lease, Relieved
from ..records import TIME, VERSION, OutboxReader, Record
from . import gaps
from .gaps import Stream
from .layouts import read_layout
from .replication import Replication
from .signals import GATE_LOCK
from .stamps import Batch, Signal, Stamper
from .translator import Translator

_1970, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


class Feed:
    """It changes nothing in the source, so a second one from the same checkpoint gives the same."""

    def __init__(self, lease: Lease, stream: Stream) -> None:
        config, schema = lease.config, schema_of(lease.config)
        self._lease, self._stream, self._schema = lease, stream, schema
        rows = lease.connection.execute(f"SELECT type, layout::text FROM {schema}.layouts")
        layouts, name = {type: read_layout(text) for type, text in rows}, config.postgres.schema_name
        self.stamper = Stamper(name, stream.position, layouts, stream.first_receipt, stream.first_streamed)
        self.translator = Translator(config, lease.connection)
        self._outbox = OutboxReader(lease.connection, config, "version < %s::bigint")
        #: Where the reading of the tables goes on, until the stream takes over.
        self._floor = 0
        self._replication: Replication | None = None
        #: Whether the last batch left more to read.
        self.behind = True

    def close(self) -> None:
        if self._replication:
            self._replication.close()

    def keep(self) -> None:
        """In place of the lease's."""
        self._lease.keep()
        if self._replication:
            self._replication.keep()

    def confirm(self, lsn: int | None) -> None:
        if self._replication and lsn:
            self._replication.confirm(lsn)

    def wait(self, seconds: float) -> None:
        if self._replication:
            self._replication.wait(seconds)

    def read(self) -> tuple[Batch, list[Record]]:
        """What has arrived, once it is visible."""
        batch = Batch()
        if self._replication is None:
            self._read_tables(batch)
        else:
            try:
                self.behind = self.stamper.read(self._replication.messages(), batch)
            except errors.UndefinedObject as error:  # The publication was not there when this was written.
                gaps.note(self._lease, self._stream, f"the WAL could not be read: {error}")
                raise Relieved("the publication was changed") from None
        return batch, self.translator.records(batch, self.await_visible(batch.xids)) if batch.count else []

    def await_visible(self, xids: set[int]) -> int:
        """Returns a transaction id above them all. It also looks whether anything can have been left out."""
        query = (
            f"SELECT pg_current_snapshot()::text, {self._schema}.publication_stamp(%s),"
            f" pg_advisory_xact_lock_shared({GATE_LOCK}, hashtext(%s))"
        )
        values, pause = [self._stream.name, self._lease.config.postgres.schema_name], 0.0002
        while True:
            [(snapshot, publication, _)] = self._lease.connection.execute(query, values, prepare=True)
            if publication != self._stream.publication and self._stream.position.lsn is not None:
                raise Relieved("the publication was changed")
            _, horizon, running = snapshot.split(":")
            if is_visible(xids, int(horizon), [int(it) for it in running.split(",") if it]):
                return int(horizon)
            self.keep()
            time.sleep(pause := min(pause * 2, 0.05))

    def _read_tables(self, batch: Batch) -> None:
        """In the order of their receipts, each under the time at which it was written."""
        stamper, ceiling = self.stamper, self._stream.first_streamed
        signal = self._lease.connection.execute(
            f"SELECT id, floor, count, type, layout::text, closes, created_at FROM {self._schema}.signals"
            " WHERE version IS NULL AND id >= %s AND id < %s ORDER BY id LIMIT 1",
            [self._floor, ceiling],
        ).fetchone()
        if rows := self._outbox.read(self._floor, signal[0] if signal else ceiling):
            for row in rows:
                stamper.take_event(row, batch, _microseconds(datetime.fromisoformat(row[TIME].decode())))
            self._floor = int(rows[-1][VERSION]) + 1
        elif signal:
            stamper.begin(_microseconds(signal[-1]))
            stamper.take_signal(Signal(*signal[:-1]), batch)
            self._floor = signal[0] + 1
        else:
            self._start(self._lease.keep)

    def _start(self, while_waiting: Callable[[], None]) -> None:
        self._replication = Replication(self._lease.config.source_dsn)
        self._replication.start(self._stream.name, self._stream.position.lsn or 0, while_waiting)
        if gaps.find(self._lease.connection, self._stream):  # Only now can nobody else move the slot.
            raise Relieved("the slot was moved")


def is_visible(xids: set[int], horizon: int, running: list[int]) -> bool:
    """By a snapshot, which lists no transaction from its `horizon` on. `xids` lack the epoch."""
    return xids.isdisjoint(it & 0xFFFFFFFF for it in running) and all(
        0 < (horizon - xid) & 0xFFFFFFFF < 2**31 for xid in xids
    )


def _microseconds(moment: datetime) -> int:
    return (moment - _1970) // _MICROSECOND
