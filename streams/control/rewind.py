"""The repair for a target that has halted: read the topic again from the first record that it retains."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass

from ...outbox.relays.identity import require_source
from ...runtime import postgres
from ...runtime.errors import LanewayError
from ...runtime.kafka import Topic
from ...schemas.config import Config
from .. import ledger
from ..doubts.remedies import Shown, shown
from ..doubts.store import GAP, open_doubt, read_doubts
from ..doubts.survey import Survey
from ..jobs import store as jobs
from ..ledger.reports import Report, read_reports, statement
from ..rules.steps import Position
from ..topics.continuity import incomparable_in
from ..topics.offsets import Offsets

_FORGET_VALUES = """
    DELETE FROM large_values WHERE target_id = (SELECT id FROM targets WHERE (deployment, name) = (%s, %s))
"""


@dataclass(frozen=True)
class Rewound:
    partitions: int
    to_read: int
    """Offsets between the new position and the end."""
    gaps: list[str]
    """What the target may lack, and reading again cannot bring back."""
    moved: bool
    """Whether the partition count has changed."""
    parked: int
    doubts: list[Shown]


def rewind(config: Config, target: str, dry_run: bool = False) -> Rewound:
    with postgres.connect(config.source_dsn, "source") as source:
        require_source(config, source)
    offsets = Offsets(config, target)
    topic = offsets.topic()
    if topic.partitions != config.partitions and not offsets.source:
        raise LanewayError(
            f"{config.events_topic} has {topic.partitions} partitions and {config.source} says "
            f"{config.partitions}; set partitions = {topic.partitions} first"
        )
    if not dry_run and (members := offsets.members(target)):
        raise LanewayError(
            f"the target '{target}' still has {members} worker(s) in its consumer group; stop them, and run "
            "this again. One that was killed leaves after session.timeout.ms"
        )
    with closing(ledger.connect(config)) as connection:
        reports = read_reports(connection, config, target)
        if reason := incomparable_in(config, target, topic, reports.values()):
            raise LanewayError(f"a rewind alone cannot repair '{target}': {reason}")
        if stranded := [n for n, each in reports.items() if each.held and n >= topic.partitions]:
            needed = max(stranded) + 1
            raise LanewayError(
                f"events of '{target}' are parked under partition {needed - 1}, which the topic no longer "
                f"has, so no worker would drain them. Raise the topic to {needed} partitions or more, "
                "set `partitions` to match, and run this again"
            )
        starts, ends = offsets.starts(range(topic.partitions)), offsets.ends(topic)
        gaps = list(_gaps(topic, reports, offsets.committed(target, topic), starts, ends))
        if not dry_run:
            with closing(jobs.connect(config)) as source:
                Survey(config, source, connection).at_kafka([target])  # The move wipes out what shows a gap.
            if gaps:
                open_doubt(connection, config, target, GAP, f"it may be missing {gaps[0]}")
                # A record that was missed may have changed any of them.
                connection.execute(_FORGET_VALUES, [config.name, target])
            # Kafka first. If we die between the two, a halt that rests on the ledger still stands, and one
            # that rests on the offsets is repaired. The other way round, the target would not read again.
            offsets.move(target, topic, starts)
            connection.execute(
                statement("rewind"),
                {"deployment": config.name, "target": target, "partitions": topic.partitions},
            )
        doubts = shown(config, read_doubts(connection, config, [target]))
    return Rewound(
        topic.partitions,
        sum(ends.values()) - sum(starts.values()),
        gaps,
        any(each.partition_count != topic.partitions for each in reports.values()),
        sum(each.held for each in reports.values()),
        doubts,
    )


def _gaps(
    topic: Topic,
    reports: Mapping[int, Report],
    committed: Mapping[int, Position],
    starts: Mapping[int, int],
    ends: Mapping[int, int],
) -> Iterator[str]:
    if any(each.topic_id not in (None, topic.id) for each in reports.values()):
        yield "whatever it had not read when the topic was deleted"
    for n, start in sorted(starts.items()):
        report = reports.get(n)
        reported = report.offset_in(topic.id) if report else None
        reached, mark = committed.get(n, (reported or 0, 0))
        if reached == start and reported is not None:  # A rewind that was killed may have put it there.
            reached = min(reached, reported)
        if reached < start:
            yield f"offsets {reached} to {start - 1} of partition {n}, which retention deleted"
        elif reached > ends[n]:
            yield f"whatever Kafka lost when partition {n} was truncated to offset {ends[n]}"
        if start and mark > (report.writes if report else 0):
            yield f"parked events of partition {n} that the ledger lost and retention has since deleted"
