"""The ceiling: programs/bare.py."""

import json
import sys
from importlib.metadata import version
from pkgutil import iter_modules

from benchmarks import loops
from benchmarks.worker import Job

PATHS = tuple(module.name for module in iter_modules(loops.__path__))


def install() -> str:
    return f"confluent-kafka {version('confluent-kafka')}"


def command(job: Job) -> list[str]:
    return [sys.executable, "-m", "benchmarks.programs.bare", json.dumps(job.settings)]
