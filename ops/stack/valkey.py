"""Valkey, which takes the configuration of Redis."""

from pathlib import Path

from . import cache
from .redis import Redis


class Valkey(Redis):
    variable = "VALKEY_URL"

    def install(self) -> Path:
        return cache.conda("valkey", "valkey-server=9.1.0") / "bin" / "valkey-server"
