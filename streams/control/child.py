"""The control agent's process."""

import asyncio
import logging
import os
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from ...runtime.child_main import main, sign_of_life

if TYPE_CHECKING:
    from ...schemas.config import Config

TOPIC_CHECK_SECONDS = 2.0


def _run(config: "Config", stop: threading.Event) -> None:
    from ...runtime import kafka
    from ...runtime.errors import LanewayError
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
    loop.run_until_complete(serve(config, stop, sign_of_life))


if __name__ == "__main__":
    main(_run, "commands wait", "control agent crashed")
