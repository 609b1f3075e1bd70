from contextlib import ExitStack, closing

import pytest

from laneway.schemas.config import Config
from laneway.streams import ledger
from tests.simulator.real_ledger import RealLedger
from tests.simulator.world import World, run_seeds

FAULTS = {
    *("crash", "rebalance", "freeze", "repeated event", "outage", "lands late", "reply lost", "fenced"),
    *("partial batch", "commit refused", "requeued", "discarded", "ledger restored", "halt"),
    "write too slow",
}


@pytest.mark.quick
def test_the_rules_keep_their_promises_through_every_kind_of_fault():
    seen, failures = run_seeds(range(3000))
    assert failures == []
    assert set(seen) == FAULTS


@pytest.mark.quick
def test_a_seed_replays_exactly(capsys):
    traces = []
    for _ in range(2):
        World(4711, verbose=True).run()
        traces.append(capsys.readouterr().out.splitlines())
    assert traces[0] == traces[1] != []


def test_the_real_ledger_keeps_them_too(database):
    targets = {str(heal): {"sink": "redis", "heal": heal} for heal in (True, False)}
    document = {"name": "sim", "postgres": {"dsn": database}, "types": {"row": {"key": ["id"]}}}
    config = Config(document | {"targets": targets})
    ledger.install(config)
    for seed in range(80):
        with ExitStack() as cleanup:
            print("seed", seed)
            World(seed, lambda heal: cleanup.enter_context(closing(RealLedger(config, str(heal))))).run()
