"""A topic of the test's own, and a reader that does what docs/sinks/kafka.md asks of readers."""

import base64
import json
import secrets
from contextlib import closing, contextmanager
from random import Random

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from laneway.schemas.events.event import exact_json
from laneway.sinks.kafka.sink import KafkaSink
from laneway.testing.contract import Backend
from tests.support.proxy import Proxy
from tests.support.waiting import until

PARTITIONS = 3
MAX_BYTES = 200_000


def noise(size):
    """Text that does not compress."""
    return base64.b85encode(Random(size).randbytes(size)).decode()[:size]


class KafkaBackend(Backend):
    sink = KafkaSink

    def __init__(self, servers, mode):
        self.servers, self.mode, self.destination = servers, mode, f"out-{secrets.token_hex(4)}"
        self.client = {"bootstrap.servers": servers, "log_level": 0}
        self.admin = AdminClient(self.client)

    def create(self, key=("id",), per_tenant=False, policy=None):
        policy = policy or ("compact" if self.mode == "states" else "delete")
        settings = {"cleanup.policy": policy, "max.message.bytes": str(MAX_BYTES)}
        topic = NewTopic(self.destination, PARTITIONS, 1, config=settings)
        self.admin.create_topics([topic])[self.destination].result()
        until(lambda: not self.admin.list_topics(self.destination, 30).topics[self.destination].error)
        return {"topic": self.destination, "mode": self.mode, "kafka": {"bootstrap.servers": self.servers}}

    def messages(self):
        """All that the topic holds now, each partition in its order."""
        settings = {"group.id": self.destination, "enable.auto.commit": False, "enable.partition.eof": True}
        found, ended = [], set()
        with closing(Consumer(self.client | settings | {"fetch.wait.max.ms": 10})) as consumer:
            consumer.assign(
                [TopicPartition(self.destination, n, OFFSET_BEGINNING) for n in range(PARTITIONS)]
            )

            def at_end():
                for message in consumer.consume(100_000, 0.02):
                    if not message.error():
                        found.append(message)
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        ended.add(message.partition())
                return len(ended) == PARTITIONS

            until(at_end)
        return found

    def records(self):
        latest = {}
        for message in self.messages():
            headers = dict(message.headers())
            subject = json.dumps(json.loads(headers["ce_subject"]), sort_keys=True)
            record, version = (
                (headers["ce_type"], headers.get("ce_tenant"), subject),
                int(headers["ce_sequence"]),
            )
            if version > latest.get(record, (0,))[0]:
                latest[record] = version, headers["ce_operation"] == b"upsert" and message.value()
        return [exact_json.decode(value) for _, value in latest.values() if value]

    def restart(self):
        raise NotImplementedError("other tests share this broker")

    def spoil(self, id):
        return {"text": noise(2 * MAX_BYTES)}

    @contextmanager
    def outage(self, kind):
        if kind == "missing":
            yield {"topic": f"{self.destination}-absent"}
        else:
            with Proxy(self.servers) as proxy:
                proxy.hang()
                yield {"kafka": {"bootstrap.servers": proxy.url}}


@contextmanager
def kafka_backend(servers, mode="states"):
    backend = KafkaBackend(servers, mode)
    try:
        yield backend
    finally:
        backend.admin.delete_topics([backend.destination])[backend.destination].exception()
