from contextlib import contextmanager

import redis

from laneway.schemas.events.event import exact_json
from laneway.sinks.redis.sink import RedisSink
from laneway.testing.contract import WRONG_PASSWORD, Backend
from tests.support.proxy import Proxy


class RedisBackend(Backend):
    sink = RedisSink

    def __init__(self, stack, client, proxy, service):
        self.stack, self.client, self.proxy, self.service = stack, client, proxy, service

    def create(self, key, per_tenant):
        return {"url": self.proxy.url, "key": self.template(key, per_tenant)}

    def template(self, key, per_tenant):
        return "data:" + ":".join(f"{{{field}}}" for field in (["tenant", *key] if per_tenant else key))

    def command(self, *command):
        return self.client.execute_command(*command)

    def records(self):
        keys = self.client.keys("data:*")
        return [exact_json.decode(value) for value in self.client.mget(keys) if value]

    def lose(self, kind):
        self.client.delete(*self.client.keys("data:*" if kind == "emptied" else "*"))

    def restart(self):
        self.stack.stop(self.service, kill=True)
        self.stack.start(self.service)

    def spoil(self, id):
        self.command("DEL", f"data:{id}")
        self.command("HSET", f"data:{id}", "field", "value")
        return {}

    def add_foreign(self):
        for key in ("session:1", "data", b"data:\xff"):
            self.command("SET", key, "{}")
        self.spoil("hash")

    @contextmanager
    def outage(self, kind):
        if kind == "password":
            yield {"url": self.proxy.url.replace("//", f"//nobody:{WRONG_PASSWORD}@")}
        elif kind in ("down", "frozen"):
            with self.proxy.outage(kind):
                yield None
        else:
            cause, repair = {
                "full": ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
                "read_only": (f"REPLICAOF 127.0.0.1 {self.proxy.port}", "REPLICAOF NO ONE"),
                "no_replicas": ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0"),
                "denied": ("ACL SETUSER default -mset", "ACL SETUSER default +mset"),
            }[kind]
            self.client.execute_command(*cause.split())
            try:
                yield None
            finally:
                self.client.execute_command(*repair.split())


@contextmanager
def redis_backend(stack, service="redis"):
    """An empty Redis or Valkey, on a stack where no other test uses it meanwhile."""
    stack.up([service])
    url = stack.env()[f"{service.upper()}_URL"]
    with redis.from_url(url) as client, Proxy(url) as proxy:
        client.flushall()
        yield RedisBackend(stack, client, proxy, service)
