"""Imports the product once, and forks for each command. A run has thousands, and importing is most of each.

It answers each line of its input: a command with its pid, and a pid with its exit code or null.
"""

import gc
import importlib
import json
import os
import pkgutil
import sys

PACKAGES = ["laneway.ops.cli", "laneway.streams"]
MODULES = [
    "laneway.ops.setup",
    "laneway.outbox.relays.role",
    "laneway.sinks.postgres.sink",
    "laneway.sinks.redis.sink",
]


def preload():
    for name in MODULES:
        importlib.import_module(name)
    for name in PACKAGES:
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            if not module.name.startswith("laneway.streams.control."):
                importlib.import_module(module.name)
    gc.freeze()


def become(arguments, environment, out, log):
    os.setsid()
    for number, path in enumerate([os.devnull, out, log]):
        os.dup2(os.open(path, os.O_RDWR), number)
    os.environ.update(environment)
    sys.argv = ["laneway", *arguments]
    sys.exit(importlib.import_module("laneway.ops.cli").main())


def main():
    preload()
    for line in sys.stdin:
        request = json.loads(line)
        if isinstance(request, int):
            pid, status = os.waitpid(request, os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if pid else None
        elif (answer := os.fork()) == 0:
            become(*request)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
