"""Reads the events topic with a Faust agent, and prints each record's newer versions."""

import json
import os
from decimal import Decimal

import faust

NAME = os.environ.get("LANEWAY_NAME", "shop")

app = faust.App(
    f"{NAME}-example-faust",
    broker=[f"kafka://{server}" for server in os.environ["KAFKA_BOOTSTRAP_SERVERS"].split(",")],
    consumer_auto_offset_reset="earliest",
    topic_allow_declare=False,  # `laneway init` makes the topic.
    topic_disable_leader=True,
    web_enabled=False,
)
# Raw, as Faust's JSON would turn exact numbers into floats.
events = app.topic(f"{NAME}.events", key_serializer="raw", value_serializer="raw")
versions = {}  # A real service keeps these beside its data, and writes both in one transaction.


@app.agent(events)  # A concurrency above 1 would break the order of a lane.
async def follow(stream):
    async for event in stream.events():
        headers = {name: value.decode() for name, value in dict(event.headers).items()}
        record = headers["ce_type"], headers.get("ce_tenant"), headers["ce_subject"]
        version = int(headers["ce_sequence"])
        if version > versions.get(record, 0):
            # A row that was too large to send has no payload.
            data = json.loads(event.value, parse_float=Decimal) if event.value else None
            print(f"{headers['ce_operation']} {headers['ce_type']} {headers['ce_subject']} {data}")
            versions[record] = version


if __name__ == "__main__":
    app.main()
