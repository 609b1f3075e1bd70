"""Passes on what waits in the ledger: dead letters, their notices, and effects' results.

Any number of processes may. Each leases a page instead of holding a lock, so that one that freezes delays
its page and no more.
"""

import threading
from collections.abc import Callable
from contextlib import closing

import psycopg
import structlog
from confluent_kafka import KafkaException

from ...runtime.errors import LanewayError, describe
from ...runtime.postgres import Connection
from ...schemas.config import Config
from . import connect

#: The seconds by which a lease outlasts the time that Kafka has for its page.
LEASE_MARGIN = 5
RETRY_SECONDS = 2
log = structlog.get_logger()


def keep_publishing(
    config: Config,
    stop: threading.Event,
    page: Callable[[Connection], bool],
    reset: Callable[[], None],
    what: str,
    interval: float = 0.5,
    **context: str,
) -> None:
    """`page` says whether there was one. `reset` drops the clients, which an error may have left broken."""
    while not stop.is_set():
        try:
            with closing(connect(config)) as connection:
                while not stop.is_set():
                    if not page(connection) and stop.wait(interval):
                        page(connection)
        except (psycopg.Error, KafkaException, LanewayError) as error:
            log.warning(f"{what} wait in the ledger", **context, reason=describe(error))
            stop.wait(RETRY_SECONDS)
        finally:
            reset()
