"""A source database as an application sees it, and its events topic as a consumer does."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from decimal import Decimal
from typing import NamedTuple

import psycopg
from confluent_kafka import OFFSET_BEGINNING, KafkaException, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from psycopg.rows import namedtuple_row

from laneway.ops.setup import initialise
from laneway.ops.stack.postgres import Postgres
from laneway.ops.topics import plans
from laneway.outbox import publish
from laneway.outbox.capture import catalog
from laneway.outbox.capture.install import install
from laneway.outbox.relays.debezium import setup as debezium
from laneway.outbox.relays.role import run_relay
from laneway.runtime import kafka, postgres
from laneway.schemas.config import Config
from laneway.schemas.events.wire import cause_of
from tests.support.deployment import UNRELAYED
from tests.support.waiting import until

NOTE = {"key": ["id"]}
_RESTORING = "datname = current_database() AND application_name = 'pg_restore'"


def exact(text):
    return json.loads(text, parse_float=Decimal)


class Source:
    def __init__(self, name, dsn):
        self.dsn = dsn
        self.document = {"name": name, "postgres": {"dsn": dsn}, "types": {"note": NOTE}}
        self.cleanup = ExitStack()
        self.pool = self.cleanup.enter_context(ThreadPoolExecutor(8))
        self.db = self.connect(autocommit=True)

    @property
    def config(self):
        return Config(self.document)

    def close(self):
        self.cleanup.close()

    def connect(self, **options):
        return self.cleanup.enter_context(closing(psycopg.connect(self.dsn, **options)))

    def install(self, **types):
        self.document["types"] = {"note": NOTE, **types}
        install(self.config)

    def sql(self, statement, values=None):
        """The first value of the first row, if there is one."""
        cursor = self.db.execute(statement, values)
        row = cursor.fetchone() if cursor.description else None
        return row and row[0]

    def publish(self, payload, type="note", **options):
        with self.db.transaction():
            return publish(self.db, type, payload, **options)

    def take(self):
        """Empty the outbox, and return its rows in version order."""
        query = "WITH gone AS (DELETE FROM laneway.outbox RETURNING *) SELECT * FROM gone ORDER BY version"
        return self.db.cursor(row_factory=namedtuple_row).execute(query).fetchall()

    def changes(self):
        return [(row.operation, row.link_key, exact(row.payload)) for row in self.take()]

    def evidence(self):
        """Each type and cause, with `weak`, `held` or `noted`. Only what is held stays."""
        found = self.db.execute("SELECT type, cause, weak, lasting FROM laneway.evidence").fetchall()
        self.sql("DELETE FROM laneway.evidence WHERE NOT lasting")
        return {
            f"{type} {cause}": "held" if held else "weak" if weak else "noted"
            for type, cause, weak, held in found
        }

    def look(self, mend=True):
        """The evidence after a look at the catalog."""
        with postgres.connect(self.config.source_dsn, "test") as connection:
            catalog.look(connection, self.config, mend)
        return self.evidence()

    def restore(self, *options):
        """Dump the database, and restore it over itself."""
        programs = Postgres().install() / "bin"
        dump = subprocess.check_output([programs / "pg_dump", "--format=custom", *options, self.dsn])
        self.sql("DROP SCHEMA laneway, public CASCADE; CREATE SCHEMA public")
        subprocess.run([programs / "pg_restore", "--dbname", self.dsn], input=dump, check=not options)
        until(lambda: not self.sql(f"SELECT count(*) FROM pg_stat_activity WHERE {_RESTORING}"))

    def waiting(self):
        return self.sql("SELECT count(*) FROM laneway.outbox")

    def blocked(self, connection, action):
        """Start `action`, and return its future once `connection` waits for a lock."""
        pid = connection.info.backend_pid
        future = self.pool.submit(action)
        until(lambda: future.done() or self.sql("SELECT pg_blocking_pids(%s)", [pid]))
        assert not future.done(), f"it did not wait: {future.result()}"
        return future


class Record(NamedTuple):
    key: bytes
    value: bytes
    headers: dict
    partition: int
    offset: int

    @property
    def version(self):
        return int(self.headers["ce_sequence"])

    @property
    def receipt(self):
        """What `publish` returned for it."""
        return cause_of(self.headers["ce_id"].decode()) or self.version


class Relayed(Source):
    def __init__(self, name, dsn, servers, connect_url):
        super().__init__(name, dsn)
        self.document |= {"partitions": 3, "kafka": {"bootstrap.servers": servers}}
        self._connect_url = connect_url
        self._relays = []
        self.admin = kafka.admin(self.config)

    def close(self):
        with closing(self.cleanup):
            for stop, _ in self._relays:
                stop.set()
            for _, future in self._relays:
                future.exception(60)
            topics = [plan.name for plan in plans(self.config)]
            if "connect_url" in self.document["relay"]:
                self.document["relay"]["kind"] = "builtin"
                debezium.take_away(self.config)
            for deleted in self.admin.delete_topics([*{*topics, f"{self.config.name}.heartbeat"}]).values():
                with suppress(KafkaException):
                    deleted.result()

    def switch(self, kind):
        relay = self.document.setdefault("relay", {})
        relay["kind"] = kind
        if kind == "debezium":
            relay["connect_url"] = self._connect_url()
            relay["connector"] = {"heartbeat.interval.ms": 200, "retriable.restart.connector.wait.ms": 300}
        initialise(self.config)

    def start(self, config=None):
        """Run a relay on a thread, and return its future."""
        stop = threading.Event()
        self._relays.append((stop, self.pool.submit(run_relay, config or self.config, stop)))
        return self._relays[-1][1]

    def stop(self):
        while self._relays:
            stop, future = self._relays.pop()
            stop.set()
            future.result(60)

    def connector(self):
        return self.cleanup.enter_context(closing(debezium.connector_of(self.config)))

    def limit_topic(self, size):
        entry = ConfigEntry("max.message.bytes", str(size), incremental_operation=AlterConfigOpType.SET)
        topic = ConfigResource("topic", self.config.events_topic, incremental_configs=[entry])
        self.admin.incremental_alter_configs([topic])[topic].result()
        until(lambda: self.admin.describe_configs([topic])[topic].result()[entry.name].value == entry.value)

    def drained(self):
        """Every record of the topic, once the relay has sent all."""
        self.sql("SELECT laneway.signal()")
        until(lambda: not self.sql(UNRELAYED), message=lambda: f"the relays: {self._relays}")
        return self.records()

    def records(self):
        config, found, ended = self.config, [], set()
        with closing(kafka.consumer(config, "reader", {"enable.partition.eof": True})) as consumer:
            partitions = range(config.partitions)
            consumer.assign([TopicPartition(config.events_topic, n, OFFSET_BEGINNING) for n in partitions])
            while len(ended) < len(partitions):
                message = consumer.poll(30)
                if message.error():
                    ended.add(message.partition())
                else:
                    headers = dict(message.headers() or ())
                    place = message.partition(), message.offset()
                    found.append(Record(message.key(), message.value(), headers, *place))
        return found


def first_copies(records):
    """What `publish` returned for each lane's events, in the order in which they first appear."""
    lanes = {}
    for record in records:
        lanes.setdefault(record.key.decode(), {})[record.version] = record.receipt
    assert all(list(versions) == sorted(versions) for versions in lanes.values()), "a version fell"
    return {lane: list(versions.values()) for lane, versions in lanes.items()}
