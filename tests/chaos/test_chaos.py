import subprocess
import sys

import pytest

from tests.chaos.plans import EFFECTS, LONG, WAL
from tests.chaos.snapshot import ROOT


@pytest.mark.alone
@pytest.mark.timeout(1200)
def test_a_short_run_over_every_relay_keeps_every_promise():
    # A process of its own, because the run registers its own Redis service with the stack.
    with subprocess.Popen([sys.executable, "-m", "tests.chaos", "short", "--seed=1"], cwd=ROOT) as run:
        try:
            assert run.wait() == 0
        finally:
            run.terminate()  # Not a kill, after which its servers would stay.


@pytest.mark.quick
def test_the_long_run_has_the_size_that_the_manual_claims():
    for plan, relays in (LONG, {"builtin", "wal", "debezium"}), (WAL, {"wal"}):
        assert sum(phase.events for phase in plan.phases) >= 1_000_000
        assert sum(len(track) for phase in plan.phases for track in phase.tracks) >= 200
        assert {phase.relay for phase in plan.phases} == relays
    assert EFFECTS.least_contacts >= 10_000
    assert sum(fault.startswith("kill") for track in EFFECTS.phases[0].tracks for fault in track) >= 50
