"""The barrier of a comparison, which a parked lane does not hold up."""

from ...schemas import kafka
from ...schemas.config import Config
from ..barrier import CatchUp, Obstacle, lost_writes
from ..continuity import check_partition_count
from ..reports import halt_of, read_reports


class Passed(CatchUp):
    """Passed when the targets have applied or parked all that was committed by the first look."""

    def __init__(self, config: Config, targets: list[str]) -> None:
        super().__init__(config, targets)
        self._targets, self.offsets = targets, self._offsets

    def again(self) -> None:
        """The next look is a first one."""
        self._waiting = list(self._targets)
        self._last_mark = self._horizon = self._topic = None

    def _judge(self, target: str, topic: kafka.Topic) -> Obstacle | None:
        check_partition_count(self._config, target, topic.partitions)
        committed = self._offsets.committed(target, topic)
        if lag := self._lag(target, committed, self._ends):
            return lag
        reports = read_reports(self._ledger, self._config, target)
        if halt := halt_of(reports):
            return Obstacle(target, f"is halted: {halt.detail}")
        return lost_writes(target, committed, reports, committed)
