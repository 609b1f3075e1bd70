"""A configuration for work on somebody else's connection: a migration's, or a test's."""

import os
from typing import Any

from . import Config, load_config

Source = str | os.PathLike[str] | Config | None
#: No socket can be there, so whatever still tries to connect fails at once.
NOWHERE = "host=/dev/null dbname=detached"


def detached(source: Source, **sections: Any) -> Config:
    """With no way to the servers that the file names, and no need of their variables.

    Its relay is the built-in one, and `[capture]` has no tables yet. `sections` replace the file's.
    """
    config = source if isinstance(source, Config) else load_config(source)
    postgres = {key: it for key, it in config._table("postgres").items() if key != "direct_dsn"}
    apart = {"postgres": postgres | {"dsn": NOWHERE}, "relay": {"kind": "builtin"}}
    apart |= {"kafka": {"bootstrap.servers": "detached.invalid"}, "ledger": {}}
    found = with_sections(config, **apart | sections)
    found.use_tables({})
    return found


def with_sections(config: Config, **sections: Any) -> Config:
    """The same file, but for those sections."""
    return Config({**config._document, **sections}, config.source)
