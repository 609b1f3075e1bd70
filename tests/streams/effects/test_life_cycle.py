import threading
from contextlib import closing
from itertools import pairwise

import pytest

from laneway.runtime.errors import Halt
from laneway.schemas.commands import Refusal
from laneway.streams.effects import dispatch, pace
from laneway.streams.rules.steps import Position
from tests.streams.effects.rig import Worker, http_target
from tests.support.crm import Crm, Fault
from tests.support.proxy import Proxy
from tests.support.waiting import until


def applied(crm):
    return [(call.action, call.data.get("n")) for call in crm.applied()]


def failing(crm, id, fault):
    crm.hook = lambda call: fault if call.data.get("id") == id else None


@pytest.mark.quick
def test_each_event_is_sent_once_and_in_order_whatever_is_redelivered(rig, crm):
    rig.start(crm=http_target(crm.url))
    rig.send(9, deleted=True)  # It was never created, so there is nothing to delete.
    for n in range(3):
        rig.send(1, n=n)
    rig.send(1, deleted=True)
    rig.send(1, n=4)
    rig.settle()
    expected = [("create", 0), ("update", 1), ("update", 2), ("delete", None), ("create", 4)]
    assert applied(crm) == expected
    assert rig.links() == {1: "contact-5"}
    rig.restart()
    rig.settle()
    assert len(crm.calls) == 5


def test_lanes_run_side_by_side_up_to_the_concurrency(rig, crm):
    rig.start(crm=http_target(crm.url, concurrency=6))
    crm.latency = 0.1
    for id in range(30):
        rig.send(id, lane=f"lane {id % 15}")
    rig.settle()
    assert crm.peak == 6
    order = [call.data["id"] for call in crm.applied()]
    assert all(order.index(id) < order.index(id + 15) for id in range(15))


def test_the_rate_limit_spaces_calls_and_parks_nothing(rig, crm, monkeypatch):
    monkeypatch.setattr(dispatch, "STARTING_SECONDS", 0.05)
    limit = pace.Pace(rate_limit=10)
    for now in 50.0, 50.1, 90.0:
        assert limit.next_at <= now
        limit.take(now)
        assert limit.next_at == pytest.approx(now + 0.1, abs=0.006)
    rig.start(crm=http_target(crm.url, rate_limit="1/h"))
    rig.send(1)
    rig.send(2)
    for _ in range(2):
        rig.until(lambda: rig.links() and not rig.heads())
    assert (len(crm.calls), rig.workers["crm"].machine.pause) == (1, None)


@pytest.mark.parametrize("fault", [Fault(drop="after"), Fault(status=500, apply=True), Fault(hang="after")])
def test_an_unanswered_create_blocks_its_lane_until_it_is_resolved(rig, crm, fault):
    rig.start(crm=http_target(crm.url, timeout="3s"))
    failing(crm, 1, fault)
    for id, n in (1, 0), (1, 1), (2, 2):
        rig.send(id, n=n)
    assert [code for _, code in rig.until(rig.dead)] == ["uncertain"]
    crm.hook = None
    assert sorted(applied(crm)) == [("create", 0), ("create", 2)]

    for command in "requeue", "discard":
        receipt = rig.command(command, all=True)
        assert (receipt.matched, receipt.skipped) == (0, 1)
        ids = [id for id, _ in rig.dead()]
        assert rig.sql("SELECT laneway.dead_letters_resolve(%s::bigint[], 'requeued', '')", ids) == [(0,)]
    rig.restart()
    rig.settle(held=2)
    [made] = [call.id for call in crm.applied() if call.data["id"] == 1]
    with pytest.raises(Refusal, match="give the remote id"):
        rig.resolve(applied=True)
    with pytest.raises(Refusal, match=r'it belongs to contact \{"id":2}'):
        rig.resolve(applied=True, remote_id=rig.links()[2])
    assert rig.resolve(applied=True, remote_id=made, dry_run=True).matched == len(rig.dead()) == 1
    rig.resolve(applied=True, remote_id=made)
    rig.settle()
    assert applied(crm)[2:] == [("update", 1)]
    assert rig.links()[1] == made


