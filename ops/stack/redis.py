"""Redis, set up to keep its fences: an append-only file and no eviction."""

from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from . import cache
from .process import Command
from .service import HOST, Service, Site


class Redis(Service):
    def __init__(self, brand: str = "redis", version: str = "8.8.0") -> None:
        """Valkey takes the same configuration."""
        self._brand, self._version = brand, version

    def install(self) -> Path:
        program = f"{self._brand}-server"
        return cache.conda(self._brand, f"{program}={self._version}") / "bin" / program

    def prepare(self, site: Site) -> Command:
        return Command([self.install(), site.render("redis.conf").name], site.directory)

    def ready(self, site: Site) -> bool:
        try:
            with redis.Redis(HOST, site.ports["client"], socket_timeout=2, retry=Retry(NoBackoff(), 0)) as db:
                return bool(db.ping())  # an error while the append-only file loads
        except redis.RedisError:
            return False

    def env(self, site: Site) -> dict[str, str]:
        return {f"{self._brand.upper()}_URL": f"redis://{site.address}/0"}
