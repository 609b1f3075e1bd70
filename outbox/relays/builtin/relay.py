"""The built-in relay: read the oldest rows, send them, delete them.

A batch is sent only once the one before it is in Kafka. Reading and deleting may overlap with that, since a
snapshot that has an event also has each earlier one of its lane that is not sent.
"""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import NoReturn

import psycopg

from ....runtime.errors import LanewayError
from ...queries import schema_of, statement
from ..lease import Lease, Relieved
from ..records import VERSION, OutboxReader, Row, encoded_constants, record_of
from ..sender import Sender
from .floor import Floor

#: While a batch of this many rows is sent, the next is read.
BUSY_ROWS = 500
#: Deleting costs two round trips, so it waits this long for more rows. A crash repeats them.
SETTLE_SECONDS = 0.02
#: A read that takes longer may be passing over dead rows.
SLOW_SECONDS = 0.002
#: It polls, because NOTIFY would make all the application's commits take turns. The pause is a hundredth of
#: the time since the last event, within these bounds.
MIN_PAUSE_SECONDS = 0.001
MAX_PAUSE_SECONDS = 0.05
#: Rows that are written under the WAL relay are in no snapshot that lacks its stream.
_WANTED = "version NOT IN (SELECT unnest(%s::bigint[])) AND NOT EXISTS (SELECT FROM {}.stream)"


def relay(lease: Lease) -> NoReturn:
    queue = _Queue(lease)
    try:
        _relay(lease, queue)
    except Relieved:
        if lease.stop.is_set():
            with suppress(psycopg.Error, LanewayError):
                queue.settle()
        raise


def _relay(lease: Lease, queue: "_Queue") -> NoReturn:
    constant = encoded_constants(lease.config)
    rows: Sequence[Row] = []
    with closing(Sender(lease.config, while_waiting=lease.keep)) as sender, ThreadPoolExecutor(1) as helper:
        while True:
            lease.keep()
            if not (rows := rows or queue.read([])):
                sender.serve()
                queue.wait()
                continue
            versions = [row[VERSION] for row in rows]
            ahead = helper.submit(queue.read, versions) if len(rows) >= BUSY_ROWS else None
            ends = sender.send([record_of(row, constant) for row in rows])
            rows = ahead.result() if ahead else []
            queue.note_sent(versions, ends)


class _Queue:
    """The outbox, less the rows that are in Kafka and not yet deleted. One thread uses it at a time."""

    def __init__(self, lease: Lease) -> None:
        self._lease, self._floor = lease, Floor(lease.connection, lease.config)
        self._reader = OutboxReader(lease.connection, lease.config, _WANTED.format(schema_of(lease.config)))
        self._sent: list[bytes] = []
        self._ends: dict[int, int] = {}
        self._sent_at, self._settle_at = time.monotonic(), 0.0

    def read(self, in_flight: list[bytes]) -> Sequence[Row]:
        if len(self._sent) >= BUSY_ROWS or time.monotonic() >= self._settle_at:
            self.settle()
        began = time.monotonic()
        rows = self._reader.read(self._floor.version, _array(self._sent + in_flight))
        if time.monotonic() - began > SLOW_SECONDS:
            self._floor.lift()
        return rows

    def note_sent(self, versions: list[bytes], ends: dict[int, int]) -> None:
        self._sent_at = time.monotonic()
        if not self._sent:
            self._settle_at = self._sent_at + SETTLE_SECONDS
        self._sent += versions
        self._ends |= ends

    def settle(self) -> None:
        if not self._sent:
            return
        lease, ends = self._lease, self._ends
        # If the topic was replaced meanwhile, nobody knows which of the two has these events.
        lease.confirm_topic()
        values = {"partitions": list(ends), "ends": list(ends.values()), "topic": lease.topic_id}
        lease.connection.execute(
            statement(lease.config, "settle"), {"versions": _array(self._sent), **values}
        )
        self._sent, self._ends = [], {}

    def wait(self) -> None:
        time.sleep(min(max((time.monotonic() - self._sent_at) / 100, MIN_PAUSE_SECONDS), MAX_PAUSE_SECONDS))


def _array(versions: list[bytes]) -> str:
    return "{" + b",".join(versions).decode() + "}"
