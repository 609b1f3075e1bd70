"""Isolation: a bad event stops its own lane, and a backend in trouble blames no event."""

from collections.abc import Sequence

import pytest

from ..sinks.base import APPLIED, NOT_ATTEMPTED, STALE, Reject, Unavailable
from .contract_backend import OUTAGES, WRONG_PASSWORD, Fixtures, Target, deliver, put


class FailureTests(Fixtures):
    outages: Sequence[str] = OUTAGES
    """Those that the backend's `outage` can cause. Names of your own are welcome."""

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "outage" in metafunc.fixturenames:
            metafunc.parametrize("outage", self.outages)
        if "loss" in metafunc.fixturenames:
            metafunc.parametrize("loss", getattr(self, "losses", ()))

    def test_a_bad_event_holds_back_its_own_lane_only(self, target: Target) -> None:
        outcomes = target.write(
            put("before", 1, link_key="lane"),
            put("other", 2),
            put("bad", 3, target.backend.spoil("bad"), link_key="lane"),
            put("after", 4, link_key="lane"),
            put("last", 5),
        )
        failure = outcomes.pop(2)
        assert isinstance(failure, Reject)
        assert str(failure)
        assert outcomes == [APPLIED, APPLIED, NOT_ATTEMPTED, APPLIED]
        assert target.state() == [("before", 1), ("last", 5), ("other", 2)]
        assert target.write(put("after", 4)) == [APPLIED], "the fence of an event that was left out moved"

    def test_a_rejected_event_does_not_move_its_fence(self, target: Target) -> None:
        bad = put("bad", 1, target.backend.spoil("bad"))
        for _ in range(2):
            assert isinstance(target.write(put("good", 1), bad)[1], Reject)
        assert list(target.sink.versions([bad])) == [None]

    def test_a_stale_event_is_not_judged(self, target: Target) -> None:
        target.write(put("a", 2))
        assert target.write(put("a", 1, target.backend.spoil("a")), put("b", 1)) == [STALE, APPLIED]

    def test_an_outage_blames_no_event(self, target: Target, outage: str) -> None:
        target.write(put("a", 1))
        batch = [put("b", 2), put("c", 3)]
        timeout = 1 if outage == "frozen" else 30
        earlier = target.open(timeout=timeout)
        with target.backend.outage(outage) as changes:
            if not changes:
                with pytest.raises(Unavailable):
                    deliver(earlier, batch)
            with pytest.raises(Unavailable) as raised:
                deliver(target.open(changes, timeout), batch)
        assert WRONG_PASSWORD not in str(raised.value)
        if outage == "missing":
            assert target.backend.destination, "set the backend's destination"
            assert target.backend.destination in str(raised.value)
        target.reopen()
        assert set(target.write(*batch)) <= {APPLIED, STALE}
        assert {("b", 2), ("c", 3)} <= set(target.state())

    def test_advice_changes_nothing(self, target: Target) -> None:
        target.write(put("a", 1))
        assert all(isinstance(line, str) and line for line in target.sink.advice())
        assert target.state() == [("a", 1)]
