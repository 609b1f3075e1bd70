"""The barrier of a job: has the target applied or parked every event that came before these rows?"""

from dataclasses import dataclass

from ...schemas.config import Config
from ...schemas.kafka import Topic
from ..barrier import Barrier, Obstacle, in_outbox, lost_writes
from ..continuity import check_partition_count
from ..reports import halt_of, read_reports


@dataclass
class Ticket:
    horizon: int
    """Earlier events of the rows' lanes are committed, and have lower versions than this."""
    topic: Topic | None = None
    ends: dict[int, int] | None = None
    passed: bool = False


class Passage(Barrier):
    """Several tickets may be under way, so that a job need not stand still for each."""

    def __init__(self, config: Config, target: str) -> None:
        super().__init__(config, [target])
        self._target, self.offsets = target, self._offsets
        self.tickets: list[Ticket] = []

    def look(self) -> list[Obstacle]:
        """Move every ticket on, and say what stands before the oldest that is left."""
        topic = self._offsets.topic()
        check_partition_count(self._config, self._target, topic.partitions)
        oldest = None
        if fresh := [ticket for ticket in self.tickets if ticket.topic != topic]:
            [(oldest,)] = self._source.execute(f"SELECT min(version) FROM {self._schema}.outbox").fetchall()
            if relayed := [ticket for ticket in fresh if oldest is None or oldest > ticket.horizon]:
                ends = self._offsets.ends(topic)
                for ticket in relayed:
                    ticket.topic, ticket.ends = topic, ends
        committed = self._offsets.committed(self._target, topic)
        reports = read_reports(self._ledger, self._config, self._target)
        if halt := halt_of(reports):
            return [Obstacle(self._target, f"is halted: {halt.detail}")]
        if lost := lost_writes(self._target, committed, reports, committed):
            return [lost]
        while self.tickets:
            ticket = self.tickets[0]
            if ticket.topic != topic or ticket.ends is None:
                return [in_outbox(oldest or 0)]
            if lag := self._lag(self._target, committed, ticket.ends):
                return [lag]
            self.tickets.pop(0).passed = True
        return []