@pytest.mark.parametrize("discard", [False, True])
def test_not_applied_is_refused_while_the_request_may_still_arrive(rig, crm, discard):
    rig.start(crm=http_target(crm.url))
    crm.script(Fault(drop="before"))
    rig.send(1, n=0)
    rig.send(1, n=1)
    rig.until(rig.dead)
    with pytest.raises(Refusal, match="may still arrive"):
        rig.resolve(applied=False)
    rig.pass_time("1 min")
    rig.resolve(applied=False, discard=discard)
    rig.settle()
    rig.restart()
    rig.settle()
    assert applied(crm) == ([("create", 1)] if discard else [("create", 0), ("update", 1)])


def test_a_rejected_call_is_an_ordinary_dead_letter_that_nothing_heals(rig, crm):
    rig.start(crm=http_target(crm.url))
    crm.script(Fault(status=422))
    rig.send(1, n=0)
    rig.send(1, n=1)
    rig.settle(held=2)
    assert [code for _, code in rig.dead()] == ["http_422"]
    with pytest.raises(Refusal, match="no call in doubt"):
        rig.resolve(applied=False)
    assert rig.command("requeue", all=True).matched == 1
    rig.settle()
    assert applied(crm) == [("create", 0), ("update", 1)]


def test_a_repeatable_call_is_sent_again(rig, crm):
    rig.start(crm=http_target(crm.url))
    crm.script(None, Fault(drop="after"), Fault(status=503))
    for n in range(3):
        rig.send(1, n=n)
    rig.settle()
    assert applied(crm) == [("create", 0), ("update", 1), ("update", 1), ("update", 2)]
    assert rig.late_waits == 1


def test_a_key_makes_a_resend_safe_only_within_its_lifetime(rig, crm):
    crm.idempotency = True
    rig.start(crm=http_target(crm.url, idempotency_ttl="1h", retry={"attempts": 5, "first_delay": "10ms"}))
    crm.script(Fault(drop="after"), Fault(status=409))
    rig.send(1)
    rig.settle()
    assert [call.replayed for call in crm.calls] == [False, False, True]
    assert rig.links() == {1: "contact-1"}

    crm.hook = lambda call: rig.pass_time("1 h") or Fault(drop="after")
    rig.send(2)
    assert [code for _, code in rig.until(rig.dead)] == ["uncertain"]
    assert len(crm.calls) == 4


def test_a_lookup_settles_a_create_only_by_finding_it(rig, crm):
    lookup = {"method": "GET", "url": crm.url + "/contact?id={id}", "id": "results.0.id"}
    rig.start(crm=http_target(crm.url, lookup=lookup))
    crm.script(Fault(drop="after"))
    rig.send(1)
    rig.settle()
    assert rig.links() == {1: "contact-1"}

    crm.script(Fault(drop="before"))
    rig.send(2)
    assert [code for _, code in rig.until(rig.dead)] == ["uncertain"]
    assert [call.method for call in crm.calls] == ["POST", "GET", "POST", "GET", "GET"]


def test_a_second_claim_to_a_remote_id_is_a_conflict_within_one_tenant(rig, crm):
    rig.start(crm=http_target(crm.url, concurrency=1))
    crm.hook = lambda call: Fault(status=201, body=b'{"id": "same"}')
    rig.send(1, tenant="a")
    rig.send(2, tenant="b")
    rig.settle()
    rig.send(3, tenant="a")
    assert [code for _, code in rig.until(rig.dead)] == ["link_conflict"]
    assert rig.command("requeue", all=True).matched == 0
    assert rig.links() == {1: "same", 2: "same"}


