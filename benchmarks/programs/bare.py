"""Fenced writes and nothing else: no checks, no lanes, no deletes and no care for failure.

It reads the next batch while one is being written, by the sink's module in loops/.
"""

import gc
import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from confluent_kafka import Consumer, TopicPartition

BATCH = 2000


def latest_of(messages):
    return {message.key(): (dict(message.headers())["ce_sequence"], message.value()) for message in messages}


def main(job):
    loop = import_module(f"benchmarks.loops.{job['sink']}")
    write, gather = loop.writer(job), getattr(loop, "gather", latest_of)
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
        messages = consumer.consume(BATCH, 0.02)
        batch, last = gather(messages), {message.partition(): message for message in messages}
        if writing:
            writing.result()
            consumer.commit(offsets=written, asynchronous=True)
        writing = writer.submit(write, batch) if batch else None
        written = [TopicPartition(job["topic"], n, message.offset() + 1) for n, message in last.items()]


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.disable()
    main(json.loads(sys.argv[1]))
