"""The control agent's process. Its host writes the configuration to stdin, and closes stdin to end it.

Each line of stdout is a log entry in JSON, which the host logs as its own, or else empty: a sign of life.
"""

import asyncio
import logging
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...schemas.config import Config

EXIT_SECONDS = 4.0
TOPIC_CHECK_SECONDS = 2.0


def main(run: "Callable[[Config, threading.Event], None]", waits: str, crashed: str) -> None:
    # Ctrl-C and a service manager signal the whole process group. When to stop is for the host to say.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    import structlog

    from ...schemas.errors import LanewayError

    _log_to_host()
    status = 1
    try:
        config, stop = pickle.load(sys.stdin.buffer), threading.Event()
        threading.Thread(target=_follow_host, args=(stop,), daemon=True).start()
        run(config, stop)
        status = 0
    except LanewayError as error:
        structlog.get_logger().warning(waits, reason=str(error))
    except Exception:
        structlog.get_logger().exception(crashed)
    finally:
        os._exit(status)  # Faust's threads would keep the process alive.


def _run(config: "Config", stop: threading.Event) -> None:
    from ...schemas import kafka
    from ...schemas.errors import LanewayError
    from .agent import serve

    admin = kafka.admin(config)
    for name in (config.results_topic, config.admin_topic):
        if (topic := kafka.describe_topic(config, admin, name)) is None:
            raise kafka.TopicMissing(name)

    def watch_topic() -> None:
        # Faust drops records below the last offset it saw, so it would miss a new topic's first commands.
        while not stop.wait(TOPIC_CHECK_SECONDS):
            with suppress(LanewayError):
                if kafka.describe_topic(config, admin, config.admin_topic) != topic:
                    logging.warning("%s was deleted or changed", config.admin_topic)
                    os._exit(1)

    threading.Thread(target=watch_topic, daemon=True).start()
    loop = asyncio.new_event_loop()  # Not asyncio.run, which waits for every task of Faust's to end.
    asyncio.set_event_loop(loop)
    loop.run_until_complete(serve(config, stop, lambda: _write("")))


def _follow_host(stop: threading.Event) -> None:
    """The pipe also closes when the host is killed."""
    sys.stdin.buffer.read()
    stop.set()
    time.sleep(EXIT_SECONDS)
    os._exit(0)


def _write(line: str) -> None:
    with suppress(OSError):  # The host is gone, and `_follow_host` knows.
        os.write(1, f"{line}\n".encode())


def _log_to_host() -> None:
    import structlog

    shared: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.format_exc_info,
    ]
    renderer = structlog.processors.JSONRenderer()
    structlog.configure(processors=[*shared, renderer], logger_factory=structlog.WriteLoggerFactory())
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=shared))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    # They repeat each failed connection many times a second, and call every rebalance a failure.
    for library in ("aiokafka", "faust", "mode", "laneway.librdkafka"):
        logging.getLogger(library).setLevel(logging.CRITICAL)


if __name__ == "__main__":
    main(_run, "commands wait", "control agent crashed")
