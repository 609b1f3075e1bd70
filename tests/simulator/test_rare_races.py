"""Orders of events that few seeds reach, laid out by hand."""

from contextlib import closing
from random import Random
from uuid import UUID

import pytest
from msgspec.structs import replace

from laneway.sinks import APPLIED
from laneway.sinks.effect_options import EffectOptions
from laneway.streams.effects.lifecycle import Lifecycle
from laneway.streams.effects.steps import SEND_WITHIN, Begin, Finish, Permit, Send, Wanted
from laneway.streams.rules.machine import REPORT_INTERVAL, Machine
from laneway.streams.rules.policy import Policy
from laneway.streams.rules.steps import Ask, Attempt, Claim, Position, Write
from tests.simulator.api import ModelEffect
from tests.simulator.effect_world import TARGET
from tests.simulator.ledger import WATCH_SECONDS, Ledger
from tests.simulator.real_ledger import RealCheckpointLedger
from tests.simulator.world import RETRIES, make

CLAIM, TOKENS = Claim(0, 1, 0), [f"{n:032x}" for n in range(4)]


@pytest.mark.quick
def test_a_report_that_a_revocation_drops_may_have_ended_a_watch():
    ledger, handed, later = Ledger(heal=False), make(0, 1, 0, True), make(1, 2, 0, True)
    ledger.claim([0])
    assert not ledger.hand_over(handed)
    ledger.report([CLAIM], "running", None, {})  # The former owner is told to watch.
    machine = Machine(Policy("t", RETRIES[0], False, True, False, 100, 10, 10_000, 1024), Random(0))
    machine.assign({0: Position(0, 0), 1: Position(0, 0)})

    def finish(step):
        while step:
            written.extend(step.events if isinstance(step, Write) else ())
            step = machine.answer(step.call(ledger) if isinstance(step, Ask) else answer(step), 0)

    def answer(step):
        return [APPLIED] * len(step.events) if isinstance(step, Write) else None

    written = []
    finish(machine.start(0))  # The claim, with an empty filter.
    ledger.advance(REPORT_INTERVAL)
    assert ledger.hand_over(handed)
    ledger.advance(WATCH_SECONDS + 1)
    standing = machine.start(0).call(ledger)
    assert standing.watched
    machine.revoke([1])
    assert machine.answer(standing, 0) is None
    ledger.lanes[1][0].due_at = ledger.now + 100
    machine.feed([replace(later)], {0: 1})
    while step := machine.start(0):
        finish(step)
    assert (written, ledger.held_versions()) == ([], {1, 2})


@pytest.mark.quick
@pytest.mark.parametrize(("left", "sent"), [(SEND_WITHIN, False), (SEND_WITHIN + 1, True)])
def test_a_key_must_outlast_the_wait_for_a_slot_too(left, sent):
    effect = ModelEffect(EffectOptions(start="now", idempotency_ttl="10s"), False, False, ())
    steps = Lifecycle(effect, UUID(int=0), 0.5, lambda event: []).advance(make(0, 1, 0, True), CLAIM, "t")
    next(steps)
    assert isinstance(steps.send(Permit("go", doubted_for=10 - left)), Send) == sent


@pytest.fixture
def ledger(config):
    with closing(RealCheckpointLedger(config, TARGET, 3, 8)) as real:
        real.claim([0])
        yield real


def test_a_late_step_leaves_no_checkpoint_open_for_a_discarded_event(ledger):
    before, after = make(0, 1, 0, True), make(1, 2, 1, True)
    ledger.park([CLAIM], [before, after], dict.fromkeys((0, 1), Attempt(1, None, "rejected", "no")))
    assert ledger.take(Begin(before, TOKENS[0], CLAIM, ())).verdict == "go"
    assert not ledger.resolve(1, "discarded")
    assert ledger.resolve(2, "discarded")
    assert ledger.take(Begin(after, TOKENS[1], CLAIM, ())).verdict == "done"


def test_a_confirmed_create_is_linked_though_what_it_needed_is_gone(ledger):
    child = make(0, 1, 0, True)
    ledger.take(Begin(child, TOKENS[0], CLAIM, ()))
    ledger.take(Finish(child, TOKENS[0], "doubted"))
    ledger.park([CLAIM], [child], {0: Attempt(1, None, "uncertain", "no reply")})
    assert ledger.decide(1, True, "made", "requeued")
    gone = Wanted("parent", TARGET, make(1, 2, 0, True).record)
    permit = ledger.take(Begin(child, TOKENS[1], CLAIM, [gone]))
    assert (permit.verdict, permit.confirmed_id, permit.needs) == ("go", "made", [None])


def test_nothing_is_handed_over_while_a_former_owner_may_still_write(ledger):
    handed = make(0, 1, 0, True)
    ledger.claim([0])
    ledger.sql.execute("UPDATE owners SET watching = true, alone_at = alone_at + interval '1 h'")
    assert not ledger.hand_over(handed)
    ledger.advance(3600 + REPORT_INTERVAL)
    assert ledger.hand_over(handed)
