"""Asks Kafka and the ledger what a lane agent has to know, on a thread that may wait for them."""

import time
from collections.abc import Set
from contextlib import closing
from functools import partial
from typing import NamedTuple

import psycopg
import structlog

from ...runtime.background import Background, StillRunning
from ...runtime.errors import ConfigError, Halt, LanewayError, describe
from ...runtime.kafka import Topic
from ...schemas.config import Config
from .. import ledger
from ..ledger.erasures import Erasures
from ..ledger.reports import read_reports
from ..topics.continuity import check_partition_count
from ..topics.erasure_log import read_erasures
from ..topics.topic import EventsTopic

TOPIC_CHECK_INTERVAL, RETRY_SECONDS = 5.0, 1.0
log = structlog.get_logger()


class TopicReplaced(Exception):
    """The topic was deleted or divided anew, so every offset in hand is void."""


class Subscription(NamedTuple):
    """A target, and its topic as it was when the agent began."""

    config: Config
    target: str
    events_topic: EventsTopic
    topic: Topic


class Look(NamedTuple):
    """What it takes to begin reading some partitions."""

    firsts: dict[int, int]
    """For each of them, the first offset that retention has left."""
    reported: dict[int, int]
    """How far the ledger says that the target has come."""
    erasures: Erasures | None


class Lookups:
    def __init__(self, subscription: Subscription) -> None:
        self._config, self._target, self._events_topic, self._topic = subscription
        self._background = Background(f"lookups {self._target}")
        self._looking = self._outdated = False
        self._check_at, self._retry_at = time.monotonic() + TOPIC_CHECK_INTERVAL, 0.0
        self.trouble: str | None = None

    def look(self, partitions: Set[int]) -> Look | None:
        """Never waits: call it until it has looked at `partitions`. Raises if the topic has changed."""
        now = time.monotonic()
        if not self._looking:
            if now >= self._check_at or (partitions and now >= self._retry_at):
                self._looking, self._outdated = True, False
                self._background.submit(partial(self._look, sorted(partitions)))
            return None
        found: Look | None = None
        try:
            found, self.trouble = self._background.result(0), None
        except StillRunning:
            return None
        except (Halt, ConfigError):
            raise
        except (LanewayError, psycopg.Error) as error:  # The partitions in hand are read meanwhile.
            self.trouble, self._retry_at = describe(error), now + RETRY_SECONDS
            if partitions:
                log.warning("target paused", target=self._target, reason=self.trouble)
            else:
                log.warning("Kafka reports a problem", target=self._target, error=self.trouble)
        self._looking, self._check_at = False, now + TOPIC_CHECK_INTERVAL
        return None if self._outdated else found

    def forget(self) -> None:
        """Partitions have left. Should they come back, the look under way has missed their other owner."""
        self._outdated = True

    def check_topic(self, max_age: float) -> None:
        topic = self._events_topic.describe(max_age)
        if topic is None or topic.id != self._topic.id:
            raise TopicReplaced
        check_partition_count(self._config, self._target, topic.partitions)
        if topic != self._topic:  # A source's count is in no setting. The next claim judges it.
            raise TopicReplaced

    def close(self) -> None:
        self._background.finish(lambda: None)

    def _look(self, partitions: list[int]) -> Look | None:
        self.check_topic(0 if partitions else TOPIC_CHECK_INTERVAL / 2)
        if not partitions:
            return None
        firsts = self._events_topic.starts(partitions)
        with closing(ledger.connect(self._config, timeout=10)) as connection:
            erasures = read_erasures(connection, self._config) or None
            reports = read_reports(connection, self._config, self._target)
        return Look(firsts, {n: each.offset_in(self._topic.id) or 0 for n, each in reports.items()}, erasures)