def test_a_record_that_changes_lane_is_neither_created_twice_nor_moved_back(rig, crm):
    rig.start(crm=http_target(crm.url))
    crm.script(Fault(drop="after"))
    rig.send(1, lane="old", n=0)
    rig.send(1, lane="old", n=1)
    rig.until(rig.dead)
    rig.send(1, lane="new", n=2)
    rig.settle(held=3)
    assert rig.heads()[-1] == (
        "waiting",
        0,
        "waits for version 1 of its record, whose call has no result yet",
    )
    failing(crm, 1, None)
    crm.script(Fault(status=422))  # Whichever update comes first.
    rig.resolve(applied=True, remote_id="contact-1")
    rig.settle(held=1)
    rig.command("requeue", all=True)
    rig.settle()
    numbers = [n for _, n in applied(crm)]
    assert (numbers[-1], len(crm.applied("create"))) == (2, 1)
    assert all(a < b for a, b in pairwise(numbers))

    failing(crm, 2, Fault(status=422))
    rig.send(2, lane="old", n=3)
    rig.until(rig.dead)
    crm.hook = None
    rig.send(2, lane="new", n=4)
    rig.settle(held=1)
    rig.command("requeue", all=True)
    rig.settle()
    assert applied(crm)[len(numbers) :] == [("create", 4)]


def test_throttling_spends_no_attempt_and_outlasts_a_restart(rig, crm):
    rig.start(crm=http_target(crm.url, retry={"attempts": 1}))
    failing(crm, 1, Fault(status=429, headers={"Retry-After": "600"}))
    rig.send(1)
    rig.send(2)
    rig.settle(held=1)
    rig.restart()
    rig.settle(held=1)
    assert [head[:2] for head in rig.heads()] == [("throttled", 0)]
    assert (len(crm.calls), list(rig.links())) == (2, [2])
    crm.hook = None
    [(wait,)] = rig.sql("SELECT due_at - held_at FROM laneway.held")
    assert wait.total_seconds() == 600
    rig.sql("UPDATE laneway.lanes SET due_at = now()")
    rig.settle()


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (Fault(status=429, headers={"Retry-After": "600"}), "fewer calls"),
        (Fault(status=503), "no clear result"),
    ],
)
def test_an_api_that_fails_every_call_pauses_the_target(rig, crm, fault, reason):
    rig.start(crm=http_target(crm.url, concurrency=4))
    crm.hook = lambda call: fault
    for id in range(300):
        rig.send(id)
    assert reason in rig.until(lambda: rig.workers["crm"].machine.pause)
    assert len(crm.calls) < pace.DOUBTS_IN_A_ROW + 10


def test_an_api_that_is_down_spends_nothing(rig):
    with Crm() as gone:
        pass
    rig.start(crm=http_target(gone.url, retry={"attempts": 1}))
    rig.send(1)
    rig.until(lambda: rig.workers["crm"].machine.pause)
    with Crm(port=gone.port) as back:
        rig.settle()
        assert (applied(back), rig.dead()) == ([("create", None)], [])


def test_a_slow_call_and_a_long_lane_hold_up_no_other(rig, crm, monkeypatch):
    monkeypatch.setattr(dispatch, "STARTING_SECONDS", 0.2)
    monkeypatch.setattr(dispatch, "LINGER_SECONDS", 0.2)
    rig.start(crm=http_target(crm.url))
    crm.latency = 0.1
    failing(crm, 1, Fault(hang="after"))
    rig.send(1)
    for n in range(150):
        rig.send(2, n=n)
    rig.until(lambda: rig.workers["crm"].machine.positions[0].offset)
    rig.send(3)
    rig.until(lambda: 3 in rig.links())
    assert len(crm.calls) < 150
    crm.release()
    crm.latency = 0
    rig.settle()
    assert [call.data["n"] for call in crm.calls if call.data["id"] == 2] == list(range(150))
    assert (len(crm.applied("create")), len(rig.links())) == (3, 3)


def test_a_successor_waits_for_a_call_in_flight_and_its_predecessor_sends_no_more(rig, crm):
    rig.start(crm=http_target(crm.url))
    crm.script(Fault(hang="after"))
    rig.send(1, n=0)
    rig.send(1, n=1)
    old = rig.workers["crm"]

    def work():
        while not crm.calls:
            old.turn()

    thread = threading.Thread(target=work)
    thread.start()
    until(lambda: crm.hanging)
    rig.workers["crm"] = Worker(rig.config, "crm", rig.log)
    try:
        assert rig.until(rig.heads) == [("waiting", 0, "waits for the result of an earlier try")]
        crm.release()
        thread.join()
        until(rig.links)
        assert len(crm.calls) == 1
        rig.settle()
    finally:
        old.close()
    assert applied(crm) == [("create", 0), ("update", 1)]


