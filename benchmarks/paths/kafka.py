"""Kafka to Kafka: every event, to another topic of the same broker."""

from types import ModuleType

from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.drain import drain
from benchmarks.topic import records
from benchmarks.trial import Result, Site
from benchmarks.workload import PARTITIONS, Workload, require_equal
from laneway.runtime.errors import LanewayError

SERVICES = ("postgres", "kafka")


def measure(site: Site, contender: ModuleType, workload: Workload) -> Result:
    client, topic = {"bootstrap.servers": site.env["KAFKA_BOOTSTRAP_SERVERS"]}, f"{site.name}.out"
    admin = AdminClient(client)
    admin.create_topics([NewTopic(topic, PARTITIONS, 1)])[topic].result()
    try:
        result = drain(site, contender, workload, {"sink": "kafka", "topic": topic})
        sent = [(id, message.value()) for id, message in records(site, topic)]
        require_equal(workload.final, dict(sent))
        if len(sent) != (count := workload.warm_up + workload.events):
            raise LanewayError(f"{topic} has {len(sent)} events instead of {count}")
        return result
    finally:
        admin.delete_topics([topic])[topic].exception()
