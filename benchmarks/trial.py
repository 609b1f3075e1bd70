"""What one trial is given, and what it gives back."""

import secrets
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

BUILD = Path(__file__).parent.parent / "build" / "bench"
PROGRAMS = Path(__file__).parent / "programs"


@dataclass(frozen=True)
class Site:
    name: str
    """No other trial has it. It prefixes topics, groups and keys."""
    env: Mapping[str, str]
    database: str
    directory: Path
    wrap: Sequence[str]
    """Goes before the worker's command."""


@dataclass(frozen=True)
class Result:
    events: int
    seconds: float
    cpu_seconds: float
    peak_bytes: int


@contextmanager
def fresh_site(env: Mapping[str, str], wrap: Sequence[str] = ()) -> Iterator[Site]:
    name = f"bench{secrets.token_hex(4)}"
    database = urlsplit(env["DATABASE_URL"])._replace(path=f"/{name}").geturl()
    with psycopg.connect(env["DATABASE_URL"], autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    try:
        with tempfile.TemporaryDirectory(prefix="laneway-bench-") as directory:
            yield Site(name, env, database, Path(directory), wrap)
    finally:
        with psycopg.connect(env["DATABASE_URL"], autocommit=True) as admin:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
