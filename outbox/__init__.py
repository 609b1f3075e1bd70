"""The write side. An application needs only what is exported here, which loads no Kafka client."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from .publishing.api import apublish, publish
from .publishing.errors import (
    IdempotencyConflict,
    InvalidEvent,
    NoTransaction,
    PublishError,
    SpoolBusy,
    SpoolDamaged,
    SpoolError,
    SpoolFull,
)

if TYPE_CHECKING:
    from .spool.api import Spool
else:

    def __getattr__(name):
        """Only an application that has a spool pays for loading SQLite and the configuration's models."""
        if name != "Spool":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if not find_spec("laneway.ops"):
            raise ImportError(
                "a Spool needs the package `laneway`; `laneway-publish` only writes to Postgres"
            )
        from .spool.api import Spool

        return Spool


__all__ = [
    "IdempotencyConflict",
    "InvalidEvent",
    "NoTransaction",
    "PublishError",
    "Spool",
    "SpoolBusy",
    "SpoolDamaged",
    "SpoolError",
    "SpoolFull",
    "apublish",
    "publish",
]
