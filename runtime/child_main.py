"""A child process, from within. Its host writes its orders to stdin, and closes stdin to end it.

Under `main`, each line of output is a log entry in JSON, which the host logs as its own, or else empty: a
sign of life. Little is imported here at first, so that signals are ignored soon.
"""

import logging
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

EXIT_SECONDS = 4.0


def take_orders(exit_after: float | None = None) -> tuple[Any, threading.Event]:
    """The event is set when the host closes the pipe, or is killed."""
    orders, stop = pickle.load(sys.stdin.buffer), threading.Event()

    def follow_host() -> None:
        sys.stdin.buffer.read()
        stop.set()
        if exit_after is not None:
            time.sleep(exit_after)
            os._exit(0)

    threading.Thread(target=follow_host, daemon=True).start()
    return orders, stop


def main(run: Callable[[Any, threading.Event], None], waits: str, crashed: str) -> None:
    # Ctrl-C and a service manager signal the whole process group. When to stop is for the host to say.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    import structlog

    from .errors import LanewayError
    from .logs import configure_logging

    configure_logging()
    # They repeat each failed connection many times a second, and call every rebalance a failure.
    for library in ("aiokafka", "faust", "mode"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    status = 1
    try:
        run(*take_orders(EXIT_SECONDS))
        status = 0
    except LanewayError as error:
        structlog.get_logger().warning(waits, reason=str(error))
    except Exception:
        structlog.get_logger().exception(crashed)
    finally:
        os._exit(status)  # Faust's threads would keep the process alive.


def sign_of_life() -> None:
    with suppress(OSError):  # The host is gone, and `take_orders` knows.
        os.write(1, b"\n")
