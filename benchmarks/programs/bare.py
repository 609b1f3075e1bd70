"""Fenced writes and nothing else: no checks, no lanes, no deletes and no care for failure.

It keeps the last event of each key in a batch, and reads the next batch while one is being written.
"""

import gc
import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer, TopicPartition

BATCH = 2000
SCRIPT = """
local n = #KEYS / 2
local stored, writes, count = redis.call('MGET', unpack(KEYS, n + 1)), {}, 0
for i = 1, n do
  if not stored[i] or tonumber(stored[i]) < tonumber(ARGV[n + i]) then
    writes[count + 1], writes[count + 2] = KEYS[i], ARGV[i]
    writes[count + 3], writes[count + 4] = KEYS[n + i], ARGV[n + i]
    count = count + 4
  end
  if count >= 1000 or (i == n and count > 0) then
    redis.call('MSET', unpack(writes, 1, count))
    count = 0
  end
end
"""
FENCE = """
    WITH won AS (
        INSERT INTO fences SELECT * FROM unnest(%s::bigint[], %s::bigint[]) ORDER BY 1
        ON CONFLICT (id) DO UPDATE SET version = excluded.version WHERE fences.version < excluded.version
        RETURNING id)
    SELECT coalesce(array_agg(id), '{}') FROM won
"""
UPSERT = """
    INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, %s::json)
    ON CONFLICT (id) DO UPDATE SET {columns}
"""


def to_redis(job):
    import redis

    client, prefix = redis.Redis.from_url(job["url"]), job["key"].removesuffix("order:{id}").encode()

    def write(latest):
        keys = [prefix + key for key in latest]
        versions, payloads = zip(*latest.values(), strict=True)
        client.eval(
            SCRIPT, 2 * len(keys), *keys, *[b"_fence:{%b}" % key for key in keys], *payloads, *versions
        )

    return write


def to_postgres(job):
    import psycopg

    connection = psycopg.connect(job["dsn"], autocommit=True)
    connection.execute("CREATE TABLE fences (id bigint PRIMARY KEY, version bigint) WITH (fillfactor = 85)")
    names = [column.name for column in connection.execute(f"TABLE {job['table']}").description[1:]]
    upsert = UPSERT.format(table=job["table"], columns=", ".join(f"{n} = excluded.{n}" for n in names))

    def write(latest):
        ids = b",".join(latest).replace(b"order:", b"").decode()
        versions = b",".join([version for version, _ in latest.values()]).decode()
        with connection.transaction():
            [won] = connection.execute(FENCE, [f"{{{ids}}}", f"{{{versions}}}"], binary=True).fetchone()
            rows = b",".join([latest[b"order:%d" % id][1] for id in won]).decode()
            connection.execute(upsert, [f"[{rows}]"])

    return write


def main(job):
    write = {"redis": to_redis, "postgres": to_postgres}[job["sink"]](job)
    consumer = Consumer(
        {
            "bootstrap.servers": job["brokers"],
            "group.id": job["group"],
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "fetch.queue.backoff.ms": 10,
        }
    )
    consumer.subscribe([job["topic"]])
    writer, writing, written = ThreadPoolExecutor(1), None, []
    while True:
        latest, last = {}, {}
        for message in consumer.consume(BATCH, 0.02):
            latest[message.key()] = dict(message.headers())["ce_sequence"], message.value()
            last[message.partition()] = message
        if writing:
            writing.result()
            consumer.commit(offsets=written, asynchronous=True)
        writing = writer.submit(write, latest) if latest else None
        written = [TopicPartition(job["topic"], n, message.offset() + 1) for n, message in last.items()]


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.disable()
    main(json.loads(sys.argv[1]))
