"""The deployment under test: its tables, its targets, and a proxy before every backend of the workers."""

import os
import secrets
import subprocess
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from enum import IntEnum
from pathlib import Path
from unittest.mock import patch

import psycopg
import redis
import tomli_w

from laneway.ops.stack import Stack
from laneway.ops.stack.redis import Redis
from laneway.ops.stack.registry import SERVICES
from tests.chaos.ambush import AmbushProxy
from tests.chaos.api import REFUSED, Api
from tests.chaos.checker.evidence import Target
from tests.chaos.workers import Workers
from tests.support.deployment import query
from tests.support.launcher import LANEWAY
from tests.support.servers import Servers

PARTITIONS = 6
MAX_EVENT_BYTES = 2000
SESSION_SECONDS = TIMEOUT_SECONDS = 3
#: Records whose Redis keys hold a list until the operator removes it.
BLOCKED_IDS = range(3_000_000, 3_005_000)


class Poison(IntEnum):
    REJECTED = REFUSED
    RETRIED = 2
    FLAKY = 3
    OVERSIZE = 4
    BLOCKED = 5


_IN_POSTGRES = {Poison.REJECTED, Poison.RETRIED, Poison.FLAKY, Poison.OVERSIZE}
CACHE = Target("cache", True, ("order", "item", "note"), {Poison.OVERSIZE, Poison.BLOCKED})
TABLES = [
    Target("reporting", True, ("order", "item", "note"), _IN_POSTGRES),
    Target("strict", False, ("order", "note"), _IN_POSTGRES),
]
CRM = Target("crm", False, ("contact",), {Poison.REJECTED, Poison.OVERSIZE})
TARGETS = [CACHE, *TABLES, CRM]


class _RecordingRedis(Redis):
    """Its append-only file is never compacted, and has each write before the reply: a complete history."""

    def prepare(self, site):
        command = super().prepare(site)
        options = ["--appendfsync", "always", "--auto-aof-rewrite-percentage", "0"]
        return replace(command, argv=[*command.argv, *options])


@contextmanager
def private_stack(*more):
    with patch.dict(SERVICES, redis=_RecordingRedis()), Stack.temporary() as stack:
        stack.up(["postgres", "redis", "kafka", *more])
        yield stack


def _sql(name):
    return (Path(__file__).parent / "sql" / f"{name}.sql").read_text()


class Shop:
    """The attributes that name servers are their true addresses. Only workers and writers use `proxies`."""

    def __init__(self, stack, snapshot, directory):
        self.stack, self.directory, self.name = stack, directory, f"chaos{secrets.token_hex(3)}"
        self.relay = None
        self.down = set()
        """The servers that a fault has stopped."""
        self._environment = {**os.environ, "PYTHONPATH": str(snapshot), "LANEWAY_CONFIG": "laneway.toml"}
        servers = Servers(stack)
        self.kafka = servers.kafka
        [self.redis_file] = (stack.directory / "redis" / "appendonlydir").glob("*.incr.aof")
        with ExitStack() as cleanup:
            self.source, self.reporting = (cleanup.enter_context(self._database(servers)) for _ in range(2))
            self.redis = cleanup.enter_context(redis.Redis.from_url(servers.redis, socket_timeout=10))
            behind = {"redis": servers.redis, "reporting": self.reporting}
            behind |= dict.fromkeys(("source", "ledger", "writers"), self.source)
            self.proxies = {name: cleanup.enter_context(AmbushProxy(url)) for name, url in behind.items()}
            self.api = cleanup.enter_context(Api())
            self.workers = cleanup.enter_context(closing(Workers(directory, self._environment)))
            self.close = cleanup.pop_all().close

    def install(self, relay):
        query(self.source, _sql("source"))
        for target in TABLES:
            query(self.reporting, _sql("target").format(schema=target.name))
        with self.redis.pipeline(transaction=False) as pipeline:
            for id in BLOCKED_IDS:
                pipeline.rpush(self.key(id), "in the way")
            pipeline.execute()
        self.init(relay)
        query(self.source, _sql("ledger"))

    def init(self, relay):
        if relay == "debezium":
            self.stack.up("connect")
        (self.directory / "draft.toml").write_text(tomli_w.dumps(self._document(relay)))
        (self.directory / "draft.toml").replace(self.directory / "laneway.toml")
        done = subprocess.run(
            [*LANEWAY, "init"], cwd=self.directory, env=self._environment, capture_output=True, text=True
        )
        assert done.returncode == 0, f"laneway init failed:\n{done.stdout}{done.stderr}"
        self.relay = relay

    def key(self, id):
        return f"{self.name}:{id}"

    def url(self, role):
        """By which workers and writers reach a database."""
        return self.proxies[role].url

    def _database(self, servers):
        return servers.database()

    def _document(self, relay):
        def dsn(role):
            url = self.url(role)
            return url + "?&"["?" in url] + "application_name=${CHAOS_WORKER:-init}"

        sinks = {CACHE.name: {"sink": "redis", "url": self.proxies["redis"].url, "key": self.key("{id}")}}
        sinks[CRM.name] = self.api.target()
        for target in TABLES:
            sinks[target.name] = {"sink": "postgres", "dsn": dsn("reporting"), "table": f"{target.name}.copy"}
        common = {
            "timeout": f"{TIMEOUT_SECONDS}s",
            "batch_size": 500,
            "retry": {"attempts": 3, "first_delay": "100ms"},
        }
        debezium = {
            "connect_url": self.stack.env().get("CONNECT_URL"),
            # Past the proxy, which is too slow for a stream of small messages.
            "connector": {"database.port": psycopg.conninfo.conninfo_to_dict(self.source)["port"]},
        }
        return {
            "name": self.name,
            "partitions": PARTITIONS,
            "max_event_bytes": MAX_EVENT_BYTES,
            "postgres": {"dsn": dsn("source")},
            "ledger": {"dsn": dsn("ledger")},
            "kafka": {"bootstrap.servers": self.kafka, "session.timeout.ms": SESSION_SECONDS * 1000},
            "relay": {"kind": relay, **(debezium if relay == "debezium" else {})},
            "types": {
                "order": {
                    "table": "public.orders",
                    "columns": ["*", "token"],
                    "link_key": "customer:{customer}",
                },
                "item": {"table": "public.items", "columns": ["*", "token"]},
                "contact": {
                    "table": "public.contacts",
                    "columns": ["*", "token"],
                    "link_key": "customer:{customer}",
                },
                "note": {"key": ["id"], "link_key": "customer:{customer}"},
            },
            "targets": {
                target.name: {**sinks[target.name], **common, "heal": target.heal, "types": target.types}
                for target in TARGETS
            },
        }
