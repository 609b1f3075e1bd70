"""The ceiling: programs/bare.py."""

import json
import sys
from importlib.metadata import version

from ..drain import Job
from ..trial import PROGRAMS

PATHS = ("redis", "postgres")


def install() -> str:
    return f"confluent-kafka {version('confluent-kafka')}"


def command(job: Job) -> list[str]:
    return [sys.executable, "-P", str(PROGRAMS / "bare.py"), json.dumps(job.settings)]
