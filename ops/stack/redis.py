"""Redis, set up to keep its fences: an append-only file and no eviction."""

from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from . import cache
from .process import Command
from .service import HOST, Service, Site


class Redis(Service):
    variable = "REDIS_URL"

    def install(self) -> Path:
        return cache.conda("redis", "redis-server=8.8.0") / "bin" / "redis-server"

    def prepare(self, site: Site) -> Command:
        return Command([self.install(), site.render("redis.conf").name], site.directory)

    def ready(self, site: Site) -> bool:
        try:
            with redis.Redis(HOST, site.ports["client"], socket_timeout=2, retry=Retry(NoBackoff(), 0)) as db:
                return bool(db.ping())  # an error while the append-only file loads
        except redis.RedisError:
            return False

    def env(self, site: Site) -> dict[str, str]:
        return {self.variable: f"redis://{HOST}:{site.ports['client']}/0"}
