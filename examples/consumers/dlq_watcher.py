"""Follows the dead letters by topics alone, and requeues each event once if its error code is an argument."""

import json
import os
import sys

from confluent_kafka import Consumer, KafkaException, Producer

NAME = os.environ.get("LANEWAY_NAME", "shop")
KAFKA = {"bootstrap.servers": os.environ["KAFKA_BOOTSTRAP_SERVERS"]}


def main(codes):
    producer = Producer(KAFKA | {"enable.idempotence": True})
    consumer = Consumer(
        {
            **KAFKA,
            "group.id": f"{NAME}-example-watcher",
            "auto.offset.reset": "earliest",
            "isolation.level": "read_committed",
            "enable.auto.offset.store": False,
        }
    )
    consumer.subscribe([f"{NAME}.dlq", f"{NAME}.dlq.resolved"])
    ended = set()  # A letter can be read after its notice. A real service keeps this with its alerts.
    try:
        while True:
            if (message := consumer.poll(1)) is None:
                continue
            if message.error():
                raise KafkaException(message.error())
            if message.topic().endswith(".resolved"):
                notice = json.loads(message.value())
                ended.add(notice["id"])
                print(notice["status"], notice["id"], flush=True)
            else:
                letter = {name: (value or b"").decode(errors="replace") for name, value in message.headers()}
                if int(letter["laneway_dlq_id"]) not in ended:
                    print("dead", letter["laneway_dlq_id"], letter["laneway_error"], flush=True)
                    if letter["laneway_error_code"] in codes:
                        requeue(producer, letter)
            consumer.store_offsets(message)
    finally:
        consumer.close()


def requeue(producer, letter):
    # The id names the event, not the letter. If the event fails again, the second command has the same id
    # and other content, and Laneway answers `conflict`. So there is no endless loop.
    parts = ("laneway_target", "laneway_origin_partition", "laneway_origin_offset")
    command = {
        "id": ":".join(["watcher", *(letter[part] for part in parts)]),
        "command": "requeue",
        "select": {"ids": [int(letter["laneway_dlq_id"])]},
        "actor": "watcher",
    }
    results = []
    producer.produce(f"{NAME}.admin", json.dumps(command), on_delivery=lambda error, _: results.append(error))
    producer.flush()
    if results[0]:
        raise KafkaException(results[0])


if __name__ == "__main__":
    main(sys.argv[1:])
