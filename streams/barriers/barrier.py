"""The barrier: has a target caught up?

An event moves from its origin to the topic, and from there to the sink, directly or through the ledger. It
leaves each place only once the next one has it, so the places are read in that order. See `origins.end`.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import psycopg
from confluent_kafka import KafkaException

from ...outbox.capture.install import verify_schema
from ...outbox.queries import schema_of
from ...runtime import postgres, sharing
from ...runtime.backoff import Backoff
from ...runtime.errors import ConfigError, Halt, LanewayError, describe
from ...schemas.config import Config
from .. import ledger
from ..ledger.reports import Report, halt_of, live, read_reports, state_of, statement
from ..origins import present_end
from ..origins.end import End
from ..rules.steps import Position
from ..topics.continuity import check_partition_count
from ..topics.offsets import Offsets
from ..topics.topic import SourceMissing

QUERY_SECONDS = 10
FIRST_PAUSE, MAX_PAUSE = 0.01, 0.25


class Obstacle(NamedTuple):
    target: str | None
    """None for one that stands before every target."""
    reason: str
    final: bool = False
    """Waiting longer cannot help."""


class Barrier(ABC):
    def __init__(self, config: Config, targets: Sequence[str]) -> None:
        self._config, self._schema = config, schema_of(config)
        self._offsets = Offsets(config).stay_connected()
        #: A target that has passed stays passed, until `again`.
        self._targets, self._waiting = targets, list(targets)
        self._connections: dict[str, postgres.Connection] = {}

    def wait(self, timeout: float) -> list[Obstacle]:
        """What still stands in the way after `timeout` seconds: nothing, once every target has passed.

        A server that fails at the first look is an error. One that fails later is waited for.
        """
        deadline, backoff = time.monotonic() + timeout, Backoff(FIRST_PAUSE, MAX_PAUSE, 1.5)
        obstacles = self.look()
        while obstacles and not any(each.final for each in obstacles) and time.monotonic() < deadline:
            time.sleep(backoff.next())
            try:
                obstacles = self.look()
            except (Halt, ConfigError):
                raise
            except (LanewayError, psycopg.OperationalError, KafkaException) as error:
                obstacles = [Obstacle(None, describe(error))]
        return obstacles

    @abstractmethod
    def look(self) -> list[Obstacle]: ...

    def again(self) -> None:
        self._waiting = list(self._targets)

    def close(self) -> None:
        self._offsets.close()
        for connection in self._connections.values():
            connection.close()

    @property
    def _source(self) -> postgres.Connection:
        if (connection := self._connections.get("source")) is None or connection.closed:
            connection = sharing.connect(self._config.source_dsn, "source", QUERY_SECONDS)
            self._connections["source"] = connection
            verify_schema(connection, self._config)
        return connection

    @property
    def _ledger(self) -> postgres.Connection:
        if (connection := self._connections.get("ledger")) is None or connection.closed:
            connection = self._connections["ledger"] = ledger.connect(self._config, QUERY_SECONDS)
        return connection

    def _each(self, judge: Callable[[str], Obstacle | None]) -> list[Obstacle]:
        found = {target: obstacle for target in self._waiting if (obstacle := judge(target))}
        self._waiting = list(found)
        return list(found.values())

    def _lag(
        self, target: str, committed: Mapping[int, Position], ends: Mapping[int, int]
    ) -> Obstacle | None:
        behind = {n: end - (committed[n].offset if n in committed else 0) for n, end in ends.items()}
        if not (behind := {n: count for n, count in behind.items() if count > 0}):
            return None
        return Obstacle(target, f"lags by {sum(behind.values())} offsets{self._trouble(target, behind)}")

    def _trouble(self, target: str, partitions: Collection[int]) -> str:
        """The end of a sentence: why nobody works on these partitions, if that is so."""
        reports = read_reports(self._ledger, self._config, target)
        state, reason = state_of(reports, live(self._config, target, reports), partitions)
        if state in ("paused", "halted"):
            return f"; the target is {state}: {reason}"
        return f"; {reason}" if reason else ""


class CatchUp(Barrier):
    """Passed when all that was committed by the first look is applied, filtered, superseded or discarded."""

    def __init__(self, config: Config, targets: Sequence[str]) -> None:
        super().__init__(config, targets)
        #: By source, or None for the events topic: the end of what the targets take, and that topic.
        self._ends: dict[str | None, tuple[End, Offsets]] = {}
        self._since: datetime | None = None
        for source in dict.fromkeys(map(config.source_of, targets)):
            readers = [each for each in targets if config.source_of(each) == source]
            end = present_end(config, {name for each in readers for name in config.target(each).types})
            self._ends[source] = (
                end,
                Offsets(config, readers[0]).stay_connected() if source else self._offsets,
            )

    def look(self) -> list[Obstacle]:
        self._since = self._since or self._ledger.execute("SELECT now()").fetchall()[0][0]
        before = {source: self._locate(source) for source in set(map(self._config.source_of, self._waiting))}

        def judge(target: str) -> Obstacle | None:
            source = self._config.source_of(target)
            if reason := before[source]:
                return Obstacle(target if source else None, reason)
            return self._judge(target, *self._ends[source])

        return list(dict.fromkeys(self._each(judge)))

    def close(self) -> None:
        super().close()
        for _, offsets in self._ends.values():
            offsets.close()

    def _locate(self, source: str | None) -> str | None:
        end, offsets = self._ends[source]
        try:
            return end.locate(lambda: self._source, self._schema, offsets, offsets.topic())
        except SourceMissing as missing:
            return str(missing)

    def _judge(self, target: str, end: End, offsets: Offsets) -> Obstacle | None:
        assert end.topic
        committed = offsets.committed(target, end.topic)
        if lag := self._lag(target, committed, end.offsets):
            return lag
        values = {"deployment": self._config.name, "target": target, "since": self._since}
        ends = [end.offsets[n] for n in range(end.topic.partitions)]
        if lane := self._ledger.execute(statement("held_before"), values | {"ends": ends}).fetchone():
            return Obstacle(target, f"an event is {held_in(*lane)}{self._trouble(target, end.offsets)}")
        reports = read_reports(self._ledger, self._config, target)
        if halt := halt_of(reports):
            return Obstacle(target, f"it is halted: {halt.detail}")
        if any(each.topic_id not in (None, end.topic.id) for n, each in reports.items() if n in end.offsets):
            return Obstacle(target, "the topic was created again, and no worker has checked for a gap since")
        return lost_writes(target, committed, reports, committed)


class JobBarrier(Barrier):
    """One target's, which a parked lane does not hold up: has it applied or parked every event before an end?

    Several ends may be under way, so that a job need not stand still for each.
    """

    def __init__(self, config: Config, target: str) -> None:
        super().__init__(config, [target])
        self._offsets = Offsets(config, target).stay_connected()
        self._target, self.offsets = target, self._offsets
        self.ends: list[End] = []

    def look(self) -> list[Obstacle]:
        """Drop the ends that are passed, and say what stands before the oldest that is left."""
        offsets, target = self._offsets, self._target
        topic = offsets.topic()
        check_partition_count(self._config, target, topic.partitions)
        before = [end.locate(lambda: self._source, self._schema, offsets, topic) for end in self.ends]
        committed = offsets.committed(target, topic)
        reports = read_reports(self._ledger, self._config, target)
        if halt := halt_of(reports):
            return [Obstacle(target, f"is halted: {halt.detail}")]
        if lost := lost_writes(target, committed, reports, committed):
            return [lost]
        for reason in before:
            if (
                obstacle := Obstacle(None, reason)
                if reason
                else self._lag(target, committed, self.ends[0].offsets)
            ):
                return [obstacle]
            self.ends.pop(0)
        return []


def held_in(link_key: str, letter: int | None, code: str | None, error: str | None) -> str:
    lane = f"held in the parked lane '{link_key}'"
    if letter is not None:
        return f"{lane} by dead letter {letter} ({code}: {error}); fix the cause, then `laneway dlq requeue`"
    return f"{lane}, which a worker has yet to try" + (f" again ({code}: {error})" if code else "")


def lost_writes(
    target: str, committed: Mapping[int, Position], reports: Mapping[int, Report], partitions: Collection[int]
) -> Obstacle | None:
    """A ledger that was restored holds nothing, which must not pass for success."""
    for n in partitions:
        if n in committed and committed[n].mark > (reports[n].writes if n in reports else 0):
            return Obstacle(
                target,
                f"the ledger has lost events that were parked in partition {n}; "
                f"run `laneway rewind --target {target}`",
            )
    return None
