"""One changing table feeds all nine sinks through a kill, and all end equal to it."""

import threading
from contextlib import ExitStack
from decimal import Decimal
from random import Random

import psycopg
import pytest

from tests.sinks.backends.clickhouse import clickhouse_backend
from tests.sinks.backends.kafka import kafka_backend
from tests.sinks.backends.mongodb import mongodb_backend
from tests.sinks.backends.neo4j import neo4j_backend
from tests.sinks.backends.opensearch import opensearch_backend
from tests.sinks.backends.postgres import postgres_backend
from tests.sinks.backends.qdrant import qdrant_backend
from tests.sinks.backends.redis import redis_backend
from tests.sinks.backends.s3 import ISOLATED, s3_backend
from tests.support.waiting import until

CHANGES = [
    "INSERT INTO things VALUES (%(id)s, %(n)s, 'née ''' || %(n)s, %(n)s + 0.25)"
    " ON CONFLICT (id) DO UPDATE SET n = excluded.n, text = excluded.text, amount = excluded.amount",
    "UPDATE things SET n = n + 1 WHERE id > %(id)s AND n %% 3 = %(n)s %% 3",
    "DELETE FROM things WHERE id = %(id)s",
]


def keep_changing(dsn, done):
    random = Random(0)
    with psycopg.connect(dsn, autocommit=True) as connection:
        while not done.wait(0.05):
            [change] = random.choices(CHANGES, weights=[6, 1, 3])
            connection.execute(change, {"id": f"a/b:{random.randrange(40)}", "n": random.randrange(1000)})


@pytest.mark.timeout(900)
def test_all_nine_sinks_end_equal_to_the_table_through_a_kill(shop, own_stack, kafka, tmp_path):
    stack = own_stack("postgres", "redis", "minio", "opensearch", "neo4j")
    with ExitStack() as cleanup:
        opening = {
            "redis": redis_backend(stack),
            "postgres": postgres_backend(stack),
            "mongodb": mongodb_backend(stack),
            "s3": s3_backend(stack),
            "opensearch": opensearch_backend(stack),
            "clickhouse": clickhouse_backend(tmp_path / "clickhouse"),
            "qdrant": qdrant_backend(tmp_path / "qdrant"),
            "neo4j": neo4j_backend(stack),
            "kafka": kafka_backend(kafka),
        }
        backends = {sink: cleanup.enter_context(backend) for sink, backend in opening.items()}
        shop.environment |= ISOLATED
        shop.sql("CREATE TABLE things (id text PRIMARY KEY, n bigint, text text, amount numeric)")
        shop.document["types"] = {"thing": {"table": "things"}}
        shop.document["targets"] = {
            sink: {"sink": sink} | {k: v for k, v in backend.create(["id"], False).items() if v is not None}
            for sink, backend in backends.items()
        }
        worker = shop.init().start("relay", "lanes")

        done = threading.Event()
        writer = threading.Thread(target=keep_changing, args=(shop.source, done))
        writer.start()
        cleanup.callback(writer.join)
        cleanup.callback(done.set)
        for sink in backends:
            until(lambda sink=sink: sum(shop.committed(sink).values()) > 30, 300, f"{sink} is not moving")
        worker.kill()
        worker = shop.start("relay", "lanes")
        worker.logs("partitions assigned")
        done.set()
        writer.join()
        shop.cli("wait", "--timeout", 110)
        assert worker.stop() == 0  # The embedded engines can be read only once it has let go.

        expected = sorted(shop.sql("TABLE things"))
        assert expected
        found = {
            sink: sorted((r["id"], r["n"], r["text"], Decimal(str(r["amount"]))) for r in backend.records())
            for sink, backend in backends.items()
        }
        assert found == dict.fromkeys(backends, expected)
        assert shop.ledger("TABLE laneway.dead_letters") == []
