"""A peer in Python gets a venv of its own, from a file of pinned requirements."""

import subprocess
import sys
from pathlib import Path

from benchmarks.trial import BUILD
from laneway.runtime.errors import LanewayError


def python(requirements: Path) -> str:
    return str(BUILD / requirements.stem / "bin" / "python")


def install(requirements: Path, title: str, advice: str = "") -> str:
    """Gives the pins."""
    venv = BUILD / requirements.stem
    wanted, stamp = requirements.read_text(), venv / "installed.txt"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {title} in {venv}", file=sys.stderr)
        pip = [python(requirements), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        for step in [sys.executable, "-m", "venv", "--clear", str(venv)], [*pip, "-r", str(requirements)]:
            if subprocess.run(step).returncode:
                raise LanewayError(f"Could not install {title}. {advice}".strip())
        stamp.write_text(wanted)
    return ", ".join(line for line in wanted.splitlines() if not line.startswith("#"))
