import pytest

from tests.simulator.seeds import run_seeds
from tests.simulator.stream_world import RULES, StreamWorld

pytestmark = pytest.mark.quick
FAULTS = {"relay dies", "clock steps back", "resumes inside a transaction", "waits to see a commit"}


def test_versions_checkpoints_and_signals_keep_the_promises():
    seen, failures = run_seeds(range(1000), StreamWorld)
    assert (failures, set(+seen)) == ([], FAULTS)


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_is_needed(rule):
    def without(seed):
        return StreamWorld(seed, rule)

    assert any(run_seeds([seed], without)[1] for seed in range(1000))