def test_a_result_waits_for_the_ledger_to_come_back(rig, crm):
    direct = rig.database
    with Proxy(direct) as proxy:
        rig.database = proxy.url
        rig.start(crm=http_target(crm.url))
        rig.database = direct
        crm.after = lambda call: proxy.refuse()
        rig.send(1)
        rig.until(lambda: rig.workers["crm"].machine.pause)
        crm.after = None
        proxy.restore()
        rig.settle()
        rig.close()
    assert (len(crm.calls), rig.links(), rig.dead()) == (1, {1: "contact-1"}, [])


def test_a_ledger_that_has_lost_results_halts_the_target(rig, crm):
    rig.start(crm=http_target(crm.url))
    rig.send(1)
    rig.settle()
    committed = rig.workers["crm"].machine.positions
    assert committed == {0: Position(1, 2)}  # A checkpoint and a result.
    rig.sql("DELETE FROM laneway.links; UPDATE laneway.owners SET writes = 1")
    rig.restart()
    rig.workers["crm"].machine.assign(committed)
    with pytest.raises(Halt, match=r"lost results of calls.*laneway links import"):
        rig.settle()


def test_skip_unchanged_leaves_out_only_what_the_remote_side_is_known_to_have(rig, crm):
    rig.start(crm=http_target(crm.url, skip_unchanged=True, fields=["id", "n"], retry={"attempts": 1}))
    for n, other in (0, "a"), (0, "b"), (1, "b"), (0, "b"):
        rig.send(1, n=n, other=other)
    rig.settle()
    assert applied(crm) == [("create", 0), ("update", 1), ("update", 0)]
    crm.script(Fault(drop="after"))
    rig.send(1, n=2)
    rig.send(1, n=0)
    rig.until(rig.dead)
    rig.command("discard", all=True)
    rig.settle()
    assert applied(crm)[3:] == [("update", 2), ("update", 0)]


def test_an_outcome_that_another_owner_has_dealt_with_is_not_reported_again(rig, crm, monkeypatch):
    monkeypatch.setattr(dispatch, "STARTING_SECONDS", 0.2)
    monkeypatch.setattr(dispatch, "LINGER_SECONDS", 0.2)
    rig.start(crm=http_target(crm.url))
    crm.script(Fault(hang="after", drop="before"))
    rig.send(1)
    rig.until(lambda: crm.hanging and rig.heads())
    crm.release()
    until(lambda: rig.sql("SELECT 1 FROM laneway.links WHERE doubted"))
    first = rig.workers["crm"]
    with closing(Worker(rig.config, "crm", rig.log)) as second:
        rig.workers["crm"] = second
        rig.until(rig.dead)
        rig.workers["crm"] = first
    rig.pass_time("1 hour")
    rig.resolve(applied=False)
    rig.until(lambda: rig.links() or rig.dead())
    assert (rig.dead(), list(rig.links())) == ([], [1])


def test_a_delete_without_an_answer_holds_back_the_record_in_its_next_lane(rig, crm):
    rig.start(crm=http_target(crm.url, retry={"attempts": 3, "first_delay": "1h", "max_delay": "1h"}))
    rig.send(1, lane="old")
    rig.settle()
    crm.script(Fault(drop="after"))
    rig.send(1, lane="old", deleted=True)
    rig.settle(held=1)
    rig.send(1, lane="new")
    rig.settle(held=2)
    assert [code for code, *_ in rig.heads()] == ["unconfirmed", "waiting"]
    rig.sql("UPDATE laneway.held SET due_at = now(); UPDATE laneway.lanes SET due_at = now()")
    rig.settle()
    assert [call.action for call in crm.applied()] == ["create", "delete", "create"]
