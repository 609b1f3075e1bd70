import subprocess
import sys

import pytest

from tests.chaos.snapshot import ROOT, take_snapshot
from tests.sabotage.cases import CASES, PATCHES


def test_every_patch_has_a_case():
    assert sorted(PATCHES.iterdir()) == sorted(case.patch for case in CASES)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_patch_still_applies_and_changes_only_the_copy(case, tmp_path):
    [path] = [line[6:] for line in case.patch.read_text().splitlines() if line.startswith("+++ b/")]
    original = (ROOT / path).read_text()
    patched = (take_snapshot(tmp_path, case.patch) / "laneway" / path).read_text()
    assert patched != original == (ROOT / path).read_text()
    if path.endswith(".py"):
        compile(patched, path, "exec")


def test_workers_run_the_copy(tmp_path):
    script = "import laneway.streams as package; print(package.__file__)"
    environment = {"PYTHONPATH": str(take_snapshot(tmp_path))}
    found = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert found.startswith(str(tmp_path))
