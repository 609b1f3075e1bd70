"""Programs are downloaded once, into a cache that all of a user's stacks share."""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import platformdirs
from filelock import FileLock
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from ...runtime.errors import LanewayError
from .process import Command, run, tail
from .service import FILES

#: It is larger than all that Laneway needs to run, so it is no dependency. One build fits every Python.
CONDA_CLIENT = "py-rattler==0.30.0"
console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)


def root() -> Path:
    if chosen := os.environ.get("LANEWAY_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    # Postgres refuses to run as root, and the user it runs as instead cannot enter root's home.
    return Path("/var/cache/laneway") if os.geteuid() == 0 else platformdirs.user_cache_path("laneway")


def fetch(name: str, recipe: str, title: str, command: Callable[[Path], Command]) -> Path:
    """The directory that `command` fills. A changed `recipe` gets a new one."""
    target = root() / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:10]}"
    # Conda packages embed their path, so the directory cannot be built aside and renamed.
    complete = target / ".complete"
    if complete.exists():
        return target
    _create(root())
    with FileLock(f"{target}.lock"):
        if not complete.exists():
            shutil.rmtree(target, ignore_errors=True)
            _download(command(target), Path(f"{target}.log"), title)
            complete.touch()
    return target


def conda(name: str, *specs: str) -> Path:
    """The prefix of a conda-forge environment that holds `specs`."""

    def command(prefix: Path) -> Command:
        # A child process, because the installer's own threads cannot be interrupted.
        client = fetch("rattler", CONDA_CLIENT, f"the conda client {CONDA_CLIENT}", _install_client)
        argv: list[str | Path] = [sys.executable, "-P", FILES / "conda.py", root() / "conda", prefix, *specs]
        return Command(argv, root(), {**os.environ, "PYTHONPATH": str(client)})

    return fetch(name, " ".join(specs), f"{', '.join(specs)} from conda-forge", command)


def _install_client(target: Path) -> Command:
    """By the user's own installer, which knows their mirror. An environment that uv made has no pip."""
    if find_spec("pip"):
        installer = [sys.executable, "-P", "-m", "pip", "install"]
    elif uv := shutil.which("uv"):
        installer = [uv, "pip", "install", "--python", sys.executable]
    else:
        venv = Command([sys.executable, "-P", "-m", "venv", "--clear", f"{target}.pip"], root())
        run(venv, Path(f"{target}.log"), "find pip or uv, or set up a pip")
        installer = [f"{target}.pip/bin/python", "-P", "-m", "pip", "install"]
    return Command([*installer, "--only-binary", ":all:", "--target", target, CONDA_CLIENT], root())


def _create(directory: Path) -> None:
    try:
        for missing in [path for path in (*reversed(directory.parents), directory) if not path.exists()]:
            missing.mkdir(exist_ok=True)
            missing.chmod(0o755)  # whatever the umask: see root()
        if not os.access(directory, os.W_OK) or not directory.is_dir():
            raise PermissionError(0, "Not a writable directory")
    except OSError as error:
        raise LanewayError(
            f"Cannot keep downloads in {directory}: {error.strerror}. Set LANEWAY_CACHE_DIR to another place."
        ) from error


def _download(command: Command, log: Path, title: str) -> None:
    log.write_bytes(b"")
    console.print(f"Downloading {title} into {root()} (first run only)")
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("")

        def show_last_line() -> None:
            progress.update(task, description="".join(tail(log)[-1:]).rpartition("/")[2][:60])

        run(command, log, f"download {title}", show_last_line)
