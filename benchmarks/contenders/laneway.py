"""The real `laneway run`, with every setting at its default."""

import sys
from importlib.metadata import version

import tomli_w

from ..drain import Job

PATHS = ("redis", "postgres")


def install() -> str:
    return version("laneway")


def command(job: Job) -> list[str]:
    path = job.site.directory / "laneway.toml"
    path.write_text(tomli_w.dumps(job.document))
    return [sys.executable, "-P", "-m", "laneway.ops", "run", "--role", "lanes", "--config", str(path)]
