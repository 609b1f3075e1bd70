"""A Faust agent that takes batches, unfenced. Each setting that is not a default favours it."""

import json
import sys

import aiokafka
import faust
import redis.asyncio


class CommittedOnly(aiokafka.AIOKafkaConsumer):
    """Faust has no setting for this, and would read the backlog before the clock starts."""

    def __init__(self, **settings):
        super().__init__(**settings | {"isolation_level": "read_committed"})


aiokafka.AIOKafkaConsumer = CommittedOnly
job = json.loads(sys.argv[1])
app = faust.App(
    job["group"],
    broker=f"kafka://{job['brokers']}",
    broker_check_crcs=False,
    broker_commit_interval=0.1,
    datadir=job["state"],
    key_serializer="raw",
    value_serializer="raw",
    stream_buffer_maxsize=32_768,
    stream_recovery_delay=0,
    topic_allow_declare=False,
    topic_disable_leader=True,
    web_enabled=False,
)


@app.agent(app.topic(job["topic"]))
async def project(stream):
    client, prefix = redis.asyncio.from_url(job["url"]), job["key"].removesuffix("order:{id}").encode()
    async for events in stream.take_events(2000, within=0.1):
        await client.mset({prefix + event.key: event.value for event in events})


sys.argv[1:] = ["worker", "--without-web"]
app.main()
