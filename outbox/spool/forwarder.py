"""Pushes a spool to the events topic. A row is marked only once Kafka has it, so a crash never skips one."""

import random
import threading
import time
from contextlib import closing, suppress

import structlog

from ...runtime.backoff import Backoff
from ...runtime.errors import ConfigError, LanewayError, describe
from ...schemas.config import Config
from ..publishing.errors import SpoolDamaged
from . import backlog, classes
from .file import File, node_of, path_of
from .rows import now, record
from .uplink import Uplink

BATCH_ROWS = 5000
#: A batch is sized to take about this long, which is also how long an urgent row waits for the link.
BATCH_SECONDS = 1
MIN_BATCH_BYTES, FIRST_BATCH_BYTES, MAX_BATCH_BYTES = 2**12, 2**16, 4 * 2**20
IDLE_SECONDS = 0.05
MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.25, 10
PURGE_SECONDS = 60

log = structlog.get_logger()


class _Stopped(Exception):
    pass


class Retention:
    """Purges beside other work, a page for each call."""

    def __init__(self, config: Config) -> None:
        self._seconds, self._due = config.spool.retention, 0.0

    def step(self, file: File) -> int:
        if time.monotonic() < self._due:
            return 0
        self._due = time.monotonic() + min(PURGE_SECONDS, self._seconds)
        if purged := backlog.purge_page(file, now() - int(self._seconds * 1e6)):
            self._due = 0
        return purged


class Forwarder:
    def __init__(self, config: Config, stop: threading.Event | None = None) -> None:
        self._config, self._stop = config, stop or threading.Event()
        self._batch_bytes = FIRST_BATCH_BYTES
        #: What Kafka has answered and the file does not say yet. On a full disk it is not sent over and over.
        self._unsettled: tuple[list[int], dict[int, str]] | None = None
        self._settled: list[int] = []
        self.forwarded = 0
        self.file = File(path_of(config), config.name, create=True)
        try:
            classes.adopt(self.file, config.spool.urgent or ())
            # Devices that were made from one image share the file's id.
            self._uplink = Uplink(config, f"spool.{node_of(config)}.{self.file.uid}", self._check_stop)
        except BaseException:
            self.file.close()
            raise

    def close(self) -> None:
        with closing(self.file):
            self._uplink.close()

    def drain(self) -> None:
        """Push until nothing is due. An outage is an error."""
        with suppress(_Stopped):
            while self.step():
                self._check_stop()

    def run(self) -> None:
        """Push and purge until stopped, through any outage."""
        retention, backoff = Retention(self._config), Backoff(MIN_RETRY_SECONDS, MAX_RETRY_SECONDS)
        log.info("forwarding", spool=str(self.file.path), topic=self._config.events_topic)
        with suppress(_Stopped):
            while not self._stop.is_set():
                try:
                    # Purging comes first, since it needs no link and may be what makes room.
                    purged = retention.step(self.file)
                    while backoff.last and retention.step(self.file):
                        self._check_stop()
                    if not (self.step() or purged):
                        self._uplink.serve()
                        self._stop.wait(IDLE_SECONDS)
                except (SpoolDamaged, ConfigError):
                    raise
                except LanewayError as error:
                    log.warning("cannot forward; the rows stay in the spool", error=describe(error))
                    # Nodes that lost one link return apart.
                    self._stop.wait(backoff.next() * random.uniform(0.5, 1))
                else:
                    if backoff.last:
                        log.info("forwarding again")
                    backoff.reset()

    def step(self) -> bool:
        """One batch. False if nothing was due."""
        if self._unsettled is None:
            rows = backlog.take(self.file, BATCH_ROWS, self._batch_bytes)
            if not rows:
                return False
            if rows[0][0] in self._settled:
                raise self.file.damaged(backlog.DISAGREEMENT)
            records = [record(self._config.name, *row) for row in rows]
            started = time.monotonic()
            try:
                count, refusal = self._uplink.send(records)
            except LanewayError:
                self._batch_bytes = max(self._batch_bytes // 4, MIN_BATCH_BYTES)
                raise
            scale = min(max(BATCH_SECONDS / max(time.monotonic() - started, 1e-3), 0.5), 4)
            self._batch_bytes = min(
                max(int(self._batch_bytes * scale), FIRST_BATCH_BYTES // 4), MAX_BATCH_BYTES
            )
            self._unsettled = (
                [version for version, _ in rows[:count]],
                {rows[0][0]: refusal} if refusal else {},
            )
        backlog.settle(self.file, *self._unsettled)
        self._settled, self._unsettled = self._unsettled[0], None
        self.forwarded += len(self._settled)
        return True

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise _Stopped
