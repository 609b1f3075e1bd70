"""No going back: duplicates, replays and racing writers never move a record to an older state."""

from msgspec.structs import replace

from ..schemas.events.event import Event
from ..schemas.events.wire import MAX_VERSION
from ..sinks.base import APPLIED, STALE, Sink
from .contract_backend import Fixtures, Target, delete, insist, put


class FenceTests(Fixtures):
    batch_size = 2000
    """The events in the largest batch. Lower it for a slow backend."""
    race_rounds = 20
    """In each round, two writers race for 50 records."""

    def test_records_are_written_replaced_and_deleted(self, target: Target) -> None:
        assert target.write(put("a", 1), put("b", 2)) == [APPLIED, APPLIED]
        assert target.state() == [("a", 1), ("b", 2)]
        assert target.write(put("a", 3), delete("b", 4)) == [APPLIED, APPLIED]
        assert target.state() == [("a", 3)]
        assert target.write(put("b", 5)) == [APPLIED]
        assert target.state() == [("a", 3), ("b", 5)]

    def test_a_duplicate_is_stale(self, target: Target) -> None:
        target.write(put("a", 1), delete("b", 2))
        assert target.write(put("a", 1, {"n": 99}), delete("b", 2)) == [STALE, STALE]
        assert target.state() == [("a", 1)]

    def test_an_older_event_is_stale(self, target: Target) -> None:
        target.write(put("a", 10), put("b", 10))
        assert target.write(put("a", 9), put("c", 1), delete("b", 9)) == [STALE, APPLIED, STALE]
        assert target.state() == [("a", 10), ("b", 10), ("c", 1)]

    def test_the_highest_versions_are_told_apart(self, target: Target) -> None:
        for version in (MAX_VERSION - 1, MAX_VERSION):
            assert target.write(put("a", version)) == [APPLIED]
        assert target.write(put("a", MAX_VERSION - 1)) == [STALE]
        assert target.state() == [("a", MAX_VERSION)]

    def test_offsets_do_not_matter(self, target: Target) -> None:
        target.write(replace(put("a", 1), partition=3, offset=900))
        assert target.write(replace(put("a", 2), partition=0, offset=0)) == [APPLIED]
        assert target.state() == [("a", 2)]

    def test_a_delete_that_arrives_first_is_remembered(self, target: Target) -> None:
        assert target.write(delete("a", 2)) == [APPLIED]
        assert target.write(put("a", 1)) == [STALE]
        assert target.state() == []

    def test_a_delete_outlives_a_restart(self, target: Target) -> None:
        target.write(put("a", 1), put("b", 1))
        target.write(delete("a", 2))
        target.sink.close()
        target.backend.restart()
        target.reopen()
        assert target.write(put("a", 1)) == [STALE]
        assert target.state() == [("b", 1)]

    def test_versions_are_those_at_the_fences(self, target: Target) -> None:
        target.write(put("a", 5), delete("b", 6))
        asked = [put("b", 1), put("c", 1), put("a", 9), put("a", 1, tenant="other")]
        offered = type(target.sink).versions is not Sink.versions
        assert list(target.sink.versions(asked)) == ([6, None, 5, None] if offered else [None] * 4)
        assert target.state() == [("a", 5)]

    def test_a_full_batch_has_its_outcomes_in_order(self, target: Target) -> None:
        numbers = range(self.batch_size)
        target.write(*(put(str(i), 5) for i in numbers if i % 3))
        batch = [delete(str(i), 6) if i % 3 == 1 else put(str(i), 4) for i in numbers]
        assert target.write(*batch) == [STALE if i % 3 == 2 else APPLIED for i in numbers]
        assert target.state() == sorted((str(i), 5 if i % 3 else 4) for i in numbers if i % 3 != 1)

    def test_of_two_racing_writers_the_higher_version_wins(self, target: Target) -> None:
        rounds = [[(i, f"{turn}-{i}") for i in range(50)] for turn in range(self.race_rounds)]
        # A missing lock can hide behind the one that making a fence takes, or behind a deadlock, whose loser
        # reads again. So in every other round both writers only replace records, and in the same order.
        target.write(*(put(id, 1) for n, ids in enumerate(rounds) for i, id in ids if n % 2 or i % 5 == 0))

        def event(side: int, plain: bool, i: int, id: str) -> Event:
            if plain:
                return put(id, 3 if i % 2 == side else 2)
            if i % 2 != side:
                return delete(id, 2) if i % 7 == 0 else put(id, 2)
            return delete(id, 3) if i % 3 == 0 else put(id, 3)

        def turn(n: int, side: int, sink: Sink) -> None:
            plain, ids = n % 2 == 1, rounds[n]
            batch = [event(side, plain, *each) for each in (ids[::-1] if side and not plain else ids)]
            assert set(insist(sink, batch)) <= {APPLIED, STALE}

        target.race(len(rounds), turn)
        kept = [id for n, ids in enumerate(rounds) for i, id in ids if n % 2 or i % 3]
        assert target.state() == sorted((id, 3) for id in kept)
