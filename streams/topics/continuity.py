"""Whether a target can go on reading where it left off. Where it cannot, it halts and names the repair."""

import structlog
from psycopg import sql

from ...runtime import sharing
from ...runtime.errors import Halt
from ...runtime.kafka import Topic
from ...schemas.config import Config
from ..ledger.owner import History
from .history import incomparable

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


def _relayed(config: Config, topic_id: str, partition: int) -> int:
    table = sql.Identifier(config.postgres.schema_name, "relayed")
    query = sql.SQL("SELECT next_offset FROM {} WHERE topic_id = %s AND partition = %s").format(table)
    with sharing.connect(config.source_dsn, "source") as connection:
        row = connection.execute(query, [topic_id, partition]).fetchone()
    return row[0] if row else 0
