"""All that an origin had committed at one moment, for a target that is to skip it.

Versions cannot tell that alone: a transaction that was open then has a lower one, and a spool's come from a
clock. But each such event was either in the outbox or in the topic, and they are read in that order.
Under the WAL relay an event has yet to get its version, and the time of its commit tells.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

from ...outbox.queries import schema_of, statement
from ...outbox.relays.wal.signals import is_stamping
from ...runtime import sharing
from ...schemas.config import Config
from ...schemas.events.event import Event
from ...schemas.events.wire import cause_of
from ..topics.continuity import kafka_id
from ..topics.offsets import Offsets
from . import present_end


class Past(NamedTuple):
    below: int = 0
    """Every version below it is of the past, also if a relay repeats it later."""
    topic: str | None = None
    offsets: Sequence[int] | None = None
    """Where it ends in each partition of the topic with that id."""
    outbox: Sequence[int] | None = None
    """Runs of versions that were in the outbox: the first of one, the one after its last, and so on."""
    time: datetime | None = None

    def test(self, topic_id: str) -> Callable[[Event], bool] | None:
        """Whether an event of that topic is of the past. None if there is none."""
        ends = dict(enumerate(self.offsets or ())) if self.topic == kafka_id(topic_id) else {}
        below, runs, time = self.below, self.outbox or (), self.time
        if not (ends or below or runs):
            return None
        return lambda event: (
            event.offset < ends.get(event.partition, 0)
            or 0 < event.version < below
            or bisect_right(runs, event.version) % 2 == 1
            or bool(time and cause_of(event.id) and (event.time or time) < time)
        )


def past_of(config: Config, target: str) -> Past:
    below, runs, time, schema = 0, [], None, schema_of(config)
    offsets = Offsets(config, target)
    if present_end(config, config.target(target).types).through_outbox:
        with sharing.connect(config.source_dsn, "source") as source:
            [(version,)] = source.execute(f"SELECT {schema}.next_version()")
            if is_stamping(source, config):
                [(below, time)] = source.execute(f"SELECT lower(receipts), now() FROM {schema}.relay")
                below = max(below, int(time.timestamp() * 10**6))
            elif source.execute(statement(config, "writers"), [f"{schema}.versions"]).fetchone() is None:
                below = version
            else:
                query = f"SELECT unnest(range_agg(int8range(version, version + 1))) FROM {schema}.outbox"
                runs = [end for (run,) in source.execute(query) for end in (run.lower, run.upper)]
        if offsets.describe() is None:
            return Past(below, outbox=runs, time=time)
    ends = offsets.ends(topic := offsets.topic())
    return Past(below, kafka_id(topic.id), [ends[n] for n in sorted(ends)], runs, time)
