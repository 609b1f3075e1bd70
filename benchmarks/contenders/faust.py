"""A Faust agent: programs/faust.py."""

import json
import sys
from importlib.metadata import version

from benchmarks.trial import PROGRAMS
from benchmarks.worker import Job

PATHS = ("redis",)


def install() -> str:
    return f"faust-streaming {version('faust-streaming')}"


def command(job: Job) -> list[str]:
    settings = {**job.settings, "state": str(job.site.directory / "state")}
    return [sys.executable, "-P", str(PROGRAMS / "faust.py"), json.dumps(settings)]
