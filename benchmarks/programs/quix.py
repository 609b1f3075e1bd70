"""Quix Streams with its own sinks, which have no fences. Each setting that is not a default favours it."""

import json
import sys
from urllib.parse import urlsplit

from quixstreams import Application
from quixstreams.sinks.community.postgresql import PostgreSQLSink
from quixstreams.sinks.community.redis import RedisSink

job = json.loads(sys.argv[1])
app = Application(
    job["brokers"],
    consumer_group=job["group"],
    auto_offset_reset="earliest",
    # Its sinks write at checkpoints. Large ones save I/O, and counted ones leave no timer to wait for.
    commit_every=job["lump"],
    commit_interval=3600,
    # librdkafka's default sleeps for a second whenever its queue has been full.
    consumer_extra_config={"fetch.queue.backoff.ms": 10},
    auto_create_topics=False,
    state_dir=job["state"],
    loglevel="WARNING",
)
if job["sink"] == "redis":
    url, prefix = urlsplit(job["url"]), job["key"].removesuffix("order:{id}").encode()
    topic = app.topic(job["topic"], value_deserializer="bytes")  # No JSON is parsed or written.
    sink = RedisSink(
        url.hostname,
        url.port,
        int(url.path[1:] or 0),
        value_serializer=bytes,
        key_serializer=lambda key, _: prefix + key,
    )
else:
    url = urlsplit(job["dsn"])
    topic = app.topic(job["topic"], value_deserializer="json")
    sink = PostgreSQLSink(
        *(url.hostname, url.port, url.path[1:], url.username, url.password, job["table"]),
        primary_key_columns="id",
        upsert_on_primary_key=True,
        schema_auto_update=False,
        include_metadata=False,
    )
app.dataframe(topic).sink(sink)
app.run()
