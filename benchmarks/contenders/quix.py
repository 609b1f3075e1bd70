"""Quix Streams: programs/quix.py, in a venv of its own."""

import json
from pathlib import Path

from benchmarks import venvs
from benchmarks.trial import PROGRAMS
from benchmarks.worker import Job

PATHS = ("redis", "postgres")
REQUIREMENTS = Path(__file__).with_suffix(".txt")


def install() -> str:
    return venvs.install(REQUIREMENTS, "Quix Streams", "Leave it out with --contender.")


def command(job: Job) -> list[str]:
    settings = {**job.settings, "state": str(job.site.directory / "state")}
    return [venvs.python(REQUIREMENTS), "-P", str(PROGRAMS / "quix.py"), json.dumps(settings)]
