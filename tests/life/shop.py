"""The deployment under test: its databases, its targets as they are configured now, and its processes."""

import json
import os
import secrets
import shutil
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import redis
import tomli_w
from confluent_kafka import Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient

from tests.life import application, oracle
from tests.life.oracle import Cache, Journal, Table
from tests.life.pins import HIDDEN, Pins, stem
from tests.life.processes import Processes, Violation
from tests.support.deployment import query
from tests.support.servers import drop_database
from tests.support.waiting import until

HERE = Path(__file__).parent
PARTITIONS = 2
#: A move may find the deployment broken by an earlier one, so it waits for no more than this.
FLOW_SECONDS = 1.5


class Shop:
    def __init__(self, stack, relay, snapshot, directory, random):
        self.stack, self.relay, self.directory = stack, relay, directory
        self.name = f"life{secrets.token_hex(3)}"
        #: The slot's name is also the publication's.
        self.topic, self.slot = f"{self.name}.events", f"{self.name}_wal"
        self.kafka = {"bootstrap.servers": stack.env()["KAFKA_BOOTSTRAP_SERVERS"], "log_level": 0}
        self.admin = AdminClient(self.kafka)
        self.figures = Counter()
        self.pins = self.backup = None
        self.types = ["item", "reading", "order", "note", *["extra"] * (relay == "wal")]
        self.source, self.warehouse = self.database(), self.database("WAREHOUSE_URL")
        journal = directory / "journal"
        self.copies = {
            "cache": self.cache(0, self.types),
            "view": self.cache(1, ["item"], where="n >= 300"),
            "items": self.table("items", "item"),
            "readings": self.table("readings", "reading"),
            "notes": self.table("notes", "note"),
            "handler": Journal(["reading"], path=journal),
        }
        #: The others ask before they remove rows that left unseen, or many at once.
        self.removing = {"view", "readings"}
        journal.touch()
        shutil.copy(HERE / "handler.py", directory / "life_handler.py")
        environment = {"PYTHONPATH": str(snapshot), "LANEWAY_CONFIG": "laneway.toml", "LIFE_JOURNAL": journal}
        with ExitStack() as cleanup:
            self.processes = cleanup.enter_context(closing(Processes(directory, os.environ | environment)))
            self.writer = cleanup.enter_context(closing(application.Writer(lambda: self.source, random)))
            self.close = cleanup.pop_all().close

    def install(self, random):
        """The tables have rows from before `init`."""
        query(self.source, (HERE / "source.sql").read_text())
        with self.connect() as source:
            for table in ("items", "readings", "extras", "orders", "customers"):
                application.write(source, table, application.ids_of(source, table), random)
            self.init()
            application.write(source, "app.notes", application.ids_of(source, "app.notes"), random)
        self.processes.supervise()
        self.writer.start()

    def database(self, server="DATABASE_URL"):
        name, url = f"db_{secrets.token_hex(4)}", self.stack.env()[server]
        query(url, f"CREATE DATABASE {name}")
        return urlsplit(url)._replace(path=f"/{name}").geturl()

    def drop_database(self, dsn):
        with psycopg.connect(self.stack.env()["DATABASE_URL"], autocommit=True) as admin:
            until(lambda: drop_database(admin, urlsplit(dsn).path[1:]))

    def connect(self):
        return psycopg.connect(self.source, autocommit=True, prepare_threshold=None)

    def cache(self, number, types, **shaping):
        url = urlsplit(self.stack.env()["REDIS_URL"])._replace(path=f"/{number}").geturl()
        return Cache(types, url=url, prefix=secrets.token_hex(3), **shaping)

    def table(self, name, type):
        query(self.warehouse, f"CREATE TABLE {name} (id int PRIMARY KEY, n numeric, body text)")
        return Table([type], dsn=self.warehouse, name=name)

    def is_installed(self):
        return query(self.source, "SELECT to_regnamespace('laneway') IS NOT NULL")[0][0]

    def targets(self, kind):
        return [name for name, copy in self.copies.items() if isinstance(copy, kind)]

    def save(self, file="laneway.toml", source=None):
        (self.directory / "draft").write_text(tomli_w.dumps(self._document(source or self.source)))
        (self.directory / "draft").replace(self.directory / file)

    def init(self, adopt=False):
        """A deploy: the Postgres copies get the source's columns, and `init` or `adopt` pins them."""
        self.save()
        with self.connect() as source:
            pins = Pins(source)
        self.migrate_copies(pins)
        done = None if adopt else self.processes.run("init")
        if adopt or (done.code and "`laneway adopt" in done.text):
            self.figures["commands: adopt"] += not adopt
            done = self.processes.run("adopt", "--yes")
        if done.code and "laneway.forgotten" in done.text:  # To leave the WAL relay, it relays the rest.
            self.figures["commands: forgotten"] += 1
            self.publish_again(everything=False)
            done = self.processes.run("init")
        if done.code:
            raise Violation("stuck", f"{done} fails:\n{done.text}")
        self.pins = pins

    def publish_again(self, everything):
        """The application's notes: all, or those that the source has forgotten."""
        with self.writer.paused(), self.connect() as source, source.transaction():
            if everything:
                ids = application.ids_of(source, "app.notes")
            else:
                rows = source.execute("DELETE FROM laneway.forgotten WHERE type = 'note' RETURNING subject")
                ids = [json.loads(subject)["id"] for (subject,) in rows]
            for id in ids:
                application.publish(source, id)

    def migrate_copies(self, pins):
        for copy in map(self.copies.get, self.targets(Table)):
            if fields := pins.fields.get(oracle.TABLES[copy.types[0]]):
                self._migrate(copy, fields)

    def let_flow(self, random):
        """Write, and give that a moment to reach the cache."""
        with self.connect() as source:
            for table in ("readings", "orders", "app.notes", "items"):
                with suppress(*application.INTERRUPTIONS):
                    application.write_some(source, table, random)
            id = random.randrange(application.SIZES["items"]) | 1
            application.write(source, "items", [id], random, deletes=0)
            [(body,)] = source.execute("SELECT body FROM items WHERE id = %s", [id])
        cache = self.copies["cache"]
        with redis.Redis.from_url(cache.url) as server:
            return briefly(lambda: body.encode() in (server.get(f"{cache.prefix}:item:{id}") or b""))

    def topic_has(self, text):
        settings = {"group.id": "life", "enable.partition.eof": True, "enable.auto.commit": False}
        with closing(Consumer(self.kafka | settings | {"fetch.wait.max.ms": 10})) as consumer:
            if self.topic not in consumer.list_topics(timeout=30).topics:
                return False
            unread = set(range(PARTITIONS))
            consumer.assign([TopicPartition(self.topic, n, -2) for n in unread])
            while unread:
                message = consumer.poll(30)
                if not message.error():
                    if text.encode() in (message.value() or b""):
                        return True
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard(message.partition())
        return False

    def require_no_leak(self):
        if self.topic_has(str(application.SECRET)):
            raise Violation("leak", f"the topic has a value of items.{HIDDEN}")

    def _migrate(self, copy, fields):
        with psycopg.connect(copy.dsn, autocommit=True) as warehouse:
            has = {stem(column): column for column in application.columns(warehouse, copy.name)}
            changes = [f"DROP {has[it]}" for it in has if it not in fields]
            changes += [f"ADD {fields[it]} numeric" for it in fields if it not in has]
            changes += [f"RENAME {has[it]} TO {new}" for it, new in fields.items() if has.get(it, new) != new]
            for change in changes:
                warehouse.execute(f"ALTER TABLE {copy.name} {change}")

    def _document(self, source):
        types = {type: {"table": f"public.{table}"} for type, table in oracle.TABLES.items()}
        types["item"]["except_columns"] = [HIDDEN]
        types["note"] = {"key": ["id"]}
        types["order"] = {
            "table": "public.orders",
            "refresh_on": ["customers.id = orders.customer"],
            "query": f"{oracle.ORDERS} WHERE o.id IN :keys",
        }
        relay = {"connect_url": self.stack.env()["CONNECT_URL"]} if self.relay == "debezium" else {}
        return {
            "name": self.name,
            "partitions": PARTITIONS,
            "postgres": {"dsn": source},
            "kafka": {"bootstrap.servers": self.kafka["bootstrap.servers"], "session.timeout.ms": 3000},
            "relay": {"kind": self.relay, **relay},
            "types": {type: types[type] for type in self.types},
            "targets": {name: self._target(name, copy) for name, copy in self.copies.items()},
        }

    def _target(self, name, copy):
        match copy:
            case Cache():
                sink = {"sink": "redis", "url": copy.url, "key": copy.prefix + ":{type}:{id}"}
            case Table():
                sink = {"sink": "postgres", "dsn": copy.dsn, "table": copy.name}
            case Journal():
                sink = {"sink": "python", "handler": "life_handler:record"}
        settings = {"types": copy.types, "where": copy.where, "fields": copy.fields}
        settings["on_removal"] = "remove" if name in self.removing else None
        return sink | {key: value for key, value in settings.items() if value}


def briefly(condition, seconds=FLOW_SECONDS):
    """Whether it came to hold."""
    deadline = time.monotonic() + seconds
    while not (held := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return bool(held)
