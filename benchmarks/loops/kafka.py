"""Every message, with its headers, through an idempotent producer that is flushed after each batch."""

from confluent_kafka import Producer


def gather(messages):
    return [(message.key(), message.value(), message.headers()) for message in messages]


def writer(job):
    producer = Producer(
        {
            "bootstrap.servers": job["brokers"],
            "enable.idempotence": True,
            "compression.type": "lz4",
            "partitioner": "murmur2_random",
        }
    )
    topic = job["target"]["topic"]

    def write(records):
        for key, value, headers in records:
            producer.produce(topic, value, key, headers=headers)
        producer.flush()

    return write
