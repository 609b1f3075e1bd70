"""Records what a release stores: `python -m tests.upgrade.record NAME PYTHON`, with that release's Python.

The shop then has ten orders and two notes in both targets, order 11 as a dead letter, order 12 in the topic,
order 13 in the outbox, and a backfill and a verification that have each taken some steps.
"""

import base64
import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import closing, nullcontext
from pathlib import Path

from confluent_kafka import TopicPartition

from laneway.ops.stack import Stack
from laneway.ops.stack.postgres import Postgres
from laneway.runtime import kafka
from tests.support import deployment
from tests.support.launcher import LANEWAY
from tests.support.servers import Servers
from tests.support.waiting import until

NAME = "released"
STEPS = """
from laneway.schemas.config import load_config
from laneway.streams.jobs import Jobs

with Jobs(load_config()) as jobs:
    jobs.start("fill", {"kind": "backfill", "target": "cache", "type": "order"})
    jobs.start("compare", {"kind": "verify", "target": "cache"})
    for id in ("fill", "compare"):
        jobs.advance(id, 0, "first", limit=4)
"""


def text(raw):
    return None if raw is None else base64.b64encode(raw).decode()


def dump(dsn):
    options = ["--no-owner", "--no-privileges", "--no-comments", "--inserts", dsn]
    whole = subprocess.check_output([Postgres().install() / "bin" / "pg_dump", *options], text=True)
    return re.sub(
        r"^(\\(un)?restrict .*|SET transaction_timeout.*|--( (Name|Data|Dumped|Postgre).*)?)\n+",
        "",
        whole,
        flags=re.M,
    )


def live(shop, python):
    shop.sql("INSERT INTO orders VALUES (1, 1, 'before', 1)")
    shop.cli("init")
    worker = shop.start("relay", "lanes")
    shop.sql("INSERT INTO orders SELECT n, n, 'new', n FROM generate_series(2, 10) n")
    shop.sql("SELECT laneway.publish('note', jsonb_build_object('id', n)) FROM generate_series(1, 2) n")
    shop.cli("backfill", "--target=reporting", "--id=first")
    shop.cli("backfill", "--target=cache", "--id=second")
    shop.sql("INSERT INTO orders VALUES (11, 11, 'new', -1)")
    shop.caught_up()
    subprocess.run([python, "-P", "-c", STEPS], env=shop.environment, check=True)
    assert worker.stop() == 0
    worker = shop.start("relay")
    shop.sql("INSERT INTO orders VALUES (12, 12, 'new', 12)")
    until(lambda: shop.sql("TABLE laneway.outbox") == [])
    assert worker.stop() == 0
    shop.sql("INSERT INTO orders VALUES (13, 13, 'new', 13)")


def in_kafka(shop):
    config, topic = shop.config, shop.config.events_topic
    records = [
        [
            each.partition(),
            each.offset(),
            text(each.key()),
            text(each.value()),
            [[n, text(v)] for n, v in each.headers()],
        ]
        for each in shop.read(topic, 13)
    ]
    offsets = {}
    for target in config.target_names:
        with closing(kafka.consumer(config, config.group(target))) as consumer:
            found = consumer.committed([TopicPartition(topic, n) for n in range(config.partitions)], 30)
        offsets[target] = [[each.partition, each.offset, each.metadata] for each in found]
    id = kafka.describe_topic(config, kafka.admin(config), topic).id
    return {"topic": id, "records": sorted(records), "offsets": offsets}


def main(release, python):
    LANEWAY[:1] = [python, "-P"]
    kept = os.environ.get("LANEWAY_TEST_STACK")
    with (
        nullcontext(Stack(kept)) if kept else Stack.temporary() as stack,
        tempfile.TemporaryDirectory() as folder,
    ):
        servers = Servers(stack)
        with servers.database() as source, servers.database() as reporting:
            shop = deployment.Deployment(NAME, Path(folder), source, reporting, servers.kafka, servers.redis)
            with closing(shop):
                live(shop, python)
                keys = {
                    key.decode(): text(shop.redis.dump(key))
                    for key in sorted(shop.redis.scan_iter(f"*{NAME}*"))
                }
                files = {"source.sql": dump(source), "reporting.sql": dump(reporting)}
                files["rest.json"] = json.dumps(in_kafka(shop) | {"redis": keys}) + "\n"
    for name, content in files.items():
        Path(__file__).with_name(f"{release}-{name}").write_text(content)


if __name__ == "__main__":
    main(*sys.argv[1:])
