"""The barrier: has a target caught up?

A change to a joined document starts as a dirty mark, and leaves that for the outbox.
An event moves from the outbox to the topic, and from there to the sink, directly or through the ledger. It
leaves each place only once the next one has it. So the places are read in that same order: an event that
moves while we look is then met twice, never missed.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import psycopg
from confluent_kafka import KafkaException

from ..outbox.install import verify_schema
from ..outbox.queries import schema_of
from ..schemas import kafka, postgres
from ..schemas.config import Config
from ..schemas.errors import ConfigError, Halt, LanewayError, describe
from . import ledger
from .offsets import Offsets
from .reports import Report, halt_of, live, read_reports, state_of, statement
from .rules.steps import Position
from .topic import SourceMissing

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
        #: A target that has passed stays passed.
        self._waiting = list(targets)
        self._connections: dict[str, postgres.Connection] = {}

    def wait(self, timeout: float) -> list[Obstacle]:
        """What still stands in the way after `timeout` seconds: nothing, once every target has passed.

        A server that fails at the first look is an error. One that fails later is waited for.
        """
        deadline, pause = time.monotonic() + timeout, FIRST_PAUSE
        obstacles = self.look()
        while obstacles and not any(each.final for each in obstacles) and time.monotonic() < deadline:
            time.sleep(pause)
            pause = min(pause * 1.5, MAX_PAUSE)
            try:
                obstacles = self.look()
            except (Halt, ConfigError):
                raise
            except (LanewayError, psycopg.OperationalError, KafkaException) as error:
                obstacles = [Obstacle(None, describe(error))]
        return obstacles

    @abstractmethod
    def look(self) -> list[Obstacle]: ...

    def close(self) -> None:
        self._offsets.close()
        for connection in self._connections.values():
            connection.close()

    @property
    def _source(self) -> postgres.Connection:
        if (connection := self._connections.get("source")) is None or connection.closed:
            connection = postgres.connect(self._config.source_dsn, "source", QUERY_SECONDS)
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

    _last_mark: int | None = None
    _horizon: int | None = None
    _topic: kafka.Topic | None = None
    _ends: dict[int, int]
    _since: datetime

    def __init__(self, config: Config, targets: Sequence[str]) -> None:
        super().__init__(config, [each for each in targets if config.source_of(each) is None])
        self._foreign = [_SourceCatchUp(config, each) for each in targets if config.source_of(each)]

    def look(self) -> list[Obstacle]:
        found = [obstacle for barrier in self._foreign for obstacle in barrier.look()]
        return found if self._foreign and not self._waiting else self._look() + found

    def close(self) -> None:
        super().close()
        for barrier in self._foreign:
            barrier.close()

    def _look(self) -> list[Obstacle]:
        outbox = f"{self._schema}.outbox"
        if self._horizon is None:
            if dirty := self._dirty():
                return [dirty]
            self._since = self._ledger.execute("SELECT now()").fetchall()[0][0]
            self._horizon = self._source.execute(f"SELECT max(version) FROM {outbox}").fetchall()[0][0] or 0
        topic = self._offsets.topic()
        if topic != self._topic:
            query = f"SELECT version FROM {outbox} WHERE version <= %s ORDER BY version LIMIT 1"
            if row := self._source.execute(query, [self._horizon]).fetchone():
                return [in_outbox(row[0])]
            self._ends, self._topic = self._offsets.ends(topic), topic
        return self._each(lambda target: self._judge(target, topic))

    def _dirty(self) -> Obstacle | None:
        """A mark from before the first look, of a type that one of the targets takes."""
        taken = {name for target in self._waiting for name in self._config.target(target).types}
        if not (joined := [name.lower() for name in taken if self._config.types[name].query]):
            return None
        if self._last_mark is None:
            [(self._last_mark,)] = self._source.execute(
                f"SELECT coalesce(max(id), 0) FROM {self._schema}.dirty"
            )
        row = self._source.execute(
            f"SELECT type, error FROM {self._schema}.dirty"
            f" LEFT JOIN {self._schema}.routes USING (type, route)"
            " WHERE type = ANY (%s) AND coalesce(origin, id) <= %s LIMIT 1",
            [joined, self._last_mark],
        ).fetchone()
        if row is None:
            return None
        why = f"they cannot be refreshed: {row[1]}" if row[1] else "`laneway status` shows the relay"
        return Obstacle(None, f"documents of '{row[0]}' are still marked dirty; {why}")

    def _judge(self, target: str, topic: kafka.Topic) -> Obstacle | None:
        committed = self._offsets.committed(target, topic)
        if lag := self._lag(target, committed, self._ends):
            return lag
        values = {"deployment": self._config.name, "target": target, "since": self._since}
        ends = [self._ends[n] for n in range(topic.partitions)]
        if lane := self._ledger.execute(statement("held_before"), values | {"ends": ends}).fetchone():
            return Obstacle(target, f"an event is {held_in(*lane)}{self._trouble(target, self._ends)}")
        reports = read_reports(self._ledger, self._config, target)
        if halt := halt_of(reports):
            return Obstacle(target, f"it is halted: {halt.detail}")
        if any(each.topic_id not in (None, topic.id) for n, each in reports.items() if n in self._ends):
            return Obstacle(target, "the topic was created again, and no worker has checked for a gap since")
        return lost_writes(target, committed, reports, committed)


class _SourceCatchUp(CatchUp):
    """A source has no outbox: it is passed with all that its topic held at the first look."""

    def __init__(self, config: Config, target: str) -> None:
        super().__init__(config, [])
        self._waiting, self._offsets = [target], Offsets(config, target).stay_connected()

    def _look(self) -> list[Obstacle]:
        if not self._waiting:
            return []
        try:
            topic = self._offsets.topic()
        except SourceMissing as missing:
            return [Obstacle(self._waiting[0], str(missing))]
        if topic != self._topic:
            self._since = self._ledger.execute("SELECT now()").fetchall()[0][0]
            self._ends, self._topic = self._offsets.ends(topic), topic
        return self._each(lambda target: self._judge(target, topic))


def in_outbox(version: int) -> Obstacle:
    return Obstacle(None, f"version {version} is still in the outbox; `laneway status` shows the relay")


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
