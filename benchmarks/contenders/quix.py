"""Quix Streams: programs/quix.py, in a venv of its own."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.trial import BUILD, PROGRAMS
from benchmarks.worker import Job
from laneway.runtime.errors import LanewayError

PATHS = ("redis", "postgres")
REQUIREMENTS = Path(__file__).with_suffix(".txt")
VENV = BUILD / "quix"
PYTHON = str(VENV / "bin" / "python")


def install() -> str:
    wanted, stamp = REQUIREMENTS.read_text(), VENV / "installed.txt"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing Quix Streams in {VENV}", file=sys.stderr)
        for step in (
            [sys.executable, "-m", "venv", "--clear", str(VENV)],
            [
                PYTHON,
                "-m",
                "pip",
                "install",
                "--quiet",
                "--disable-pip-version-check",
                "-r",
                str(REQUIREMENTS),
            ],
        ):
            if subprocess.run(step).returncode:
                raise LanewayError("Could not install Quix Streams. Leave it out with --contender.")
        stamp.write_text(wanted)
    return ", ".join(line for line in wanted.splitlines() if not line.startswith("#"))


def command(job: Job) -> list[str]:
    settings = {**job.settings, "state": str(job.site.directory / "state")}
    return [PYTHON, "-P", str(PROGRAMS / "quix.py"), json.dumps(settings)]
