"""The real `laneway run`, with every setting at its default."""

import sys
from importlib.metadata import version
from pkgutil import iter_modules

import tomli_w

from benchmarks import paths
from benchmarks.worker import Job

PATHS = tuple(module.name for module in iter_modules(paths.__path__))


def install() -> str:
    return version("laneway")


def command(job: Job) -> list[str]:
    path = job.site.directory / "laneway.toml"
    path.write_text(tomli_w.dumps(job.document))
    return [sys.executable, "-P", "-m", "laneway.ops", "run", "--role", job.role, "--config", str(path)]
