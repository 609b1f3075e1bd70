"""Three brokers, of which some are away."""

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

from laneway.ops.durability import replicas_of
from laneway.ops.stack.kafka import NODES
from laneway.ops.stack.server import Server
from laneway.ops.topics import create_topics, verify_topics
from laneway.runtime import kafka
from laneway.runtime.errors import LanewayError
from laneway.streams.topics.offsets import Offsets
from tests.support.waiting import until


def test_topics_are_durable_and_clients_follow_the_brokers(own_stack, shop):
    stack = own_stack("kafka2")
    shop.document["kafka"]["bootstrap.servers"] = stack.env()["KAFKA_BOOTSTRAP_SERVERS"]
    config = shop.config
    admin = kafka.admin(config)

    def problems():
        try:
            return " ".join(verify_topics(config))
        except LanewayError as error:
            return f"failed: {error}"

    admin.create_topics([NewTopic(config.results_topic, 1, 1)])[config.results_topic].result()
    stack.stop(NODES[2])
    topic = create_topics(config)
    assert replicas_of(admin, config.events_topic) == (3, 2)
    assert f"failed: {config.results_topic} has a replication factor of 1 where 3 is due" in problems()
    admin = kafka.admin(config)
    admin.delete_topics([config.results_topic])[config.results_topic].result()
    unsafe = {"unclean.leader.election.enable": "true", "min.insync.replicas": "1"}
    entries = [ConfigEntry(*each, incremental_operation=AlterConfigOpType.SET) for each in unsafe.items()]
    resource = ConfigResource("topic", config.events_topic, incremental_configs=entries)
    admin.incremental_alter_configs([resource])[resource].result()
    until(lambda: "does not exist" in problems())
    create_topics(config)
    until(lambda: "failed" not in problems())
    assert "2 of 3 replicas in sync" in problems()
    assert not unsafe.items() & kafka.topic_settings(admin, config.events_topic).items()

    # Each client knows one broker as the controller, drawn by chance, and the leaders of that moment.
    stack.start(NODES[2])
    until(lambda: not problems())
    clients = [Offsets(config) for _ in range(12)]
    ends = [client.ends(client.topic()) for client in clients]
    stack.stop(NODES[0])
    assert [client.ends(client.topic()) for client in clients] == ends
    assert clients[0].topic() == topic


def test_one_node_does_not_become_a_cluster(own_stack):
    stack = own_stack("redis")
    Server(stack.directory, "kafka").reserve()
    with pytest.raises(LanewayError, match="has a Kafka of one node"):
        stack.up("kafka2")
    assert stack.status() == {"redis": True}
