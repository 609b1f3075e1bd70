"""Reads the events topic with confluent-kafka alone, and prints each record's newer versions."""

import json
import os
from decimal import Decimal

from confluent_kafka import Consumer, KafkaException

NAME = os.environ.get("LANEWAY_NAME", "shop")


def main():
    consumer = Consumer(
        {
            "bootstrap.servers": os.environ["KAFKA_BOOTSTRAP_SERVERS"],
            "group.id": f"{NAME}-example-plain",
            "auto.offset.reset": "earliest",
            "isolation.level": "read_committed",
            "enable.auto.offset.store": False,  # Only what was handled is committed.
        }
    )
    consumer.subscribe([f"{NAME}.events"])
    versions = {}  # A real service keeps these beside its data, and writes both in one transaction.
    try:
        while True:
            if (message := consumer.poll(1)) is None:
                continue
            if message.error():
                raise KafkaException(message.error())
            handle(versions, {name: value.decode() for name, value in message.headers()}, message.value())
            consumer.store_offsets(message)
    finally:
        consumer.close()


def handle(versions, headers, value):
    record = headers["ce_type"], headers.get("ce_tenant"), headers["ce_subject"]
    version = int(headers["ce_sequence"])
    if version <= versions.get(record, 0):
        return
    # A row that was too large to send has no payload.
    data = json.loads(value, parse_float=Decimal) if value else None
    print(headers["ce_operation"], headers["ce_type"], headers["ce_subject"], data, flush=True)
    versions[record] = version


if __name__ == "__main__":
    main()
