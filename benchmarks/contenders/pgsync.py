"""PGSync: programs/pgsync.py, in a venv of its own. Only the case `documents` runs it."""

import json
from pathlib import Path

from benchmarks import venvs
from benchmarks.trial import PROGRAMS
from benchmarks.worker import Job

PATHS = ()
REQUIREMENTS = Path(__file__).with_suffix(".txt")


def install() -> str:
    return venvs.install(REQUIREMENTS, "PGSync")


def command(job: Job) -> list[str]:
    site = job.site
    settings = {"dsn": site.database, "redis": site.env["REDIS_URL"], "state": str(site.directory)}
    program = str(PROGRAMS / "pgsync.py")
    return [venvs.python(REQUIREMENTS), "-P", program, json.dumps(job.settings | settings)]
