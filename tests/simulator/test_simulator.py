from contextlib import ExitStack, closing

import pytest

from tests.simulator.effect_world import TARGET, EffectWorld
from tests.simulator.real_ledger import RealCheckpointLedger, RealLedger
from tests.simulator.seeds import run_seeds, world_of
from tests.simulator.world import World

FAULTS = {
    *("crash", "rebalance", "freeze", "repeated event", "outage", "lands late", "reply lost", "fenced"),
    *("partial batch", "commit refused", "requeued", "discarded", "ledger restored", "halt"),
    *("write too slow", "handed over", "DLQ outage", "DLQ acknowledgement lost", "DLQ publisher crash"),
    *("write cut short", "429", "request lost", "request arrives late", "lookup", "decision refused"),
    *("resolved as applied", "resolved as not applied", "pause"),
    *(f"checkpoint refused: {why}" for why in ("claimed", "needs", "cycle", "overdue")),
}


@pytest.mark.quick
def test_the_rules_keep_their_promises_through_every_kind_of_fault():
    seen, failures = run_seeds(range(3000))
    assert failures == []
    assert set(seen) == FAULTS


@pytest.mark.quick
@pytest.mark.parametrize("seed", [4711, 4712])
def test_a_seed_replays_exactly(capsys, seed):
    traces = []
    for _ in range(2):
        world_of(seed, verbose=True).run()
        traces.append(capsys.readouterr().out.splitlines())
    assert traces[0] == traces[1] != []


def test_the_real_ledger_keeps_them_too(config):
    for seed in range(80):
        with ExitStack() as cleanup:
            print("seed", seed)
            World(seed, lambda heal: cleanup.enter_context(closing(RealLedger(config, str(heal))))).run()


def test_the_real_checkpoints_keep_the_promises_of_effects(config):
    def connect(*terms):
        return cleanup.enter_context(closing(RealCheckpointLedger(config, TARGET, *terms)))

    for seed in range(40):
        with ExitStack() as cleanup:
            print("seed", seed)
            EffectWorld(seed, connect).run()


@pytest.mark.parametrize("seed", [6595, 26385, 43472, 47237, 110148])
def test_worlds_that_only_seem_to_be_at_rest(seed):
    assert run_seeds([seed])[1] == []


def test_a_worker_that_wakes_passes_nothing_that_was_handed_to_its_heir():
    assert run_seeds([158148])[1] == []


def test_the_model_job_waits_for_a_call_whose_reply_was_lost():
    assert run_seeds([801251])[1] == []
