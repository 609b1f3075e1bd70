"""What a change to a foreign topic does to its versions.

An offset means something only in one topic, under one partition count and one epoch. So the id that the
ledger and the committed offsets keep for a source's topic also says how its versions are made.
"""

from collections.abc import Collection

from ...runtime.kafka import Topic
from ...schemas.config import Config
from ...schemas.config.sources import SourceSettings
from ..ledger.reports import Report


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
