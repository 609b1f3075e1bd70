"""python -m tests.matrix [--only NAME]... [pytest's arguments]"""

import argparse
import hashlib
import os
import subprocess
import sys
import time

from laneway.ops.stack import cache
from tests.matrix.cells import CELLS
from tests.test_imports import MAY_IMPORT, ROOT

#: What the marked tests import, beside Laneway's own dependencies.
TOOLS = ("hypothesis", "pytest", "pytest-timeout", "tomli-w")
EDGES = "edges"


def interpreter(version):
    """A virtual environment of that Python, with this checkout installed in it."""
    recipe = [(ROOT / file).read_text() for file in ("pyproject.toml", "constraints.txt")]
    digest = hashlib.sha256(repr([recipe, TOOLS]).encode()).hexdigest()
    folder = ROOT / "build" / "matrix" / version
    python, stamp = folder / "bin" / "python", folder / "installed"
    if not stamp.exists() or stamp.read_text() != digest:
        base = cache.conda("python", f"python={version}", "pip")
        subprocess.run([base / "bin" / "python", "-m", "venv", folder], check=True)
        install = "-m pip install --quiet --disable-pip-version-check -c constraints.txt -e ."
        subprocess.run([python, *install.split(), *TOOLS], cwd=ROOT, check=True)
        stamp.write_text(digest)
    subprocess.run([python, "-m", "compileall", "-q", *MAY_IMPORT], cwd=ROOT, check=True)
    return python


def marked_files():
    """Collecting the others would need every sink's library in every Python."""
    return [file for file in sorted(ROOT.glob("tests/**/test_*.py")) if "mark.matrix" in file.read_text()]


def run(name, arguments):
    """Each run of pytest starts a stack of its own, and erases it."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("LANEWAY_TEST_")}
    environment |= {"LANEWAY_TEST_SERVERS": "local"}
    if name == EDGES:
        python, selection = sys.executable, ["tests/matrix/edges.py"]
    else:
        python, selection = interpreter(CELLS[name].python), ["-m", "matrix", *marked_files()]
        environment |= CELLS[name].environment
    print(f"\n{name}: {CELLS.get(name, 'the oldest servers, and a promoted standby')}", flush=True)
    began = time.monotonic()
    done = subprocess.run([python, "-m", "pytest", "-q", *selection, *arguments], cwd=ROOT, env=environment)
    return done.returncode == 0, time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("--only", action="append", choices=[*CELLS, EDGES], help="a cell, by its Python")
    options, arguments = parser.parse_known_args()
    results = {name: run(name, arguments) for name in options.only or [*CELLS, EDGES]}
    for name, (passed, seconds) in results.items():
        print(f"{name:<6}{'passed' if passed else 'FAILED'} in {seconds:4.0f} s  {CELLS.get(name, '')}")
    return 0 if all(passed for passed, _ in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
