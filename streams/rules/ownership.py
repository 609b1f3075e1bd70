"""The partitions that a worker has been given, and what it must do before it may work on them."""

from collections.abc import Collection, Generator, Mapping, Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

from ...runtime.errors import Halt
from ...schemas.events.event import Event
from .policy import Policy
from .steps import Claim, Position, Prove, Step, ask
from .suspects import Suspects

#: The filter is rebuilt after this many needless ledger calls, and one more for each hundred entries.
WASTED_CALLS = 20


@dataclass
class _Partition:
    offset: int
    mark: int
    epoch: int | None = None


class Ownership:
    def __init__(self, policy: Policy) -> None:
        self._policy, self._filter_bits = policy, policy.filter_bits
        self.partitions: dict[int, _Partition] = {}
        self.suspects = Suspects(policy.filter_bits)
        self._wasted_calls = 0
        self.watched = self._outdated = False

    def assign(self, starts: Mapping[int, Position]) -> None:
        self.partitions.update({number: _Partition(*start) for number, start in starts.items()})

    def revoke(self, partitions: Collection[int]) -> None:
        for number in partitions:
            self.partitions.pop(number, None)

    def forfeit(self) -> None:
        for partition in self.partitions.values():
            partition.epoch = None

    @property
    def unclaimed(self) -> list[int]:
        return sorted(number for number, each in self.partitions.items() if each.epoch is None)

    @property
    def any_parked(self) -> bool:
        return any(each.mark for each in self.partitions.values())

    def claims(self) -> list[Claim]:
        return [
            Claim(n, each.epoch, each.mark) for n, each in self.partitions.items() if each.epoch is not None
        ]

    def positions(self) -> dict[int, Position]:
        """Of claimed partitions only: a commit would overwrite what the claim has yet to check."""
        return {n: Position(p.offset, p.mark) for n, p in self.partitions.items() if p.epoch is not None}

    def advance(self, ends: Mapping[int, int]) -> None:
        for number, end in ends.items():
            self.partitions[number].offset = end

    def note_marks(self, marks: Mapping[int, int]) -> None:
        for number, mark in marks.items():
            self.partitions[number].mark = mark

    def claim(self) -> Generator[Step, Any, None]:
        """Raise the epoch, prove membership, load the filter: in that order.

        A worker that froze before claiming wakes and takes the newest epoch. Its proof then fails, so it
        never uses that epoch, and the true owner claims again when it finds itself fenced.
        """
        wanted = self.unclaimed
        grants = yield from ask(lambda ledger: ledger.claim(wanted))
        starts = {n: Position(self.partitions[n].offset, self.partitions[n].mark) for n in wanted}
        for number, start in starts.items():
            if grants[number].writes < start.mark:
                raise self._ledger_is_behind(number, grants[number].writes, start.mark)
        yield Prove(starts)
        yield from self._load(wanted, self.suspects)
        for number in wanted:
            self.partitions[number].epoch = grants[number].epoch

    def watch(self, watched: bool) -> None:
        """While a job parks lanes every event is a suspect. Afterwards the filter has to learn of them."""
        self._outdated |= self.watched and not watched
        self.watched = watched

    def to_offer(self, events: Sequence[Event]) -> list[Event]:
        return list(events) if self.watched else self.suspects.among(events)

    def _ledger_is_behind(self, partition: int, writes: int, mark: int) -> Halt:
        cause = (
            f"in partition {partition}: it was restored or failed over, and is at write {writes} of {mark}"
        )
        rewind = f"`laneway rewind --target {self._policy.target}`"
        if self._policy.checkpoints:
            return Halt(
                f"the ledger has lost results of calls {cause}. Those calls would be made again. If any "
                f"created a remote record, first adopt it with `laneway links import`. Then run {rewind}"
            )
        return Halt(
            f"the ledger has lost events that were parked {cause}. Run {rewind} to read them from Kafka again"
        )

    def cleared(self, events: int) -> None:
        """The ledger had no use for this many suspects."""
        self._wasted_calls += bool(events) and not self.watched

    @property
    def filter_is_stale(self) -> bool:
        return self._outdated or self._wasted_calls >= WASTED_CALLS + self.suspects.count // 100

    def rebuild_filter(self) -> Generator[Step, Any, None]:
        rebuilt = Suspects(self._filter_bits)
        yield from self._load(sorted(self.partitions), rebuilt)
        self.suspects, self._wasted_calls, self._outdated = rebuilt, 0, False

    def _load(self, partitions: Sequence[int], suspects: Suspects) -> Generator[Step, Any, None]:
        cursor = None
        while True:
            tokens, cursor = yield from ask(methodcaller("tokens", partitions, cursor))
            suspects.add(tokens)
            if cursor is None:
                return
