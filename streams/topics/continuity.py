"""Whether a target can go on reading where it left off. Where it cannot, it halts and names the repair.

An offset means something only in one topic, under one partition count and one epoch. So the id that the
ledger and the committed offsets keep for a source's topic also says how its versions are made.
"""

from collections.abc import Collection

import structlog
from psycopg import sql

from ...runtime import sharing
from ...runtime.errors import Halt
from ...runtime.kafka import Topic
from ...schemas.config import Config
from ...schemas.config.sources import SourceSettings
from ..ledger.owner import History
from ..ledger.reports import Report

log = structlog.get_logger()


def missed_events(target: str, cause: str) -> Halt:
    return Halt(
        f"{cause}. Run `laneway rewind --target {target}` to go on past the gap, and start its workers. "
        "Its copy is then in doubt until it is repaired"
    )


def check_partition_count(config: Config, target: str, count: int) -> None:
    if count != config.partitions and config.source_of(target) is None:
        raise Halt(
            f"{config.events_topic} has {count} partitions and the configuration says {config.partitions}, "
            f"so lanes have moved between partitions. Set partitions = {count}, then run "
            f"`laneway rewind --target {target}`"
        )


def check_history(config: Config, target: str, topic: Topic, history: History, start: int | None) -> None:
    """`start` is where the partition begins, if Kafka has no offset for it and it is read from there."""
    source = config.source_of(target)
    name = config.sources[source].topic if source else config.events_topic
    where = f"partition {history.partition} of {name}"
    if reason := incomparable(config, target, topic, history.topic_id, history.partition_count):
        raise Halt(reason)
    if history.partition_count != topic.partitions:
        raise Halt(
            f"{name} went from {history.partition_count} to {topic.partitions} partitions, so "
            f"lanes have moved between partitions. Run `laneway rewind --target {target}`"
        )
    if history.topic_id is None or history.next_offset is None:
        if start:
            log.warning("a new target cannot read what retention has deleted", target=target, where=where)
        return
    reached = history.next_offset
    if history.topic_id != topic.id:
        if source:
            cause = f"{name} is not the topic that it was, or sources.{source} makes its versions another way"
            raise missed_events(target, cause)
        if (relayed := _relayed(config, history.topic_id, history.partition)) > reached:
            raise missed_events(
                target,
                f"{where} was deleted and created again with offsets {reached} to {relayed - 1} unread",
            )
        reached = 0
    if start is not None and start > reached:
        cause = f"retention deleted offsets {reached} to {start - 1} of {where} unread"
        raise missed_events(target, cause)


def versioned_id(topic_id: str, source: SourceSettings) -> str:
    return f"{topic_id} {source.epoch if source.by_offset else 'versioned'}"


def kafka_id(versioned: str) -> str:
    return versioned.partition(" ")[0]


def incomparable(config: Config, target: str, topic: Topic, former_id: str | None, count: int) -> str | None:
    """Why the target's fences would take new events for old ones, even after a rewind, and what helps."""
    name = config.source_of(target)
    if name is None:
        return None
    source, rewind = config.sources[name], f"run `laneway rewind --target {target}`"
    former_topic, _, former_epoch = (former_id or topic.id).partition(" ")
    if not former_epoch or (source.by_offset and not former_epoch.isdecimal()):
        return (
            f"its destination has versions of another kind than sources.{name} now gives; restore the "
            "configuration, or make a new target with an empty destination"
        )
    if not source.by_offset:
        return None
    replaced = former_topic != kafka_id(topic.id)
    if source.epoch < int(former_epoch) + replaced:
        cause = f"{source.topic} is not the topic that it was" if replaced else "the epoch was lowered"
        return (
            f"{cause}, so new records would look older than those in the destination. Set "
            f"sources.{name}.epoch = {int(former_epoch) + replaced}, then {rewind}"
        )
    if count != topic.partitions and not replaced:
        return (
            f"{source.topic} went from {count} to {topic.partitions} partitions, so a record's versions can "
            f"be in two, where offsets do not order them. Set sources.{name}.version, or have the topic "
            f"made anew and raise the epoch; then {rewind}"
        )
    return None


def incomparable_in(config: Config, target: str, topic: Topic, reports: Collection[Report]) -> str | None:
    """The same, by all that the ledger has. A partition that was only claimed does not know its topic."""
    known = [each for each in reports if each.topic_id] or reports
    reasons = (incomparable(config, target, topic, each.topic_id, each.partition_count) for each in known)
    return next(filter(None, reasons), None)


def _relayed(config: Config, topic_id: str, partition: int) -> int:
    table = sql.Identifier(config.postgres.schema_name, "relayed")
    query = sql.SQL("SELECT next_offset FROM {} WHERE topic_id = %s AND partition = %s").format(table)
    with sharing.connect(config.source_dsn, "source") as connection:
        row = connection.execute(query, [topic_id, partition]).fetchone()
    return row[0] if row else 0
