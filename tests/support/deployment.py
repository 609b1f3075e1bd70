"""A whole deployment for one test, driven through the command line as a user would drive it.

It starts as a shop: `orders` is captured as the type `order`, `note` is published, the target `cache` is
Redis, and the target `reporting` is a table in a second database that refuses negative totals.
"""

import json
import os
import re
import signal
import threading
from contextlib import ExitStack, closing, suppress

import httpx
import psycopg
import redis
import tomli_w
from confluent_kafka import OFFSET_BEGINNING, KafkaException, TopicPartition

from laneway.ops.setup import initialise
from laneway.runtime import kafka
from laneway.schemas.config import Config
from tests.support.launcher import kill, launch, run
from tests.support.waiting import until

ORDERS = "CREATE TABLE orders (id bigint PRIMARY KEY, customer_id bigint, status text, total numeric)"
ORDER_VIEW = """
    CREATE TABLE order_view (
        id bigint PRIMARY KEY, customer_id bigint, status text,
        total numeric CONSTRAINT total_not_negative CHECK (total >= 0));
    -- Every write that the target lets through, in order.
    CREATE TABLE history (n bigserial PRIMARY KEY, op text, id bigint, status text, total numeric);
    CREATE FUNCTION remember() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO history (op, id, status, total)
            VALUES (TG_OP, coalesce(NEW.id, OLD.id), NEW.status, NEW.total);
        RETURN NULL;
    END $$;
    CREATE TRIGGER remember AFTER INSERT OR UPDATE OR DELETE ON order_view
        FOR EACH ROW EXECUTE FUNCTION remember();
"""
UNRELAYED = (
    "SELECT count(*) + (SELECT count(*) FROM laneway.signals WHERE version IS NULL) FROM laneway.outbox"
)


def query(dsn, statement, *arguments):
    with psycopg.connect(dsn, autocommit=True) as connection:
        cursor = connection.execute(statement, arguments or None)
        return cursor.fetchall() if cursor.description else []


class Worker:
    """A `laneway` process that keeps running."""

    def __init__(self, arguments, environment, log_file):
        self._log_file = log_file
        log_file.write_text("")
        self.process = launch(arguments, environment, log_file, log_file)

    @property
    def log(self):
        return self._log_file.read_text()

    def logs(self, text):
        """Wait until it has logged `text`."""
        until(lambda: text in self.log, message=lambda: f"{text!r} is not in the log:\n{self.log}")

    @property
    def url(self):
        """Where it listens, once it does."""
        self.logs("http://")
        return re.search(r"http://[\d.:]+", self.log)[0]

    def send(self, number):
        self.process.send_signal(number)

    def stop(self):
        self.send(signal.SIGTERM)
        return self.process.wait(60)

    def kill(self):
        kill(self.process)


