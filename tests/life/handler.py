"""The Python target's handler. The run copies it beside the configuration."""

import json
import os


def record(event):
    line = {"type": event.type, "id": int(event.key["id"]), "version": event.version}
    line["record"] = None if event.deleted else json.loads(bytes(event.payload))
    with open(os.environ["LIFE_JOURNAL"], "ab", buffering=0) as journal:
        journal.write(json.dumps(line).encode() + b"\n")
