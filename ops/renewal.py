"""Tables join and leave `[capture]` with no change to the file, so nobody would think of a restart."""

import os
import sys
import threading
from contextlib import suppress
from typing import NoReturn

import psycopg

from ..outbox.capture import install as outbox
from ..runtime import sharing
from ..runtime.errors import LanewayError
from ..schemas.config import Config, load_config
from ..sinks.registry import Keys

LOOK_SECONDS = 2.0


def await_other_tables(config: Config, keys: Keys, stop: threading.Event) -> bool:
    """True once a `laneway init` has changed them or their keys and ended, and a new process could start."""
    while not stop.wait(LOOK_SECONDS):
        with suppress(LanewayError, psycopg.Error):  # Other parts report an outage.
            if config.installed_tables() != config.tables or outbox.type_keys(config) != keys:
                with sharing.connect(config.source_dsn, "outbox") as source:
                    query = "SELECT pg_try_advisory_xact_lock_shared(%s)"
                    [(ended,)] = source.execute(query, [outbox.INSTALL_LOCK])
                if ended:
                    outbox.verify(load_config(config.source))
                    return True
    return False


def follow_tables(config: Config) -> None:
    """For a process that only reports, and so keeps nothing by type."""

    def follow() -> None:
        while not threading.Event().wait(LOOK_SECONDS):
            with suppress(LanewayError, psycopg.Error):
                config.use_tables(config.installed_tables())

    if config.capture:
        threading.Thread(target=follow, name="tables", daemon=True).start()


def start_again() -> NoReturn:
    """With the same command line, and the same process id."""
    os.execv(sys.executable, [sys.executable, "-P", "-m", __package__, *sys.argv[1:]])
