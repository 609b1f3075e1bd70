"""A copy of the product for workers to run, so that a patch or an edit during a run reaches no other."""

import os
import shutil
import subprocess

from tests.support.paths import ROOT

FOLDERS = ("runtime", "schemas", "outbox", "sinks", "streams", "ops")


def take_snapshot(directory, patch=None):
    """Returns what to put first on PYTHONPATH. As a regular package it shadows the installed one."""
    package = directory / "laneway"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, package / folder)
    (package / "__init__.py").touch()
    if patch:
        # Inside some repository, git would read the paths from its root and skip them in silence.
        outside = {**os.environ, "GIT_CEILING_DIRECTORIES": str(directory)}
        done = subprocess.run(
            ["git", "apply", patch], cwd=package, env=outside, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{patch.name} no longer applies:\n{done.stderr}"
    return directory
