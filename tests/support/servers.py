"""The servers that a test run shares. Each starts when a test first asks for it."""

import secrets
from contextlib import contextmanager
from urllib.parse import urlsplit

import psycopg

from tests.support.waiting import until


class Servers:
    def __init__(self, stack, thrifty=False):
        """A `thrifty` Postgres syncs nothing. That takes a crash of the machine to notice, or a benchmark."""
        self._stack, self._thrifty = stack, thrifty
        self._started = set()

    def env(self, *services):
        """The stack's variables, once `services` are up."""
        if not self._started.issuperset(services):
            self._stack.up(services)
            self._started.update(services)
        return self._stack.env()

    @property
    def postgres(self):
        """A superuser's URL. Tables belong in a `database()` of the test's own."""
        url = self.env("postgres")["DATABASE_URL"]
        if self._thrifty:
            self._thrifty = False
            with psycopg.connect(url, autocommit=True) as admin:
                admin.execute("ALTER SYSTEM SET fsync = off")
                admin.execute("SELECT pg_reload_conf()")
        return url

    @property
    def redis(self):
        return self.env("redis")["REDIS_URL"]

    @property
    def kafka(self):
        return self.env("kafka")["KAFKA_BOOTSTRAP_SERVERS"]

    @property
    def connect(self):
        return self.env("connect")["CONNECT_URL"]

    @contextmanager
    def database(self):
        """The URL of an empty database, which is dropped with its replication slots afterwards."""
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.postgres, autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(self.postgres)._replace(path=f"/{name}").geturl()
        finally:
            with psycopg.connect(self.postgres, autocommit=True) as admin:
                until(lambda: drop_database(admin, name), message=f"database {name} is still in use")


def drop_database(admin, name):
    # DROP DATABASE takes idle slots with it, but refuses while one is active, even with FORCE.
    # Closing the door first keeps a relay from reconnecting in between.
    try:
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
    except psycopg.errors.ObjectInUse:
        return False
    except psycopg.errors.InvalidCatalogName:
        pass  # the test dropped it
    return True
