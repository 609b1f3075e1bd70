"""The further processes of `laneway run --workers N`. They run the lanes role only.

Each gets its orders on stdin, and stops when that closes, as it also does when the first process is killed.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

from ..schemas.config import Config
from ..schemas.errors import Halt, LanewayError, describe
from ..schemas.pulse import beat
from .listening import Address

_HALTED = 3


def run_sibling(
    config: Config, targets: Sequence[str], listen: Address | None, stop: threading.Event
) -> None:
    process = subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=subprocess.PIPE)
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin:
        pickle.dump((config, targets, listen), process.stdin)
        process.stdin.flush()
        while process.poll() is None and not stop.wait(0.5):
            beat()
    if (code := process.wait()) == _HALTED:
        raise Halt(f"a part of the worker with the process id {process.pid} halted")
    if code:
        raise RuntimeError(f"the worker with the process id {process.pid} ended with {code}")


def _main() -> int:
    import structlog

    from .logs import configure_logging
    from .worker import run_worker

    configure_logging()
    config, targets, listen = pickle.load(sys.stdin.buffer)
    stop = threading.Event()

    def follow() -> None:
        sys.stdin.buffer.read()
        stop.set()

    threading.Thread(target=follow, daemon=True).start()
    try:
        ending = run_worker(config, ["lanes"], targets, listen, stop=stop)
    except LanewayError as error:
        structlog.get_logger().error("cannot start", reason=describe(error))
        return 1
    return {"sound": 0, "halted": _HALTED, "crashed": 1}[ending]


if __name__ == "__main__":
    os._exit(_main())  # A client library's thread must not keep the process from ending.
