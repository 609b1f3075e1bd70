"""The relay role under `relay.kind = "wal"`."""

import time
from contextlib import closing, suppress
from functools import partial
from typing import NoReturn

import msgspec
import psycopg

from ....runtime.errors import LanewayError
from ...capture import evidence
from ...queries import schema_of, statement
from .. import slots
from ..lease import Lease, Relieved
from ..records import VERSION
from ..restores import repair_restore
from ..sender import Sender
from . import gaps, setup, signals
from .feed import Feed
from .gaps import Stream, read_stream
from .stamps import Answer, Batch

#: A checkpoint costs two round trips, so it waits this long for more, unless someone waits for it.
SETTLE_SECONDS = 0.2
#: This often it is made to last, also while nothing happens. Its own commit then moves the slot on.
BEAT_SECONDS = 2.0
#: Each batch costs the source a query and the relay a round trip. So above this many changes a second, the
#: relay waits for more of them, for longer the more there are.
CALM_RATE, MAX_LINGER_SECONDS = 1500, 0.05
CLOSING_SECONDS = 60


def relay(lease: Lease) -> NoReturn:
    stream = _take_stream(lease)
    repair_restore(lease, partial(_explain, lease, stream))
    stream = read_stream(lease.connection, lease.config) or stream
    with closing(Feed(lease, stream)) as feed, closing(Sender(lease.config, feed.keep)) as sender:
        progress = _Progress(lease, stream, feed)
        try:
            _relay(feed, sender, progress)
        except Relieved:
            if lease.stop.is_set():
                with suppress(psycopg.Error, LanewayError, Relieved):
                    progress.settle()
            raise
    setup.finish(lease.connection, lease.config)
    raise Relieved("another relay takes over")


def _relay(feed: Feed, sender: Sender, progress: "_Progress") -> None:
    """Returns once the stream is closed."""
    rate, read_at = 0.0, time.monotonic()
    while not feed.stamper.closed:
        feed.keep()
        batch, records = feed.read()
        progress.note(batch, sender.send(records) if records else {})
        now = time.monotonic()
        weight = min((now - read_at) / 0.2, 1)
        rate, read_at = rate * (1 - weight) + len(records) / max(now - read_at, 0.2), now
        if feed.behind:
            continue
        if not batch.count:
            sender.serve()
            feed.wait(progress.due_in())
        elif rate > CALM_RATE and not batch.answers:
            time.sleep(MAX_LINGER_SECONDS * min((rate / CALM_RATE - 1) / 2, 1))
    progress.settle(durable=True)


def _take_stream(lease: Lease) -> Stream:
    """From whichever relay had it, which may be frozen."""
    config, connection, schema = lease.config, lease.connection, schema_of(lease.config)
    connection.execute(f"UPDATE {schema}.stream SET epoch = epoch + 1")
    stream = read_stream(connection, config)
    closed = f"SELECT FROM {schema}.signals WHERE closes AND version IS NOT NULL"
    if stream is None or connection.execute(closed).fetchone() is not None:
        setup.finish(connection, config)
        raise Relieved("another relay takes over")
    slots.evict(connection, stream.name)
    if cause := gaps.find(connection, stream):
        gaps.start_afresh(lease, stream, cause)
    return read_stream(connection, config) or stream


def _explain(lease: Lease, stream: Stream) -> None:
    """Take out of `unexplained` what was sent after the checkpoint, and is not lost."""
    config, connection, schema = lease.config, lease.connection, schema_of(lease.config)
    if stream.broken:
        connection.execute(statement(config, "sent_before_gap"))
        return
    [(top,)] = connection.execute(f"SELECT max(version) FROM {schema}.unexplained")
    end = signals.send(connection, schema) if top else None
    with closing(Feed(lease, stream)) as feed:  # The stream gives them again, with the same ids.
        while top and feed.stamper.version < top and not feed.stamper.closed:
            feed.keep()
            batch, records = feed.read()
            if ids := [dict(headers)["ce_id"] for _, _, headers in records]:
                query = f"DELETE FROM {schema}.unexplained WHERE id = ANY (%s)"
                connection.execute(query, [[id.decode() for id in ids if isinstance(id, bytes)]])
            if any(answer.id == end for answer in batch.answers):
                break
            if not feed.behind:
                feed.wait(0.2)
    slots.evict(connection, stream.name)


class _Progress:
    """What Kafka has, and the checkpoint does not yet say."""

    def __init__(self, lease: Lease, stream: Stream, feed: Feed) -> None:
        self._lease, self._epoch, self._feed, self._schema = (
            lease,
            stream.epoch,
            feed,
            schema_of(lease.config),
        )
        self._position = stream.position
        self._lasting: int | None = None
        self._sent: list[bytes] = []
        self._answers: list[Answer] = []
        self._ends: dict[int, int] = {}
        self._settle_at: float | None = None
        self._closing_since: float | None = None
        self._beat_at = 0.0
        self.settle(durable=True)

    def due_in(self) -> float:
        return min(max(min(self._settle_at or self._beat_at, self._beat_at) - time.monotonic(), 0), 0.2)

    def note(self, batch: Batch, ends: dict[int, int]) -> None:
        lease, now = self._lease, time.monotonic()
        if batch.count:
            for folded, flaw in self._feed.translator.flaws.items():
                evidence.note(lease.connection, lease.config, folded, "uncaptured", flaw)
            self._sent += [row[VERSION] for _, row in batch.events]
            self._answers += batch.answers
            self._ends |= ends
            self._settle_at = self._settle_at or now + SETTLE_SECONDS
        self._position = self._feed.stamper.position
        if now >= self._beat_at:
            self._beat()
        elif self._answers or now >= (self._settle_at or self._beat_at):
            self.settle()

    def settle(self, durable: bool = False) -> None:
        lease, ends = self._lease, self._ends
        if ends:  # If the topic was replaced meanwhile, nobody knows which of the two has these events.
            lease.confirm_topic()
        place, answers = (
            msgspec.json.encode(it).decode()
            for it in (self._position._asdict(), [each._asdict() for each in self._answers])
        )
        sent = "{" + b",".join(self._sent).decode() + "}"
        [(ours,)] = lease.connection.execute(
            f"SELECT {self._schema}.checkpoint(%s, %s, %s, %s, %s, %s, %s::integer[], %s::bigint[])",
            [self._epoch, place, durable, sent, answers, lease.topic_id, list(ends), list(ends.values())],
        )
        if not ours:
            raise Relieved("another process took over, or the source was restored")
        self._sent, self._answers, self._ends, self._settle_at = [], [], {}, None

    def _beat(self) -> None:
        """The slot stays a beat behind, so that a standby gets the checkpoint before the slot moves."""
        connection = self._lease.connection
        self._feed.await_visible(set())
        self.settle(durable=True)
        self._feed.confirm(self._lasting)
        self._lasting, self._beat_at = self._position.lsn, time.monotonic() + BEAT_SECONDS
        query = f"SELECT {self._schema}.close_stream() FROM {self._schema}.stream WHERE closing"
        if connection.execute(query).fetchall() != [(False,)] or self._feed.behind:
            self._closing_since = None
            return
        self._beat_at = time.monotonic() + BEAT_SECONDS / 4
        self._closing_since = self._closing_since or time.monotonic()
        if time.monotonic() - self._closing_since > CLOSING_SECONDS:
            raise LanewayError(gaps.STILL_OPEN)