class Deployment:
    """Change `document`, which has the shape of laneway.toml, and then call `init`."""

    def __init__(self, name, directory, source, reporting, bootstrap_servers, redis_url):
        self.name, self.directory, self.source, self.reporting = name, directory, source, reporting
        self.redis = redis.Redis.from_url(redis_url)
        self.environment = {**os.environ, "LANEWAY_CONFIG": str(directory / "laneway.toml")}
        self.workers = []
        self.document = {
            "name": name,
            "partitions": 4,
            "postgres": {"dsn": source},
            "kafka": {"bootstrap.servers": bootstrap_servers, "session.timeout.ms": 6000},
            "relay": {"kind": "builtin"},
            "types": {
                "order": {"table": "public.orders", "link_key": "customer:{customer_id}"},
                "note": {"key": ["id"]},
            },
            "targets": {
                "cache": {"sink": "redis", "url": redis_url, "key": name + ":{type}:{id}"},
                "reporting": {
                    "sink": "postgres",
                    "dsn": reporting,
                    "types": ["order"],
                    "table": "order_view",
                },
            },
        }
        if protocol := os.environ.get("LANEWAY_TEST_GROUP_PROTOCOL"):
            self.document["kafka"]["group.protocol"] = protocol
        query(source, ORDERS)
        query(reporting, ORDER_VIEW)

    @property
    def config(self):
        return Config(self.document)

    @property
    def from_wal(self):
        """Then writers lock no lanes, and a job needs the relay."""
        return self.document["relay"]["kind"] == "wal"

    def save(self):
        draft = self.directory / f"laneway.{threading.get_ident()}"  # A worker may be reading the file.
        draft.write_text(tomli_w.dumps(self.document))
        draft.replace(self.directory / "laneway.toml")

    def init(self):
        initialise(self.config)
        return self

    def hold_repairs(self):
        """For a test that damages a copy by hand, which a worker could notice and mend before it looks."""
        self.sql("""
            CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                NEW.paused := true; RETURN NEW; END $$;
            CREATE TRIGGER hold BEFORE INSERT ON laneway.jobs
                FOR EACH ROW WHEN (starts_with(NEW.id, 'repair:')) EXECUTE FUNCTION hold()
        """)
        return self

    def cli(self, *arguments, expect=0):
        """Run a command, and check its exit code unless `expect` is None."""
        self.save()
        done = run(arguments, self.environment)
        assert expect in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}{done.stderr}"
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").stdout)

    def start(self, *roles, targets=(), options=()):
        """A worker with these roles, or with all."""
        arguments = [f"--role={role}" for role in roles] + [f"--target={target}" for target in targets]
        return self.spawn("run", *arguments, *options)

    def spawn(self, *arguments):
        self.save()
        self.workers.append(Worker(arguments, self.environment, self.directory / f"{len(self.workers)}.log"))
        return self.workers[-1]

    def sql(self, statement, *arguments):
        return query(self.source, statement, *arguments)

    def ledger(self, statement, *arguments):
        return query(self.config.ledger_dsn, statement, *arguments)

    def report(self, statement, *arguments):
        return query(self.reporting, statement, *arguments)

    def cached(self, id, type="order"):
        value = self.redis.get(f"{self.name}:{type}:{id}")
        return None if value is None else json.loads(value)

    def dead(self):
        """The ids of the open dead letters."""
        return [
            id
            for (id,) in self.ledger("SELECT id FROM laneway.dead_letters WHERE status = 'dead' ORDER BY 1")
        ]

    def held(self):
        return self.ledger("SELECT count(*) FROM laneway.held")[0][0]

    def resolve(self, outcome):
        """Make every dead letter 'requeued' or 'discarded', without a control agent."""
        return self.ledger(
            "SELECT laneway.dead_letters_resolve(%s::bigint[], %s, 'test')", self.dead(), outcome
        )

    def reporting_is_equal(self):
        return self.sql("TABLE orders ORDER BY id") == self.report("TABLE order_view ORDER BY id")

    def produce(self, records, topic=None):
        """Send events, or (key, value, headers), straight to Kafka as a foreign producer would."""
        producer, errors = kafka.producer(self.config), []
        topic = topic or self.config.events_topic
        for record in records:
            key, value, headers = (
                record if isinstance(record, tuple) else (record.lane, record.payload, record.headers)
            )
            while len(producer) > 50_000:
                producer.poll(0.05)
            producer.produce(
                topic,
                key=key,
                value=value,
                headers=headers,
                on_delivery=lambda error, _: error and errors.append(error),
            )
        assert producer.flush(120) == 0
        assert not errors

    def read(self, topic, count):
        """Wait until a topic has `count` records, and return them."""
        consumer, records = kafka.consumer(self.config, f"{self.name}-reader"), []
        try:
            partitions = consumer.list_topics(topic, timeout=30).topics[topic].partitions
            consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in partitions])

            def enough():
                records.extend(record for record in consumer.consume(1000, 0.1) if not record.error())
                return len(records) >= count

            until(enough, message=lambda: f"{topic} has {len(records)} of {count} records")
            return records
        finally:
            consumer.close()

    def committed(self, target):
        topic = self.config.admin_topic if target == "_control" else self.config.events_topic
        with closing(kafka.consumer(self.config, self.config.group(target))) as consumer:
            partitions = consumer.list_topics(topic, timeout=30).topics[topic].partitions
            found = consumer.committed([TopicPartition(topic, n) for n in partitions], timeout=30)
        return {each.partition: each.offset for each in found if each.offset >= 0}

    def lag(self, target):
        consumer, committed = kafka.consumer(self.config, f"{self.name}-reader"), self.committed(target)
        try:
            return sum(
                consumer.get_watermark_offsets(TopicPartition(self.config.events_topic, partition), 30)[1]
                - committed.get(partition, 0)
                for partition in range(self.config.partitions)
            )
        finally:
            consumer.close()

    def relayed(self):
        """Wait until everything committed so far is in Kafka."""
        self.sql("SELECT laneway.signal()")
        until(lambda: self.sql(UNRELAYED) == [(0,)], message="the relay has not sent all")

    def caught_up(self, *targets):
        """Wait until everything published so far is in the targets or in the ledger."""
        self.relayed()
        for target in targets or self.document["targets"]:
            until(lambda target=target: self.lag(target) == 0, 120, f"{target} still lags")

    def close(self):
        with ExitStack() as cleanup:
            cleanup.callback(self.redis.close)
            cleanup.enter_context(suppress(KafkaException))
            cleanup.callback(self.delete_topics, self.name)
            for worker in self.workers:
                worker.kill()
                print(f"--- worker {worker.process.pid}\n{worker.log[-6000:]}")
            if url := self.document["relay"].get("connect_url"):
                with suppress(httpx.HTTPError):
                    for connector in httpx.get(f"{url}/connectors").json():
                        if connector.startswith(self.name):
                            httpx.delete(f"{url}/connectors/{connector}", timeout=30)

    def delete_topics(self, prefix):
        admin = kafka.admin(self.config)

        def left():
            return [topic for topic in admin.list_topics(timeout=10).topics if prefix in topic]

        if topics := left():
            for answer in admin.delete_topics(topics).values():
                answer.result()
            until(lambda: not left())
