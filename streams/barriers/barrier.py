"""The barrier: has a target caught up?

An event moves from its origin to the topic, and from there to the sink, directly or through the ledger. It
leaves each place only once the next one has it, so the places are read in that order. See `origins.end`.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import NamedTuple

import psycopg
from confluent_kafka import KafkaException

from ...outbox.capture.install import verify_schema
from ...outbox.queries import schema_of
from ...runtime import postgres, sharing
from ...runtime.errors import ConfigError, Halt, LanewayError, describe
from ...runtime.kafka import Topic
from ...schemas.config import Config
from .. import ledger
from ..ledger.reports import Report, halt_of, live, read_reports, state_of, statement
from ..origins import present_end
from ..origins.base import Reading, pauses
from ..origins.end import End
from ..rules.steps import Position
from ..topics.continuity import check_partition_count
from ..topics.offsets import Offsets
from ..topics.topic import SourceMissing
from .version import Version

QUERY_SECONDS = 10


class Obstacle(NamedTuple):
    target: str | None
    """None for one that stands before every target."""
    reason: str
    final: bool = False
    """Waiting longer cannot help."""


class Barrier:
    """A target has passed a goal once the events up to it are applied, filtered, superseded or discarded."""

    def __init__(
        self, config: Config, targets: Sequence[str], version: int | None = None, *, for_job: bool = False
    ) -> None:
        """The goal is that version, or else all that is committed by the first look.

        A job's goals are those that it `add`s, and no parked lane holds it up.
        """
        if version is not None and (foreign := next(filter(config.source_of, targets), None)):
            raise ConfigError(
                f"'{foreign}' reads a source, whose versions `publish` does not give; wait without --version"
            )
        self._config, self._schema, self._targets, self._for_job = config, schema_of(config), targets, for_job
        self._connections: dict[str, postgres.Connection] = {}
        self._since: datetime | None = None
        self._version = None if version is None else Version(version, self._schema)
        #: By target. Those that read one topic share them, and their goal.
        self.offsets: dict[str, Offsets] = {}
        self._goals: dict[str, End] = {}
        for source in set(map(config.source_of, targets)):
            readers = [each for each in targets if config.source_of(each) == source]
            types = {name for each in readers for name in config.target(each).types}
            self.offsets |= dict.fromkeys(readers, Offsets(config, readers[0]).stay_connected())
            self._goals |= dict.fromkeys(readers, present_end(config, types))
        #: What a target has yet to pass, oldest first.
        self.pending: list[tuple[str, End | Version]] = []
        if not for_job:
            self.again()

    def again(self) -> None:
        """Until this is called, a target that has passed stays passed."""
        self.pending = [(target, self._version or self._goals[target]) for target in self._targets]

    def add(self, end: End) -> End:
        """Several may be under way, so that a job need not stand still for each."""
        self.pending += [(target, end) for target in self._targets]
        return end

    def look(self) -> list[Obstacle]:
        """For each target, what stands before the oldest goal that it has not passed."""
        if not (self._since or self._for_job):
            [(self._since,)] = self._ledger.execute("SELECT now()")
        topic = cache(Offsets.topic)
        committed = cache(lambda target: self.offsets[target].committed(target, topic(self.offsets[target])))
        found, before = dict[str, Obstacle](), dict[End | Version, str | None]()
        for target, goal in self.pending:
            try:
                if goal not in before:
                    offsets = self.offsets[target]
                    if self._for_job:
                        check_partition_count(self._config, target, topic(offsets).partitions)
                    before[goal] = goal.locate(self._source, self._schema, offsets, topic(offsets))
            except SourceMissing as missing:
                before[goal] = str(missing)
        if self._version and self._version.is_everything:
            self._version.close()
            self._version = None
            self.again()
            return Barrier.look(self)
        for target, goal in list(self.pending):
            if target in found:
                continue
            if isinstance(goal, Version):
                obstacle = self._before_version(target, goal, before[goal], topic(self.offsets[target]))
            elif reason := before[goal]:
                obstacle = Obstacle(target if self.offsets[target].source else None, reason)
            else:
                obstacle = self._before_end(target, goal, committed(target))
            if obstacle:
                found[target] = obstacle
            else:
                self.pending.remove((target, goal))
        return list(dict.fromkeys(found.values()))

    def wait(self, timeout: float) -> list[Obstacle]:
        """What still stands in the way after `timeout` seconds: nothing, once every target has passed.

        A server that fails at the first look is an error. One that fails later is waited for.
        """
        deadline, backoff = time.monotonic() + timeout, pauses()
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

    def wait_for(self, end: End, job: Reading) -> None:
        """One that was added, for as long as the job will."""

        def obstacle() -> str | None:
            found = self.look() if (job.target, end) in self.pending else []
            return " ".join(filter(None, found[0][:2])) if (job.target, end) in self.pending else None

        job.wait_out(obstacle)

    def close(self) -> None:
        for each in filter(None, (self._version, *self.offsets.values(), *self._connections.values())):
            each.close()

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

    def _before_end(self, target: str, end: End, committed: Mapping[int, Position]) -> Obstacle | None:
        assert end.topic
        if lag := self._lag(target, committed, end.offsets):
            return lag
        if not self._for_job:
            values = {"deployment": self._config.name, "target": target, "since": self._since}
            ends = [end.offsets[n] for n in range(end.topic.partitions)]
            if lane := self._ledger.execute(statement("held_before"), values | {"ends": ends}).fetchone():
                return Obstacle(target, f"an event is {_held_in(*lane)}{self._trouble(target, end.offsets)}")
        reports = read_reports(self._ledger, self._config, target)
        if halt := halt_of(reports):
            return Obstacle(target, f"it is halted: {halt.detail}")
        topics = {each.topic_id for n, each in reports.items() if n in end.offsets}
        if topics - {None, end.topic.id} and not self._for_job:
            return Obstacle(target, "the topic was created again, and no worker has checked for a gap since")
        return _lost_writes(target, committed, reports, committed)

    def _before_version(
        self, target: str, goal: Version, missing: str | None, topic: Topic
    ) -> Obstacle | None:
        if goal.type and goal.type.lower() not in map(str.lower, self._config.target(target).types):
            return None
        offsets, version, place = self.offsets[target], goal.number, goal.search and goal.search.found
        committed = offsets.committed(target, topic)
        values = {"deployment": self._config.name, "target": target, "version": goal.version or -1}
        values |= {"partition": place.partition if place else -1, "offset": place.offset if place else -1}
        if row := self._ledger.execute(statement("version_in_ledger"), values).fetchone():
            discarded, goal.parked_in[target], *lane = row
            if discarded:
                reason = f"version {version} was discarded as dead letter {lane[1]}"
                return Obstacle(target, f"{reason}; write the record again", final=True)
            trouble = self._trouble(target, [goal.parked_in[target]])
            return Obstacle(target, f"version {version} is {_held_in(*lane)}{trouble}")
        if (partition := goal.parked_in.get(target)) is None:
            if not place:
                return Obstacle(None, missing or "", goal.gone)
            partition = place.partition
            if lag := self._lag(target, committed, {partition: place.offset + 1}):
                return lag
            if offsets.starts([partition])[partition] > place.offset:  # A rewind may have jumped it.
                reason = f"retention removed version {version} before the target was seen to read it"
                return Obstacle(target, reason, final=True)
        return _lost_writes(target, committed, read_reports(self._ledger, self._config, target), [partition])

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


def _held_in(link_key: str, letter: int | None, code: str | None, error: str | None) -> str:
    lane = f"held in the parked lane '{link_key}'"
    if letter is not None:
        advice = f"fix the cause, then `laneway dlq requeue --id {letter}`"
        return f"{lane} by dead letter {letter} ({code}: {error}); {advice}"
    return f"{lane}, which a worker has yet to try" + (f" again ({code}: {error})" if code else "")


def _lost_writes(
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
