"""A sink that is opened by another process, as a second worker would open it."""

import json
import subprocess
import sys

_PROGRAM = """
import json, sys
from importlib import import_module
from laneway.sinks.base import SinkContext, Unavailable
from laneway.testing.contract import put

kind = getattr(import_module(sys.argv[1]), sys.argv[2])
options, id, version, data = json.loads(sys.argv[3])
sink = kind(kind.Options.model_validate(options), SinkContext("shop", "target", {"order": ["id"]}, 30))
try:
    sink.open()
    print(*sink.write([put(id, version, data)]))
except Unavailable as error:
    print(f"{error.code}: {error}")
sink.close()
"""


def write_elsewhere(kind, options, id, version, data):
    """Returns the outcome of one upsert, or the code and message of the outage."""
    arguments = [kind.__module__, kind.__name__, json.dumps([options, id, version, data])]
    done = subprocess.run(
        [sys.executable, "-c", _PROGRAM, *arguments],
        stdout=subprocess.PIPE,
        text=True,
        timeout=120,
        check=True,
    )
    return done.stdout.strip()
