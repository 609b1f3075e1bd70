"""Installs the outbox from an application's own migrations, so that a new database can publish."""

from importlib.util import find_spec

if not (find_spec("pydantic") and find_spec("webencodings")):
    raise ImportError(
        "a migration reads laneway.toml; install `laneway-publish` with its extra [migrations], or `laneway`"
    )
