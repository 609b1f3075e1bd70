"""Repair: a loss can be seen from the fences, and a record can be written again without going back."""

from collections.abc import Sequence
from typing import Any, cast

import pytest

from ..schemas.events.event import Event
from ..schemas.events.wire import MAX_VERSION, make_event
from ..sinks.base import APPLIED, STALE, Sink, Unavailable
from ..sinks.reading import Readable
from .contract_backend import TYPES, Fixtures, MakeTarget, Target, delete, insist, put


class RepairTests(Fixtures):
    losses: Sequence[str] = ()
    """Those that the backend's `lose` can cause. Without any, the `test_repair_` tests are left out."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, test in vars(RepairTests).items():
            if name.startswith("test_repair_") and name not in vars(cls):
                setattr(cls, name, test if cls.losses else None)

    def test_repair_sees_a_loss_and_mends_it(self, target: Target, loss: str) -> None:
        events = [put("a", 1), put("b", 7, tenant="acme"), put("c", 8, type=TYPES[1])]
        stubs = [_stub(event) for event in events]
        target.write(*events, delete("gone", 9))
        assert None not in target.reader.read(stubs)
        assert list(target.sink.versions([*stubs, _stub(put("gone", 9))])) == [1, 7, 8, 9]

        target.backend.lose(loss)
        try:
            found = target.reader.read(stubs)
        except Unavailable:  # The runtime then opens another instance.
            target.reopen()
            found = target.reader.read(stubs)
        assert list(found) == [None] * 3
        assert not any(target.reader.keys(10))
        fences = list(target.sink.versions(stubs))
        assert fences in ([None] * 3, [1, 7, 8])

        target.reader.reopen(events)
        if None not in fences and not _reopens(target):
            events = [make_event(e.type, e.key, e.version + 1, e.payload, tenant=e.tenant) for e in events]
        try:
            outcomes = target.write(*events)
        except Unavailable:
            target.reopen()
            outcomes = target.write(*events)
        assert outcomes == [APPLIED] * 3
        assert list(target.reader.read(events)) == list(target.reader.expected(events))
        assert target.state() == [("a", 1), ("b", 7), ("c", 8)]

    def test_repair_writes_one_version_again_and_no_older_one(self, target: Target) -> None:
        """The second states are what a change of the target's settings makes of the same events."""
        first = [put("a", 5), put("b", 5), delete("c", 5), put("d", 1), put("e", MAX_VERSION)]
        second = [put("a", 5, {"n": 50}), delete("b", 5), put("c", 5), put("d", 1, {"n": 10}), first[4]]
        target.write(*first, put("newer", 6), put("older", 4), put("theirs", 5, tenant="other"))
        before, others = target.state(), [put(id, 5) for id in ("newer", "older", "theirs", "absent")]
        fences = list(target.sink.versions([*others, put("theirs", 5, tenant="other")]))
        for _ in range(2):
            target.reader.reopen([*map(_stub, second), *others])
        target.reader.reopen([])
        assert target.state() == before
        assert list(target.sink.versions([*others, put("theirs", 5, tenant="other")])) == fences

        target.reopen()
        older = [put("a", 4), put("b", 4), put("c", 4), put("e", MAX_VERSION - 1), put("newer", 5)]
        assert target.write(*older) == [STALE] * 5
        assert target.write(*second) == [APPLIED if _reopens(target) else STALE] * 5
        assert target.write(*second) == [STALE] * 5
        assert list(target.sink.versions(second)) == [event.version for event in second]
        stored = second if _reopens(target) else first
        assert list(target.reader.read(stored)) == list(target.reader.expected(stored))
        assert target.write(put("a", 6), put("b", 6)) == [APPLIED] * 2

    def test_repair_loses_to_a_newer_event(self, target: Target) -> None:
        rounds = [[f"{turn}-{i}" for i in range(15)] for turn in range(4)]
        target.write(*(put(id, 2) for ids in rounds for id in ids))

        def turn(n: int, side: int, sink: Sink) -> None:
            batch = [put(id, 2 + side) for id in rounds[n]]
            if not side:
                cast(Readable, sink).reopen(batch)
            insist(sink, batch)

        target.race(len(rounds), turn)
        assert target.state() == sorted((id, 3) for ids in rounds for id in ids)
        assert set(target.sink.versions([put(id, 1) for ids in rounds for id in ids])) == {3}

    @pytest.mark.parametrize("per_tenant", [False, True], ids=["shared", "per tenant"])
    def test_repair_removes_an_orphan_by_its_listed_key(
        self, make_target: MakeTarget, per_tenant: bool
    ) -> None:
        target = make_target(per_tenant=per_tenant)
        moved = [put("m", 1, tenant="old"), delete("m", 2, tenant="old"), put("m", 3, tenant="new")]
        for event in [*moved, put("a", 4, tenant="a:b"), put(7, 5, tenant="acme", type=TYPES[1])]:
            target.write(event)
        assert list(target.reader.read(moved[:1])) == [None], "it read another tenant's record"
        listed = target.listed(2)
        assert {stored[1:] for stored in listed} == {(TYPES[0], "new"), (TYPES[0], "a:b"), (TYPES[1], "acme")}
        deletes = [make_event(it.type or "", it.key, 9, deleted=True, tenant=it.tenant) for it in listed]
        assert set(target.sink.versions(deletes)) == {3, 4, 5}
        assert None not in target.reader.read(deletes)
        assert target.write(*deletes) == [APPLIED] * 3
        assert target.state() == []


def _stub(event: Event) -> Event:
    """It has only what names the record and its version."""
    return make_event(event.type, event.key, event.version, tenant=event.tenant)


def _reopens(target: Target) -> bool:
    return type(target.reader).reopen is not Readable.reopen
