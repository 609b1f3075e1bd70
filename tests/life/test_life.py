import subprocess
import sys

import pytest

from tests.chaos.snapshot import ROOT

#: The moves before each check: some of every kind.
SHORT = [
    "rename_column,replace_table,attach_partition,flush_redis,run_on_clone",
    "add_column,write_without_triggers,drop_partition,truncate_copy,change_where",
    "retype_column,create_partition,write_as_replica,roll_back_redis,kill_worker",
    "restore_in_place,delete_offsets",
    "delete_unread_records",
]


@pytest.mark.alone
def test_a_short_life_leaves_every_copy_equal():
    # A process of its own, because the run registers its own services with the stack.
    with subprocess.Popen([sys.executable, "-m", "tests.life", *SHORT, "--seed=1"], cwd=ROOT) as run:
        try:
            assert run.wait() == 0
        finally:
            run.terminate()  # Not a kill, after which its servers would stay.
