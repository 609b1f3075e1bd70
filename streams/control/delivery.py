"""Sends one record, and waits until Kafka has it."""

from confluent_kafka import KafkaException

from ...runtime import deadlines, kafka
from ...schemas.config import Config


def deliver(config: Config, topic: str, key: str, value: bytes) -> None:
    """Raises KafkaException, after which the record may or may not be there."""
    seconds = deadlines.delivery(config, len(value))
    # A producer of its own costs a connection. A shared one would stay broken after a fatal error.
    settings = deadlines.expiring(seconds) | {
        "message.max.bytes": 1_000_000,
        "linger.ms": 0,
        "enable.idempotence": False,  # Repeats are harmless here, and a producer id takes half a second.
    }
    [error] = kafka.send_all(
        kafka.producer(config, settings), topic, [{"key": key, "value": value}], seconds + 5
    )
    if error:
        raise KafkaException(error)
