"""Answers one record of the admin topic. It knows nothing of Faust."""

import threading
from contextlib import closing
from datetime import datetime

import psycopg
import structlog
from confluent_kafka import KafkaException

from ...runtime import kafka
from ...runtime.backoff import Backoff
from ...runtime.errors import LanewayError, describe
from ...schemas.commands import Receipt, Refusal
from ...schemas.commands.wire import is_avro, read_command, salvage_id, write_receipt
from ...schemas.config import Config
from ...schemas.job_commands import JobCommand
from .. import ledger
from ..jobs import commands as jobs
from ..ledger import audit
from ..ledger.commands import execute
from .delivery import deliver

FIRST_DELAY, MAX_DELAY = 0.2, 5.0
log = structlog.get_logger()


def answer(
    config: Config, value: bytes, offset: int, sent_at: datetime | None, stop: threading.Event
) -> bool:
    """Carry the command out and send its receipt, however long an outage lasts. False if stopped first."""
    backoff = Backoff(FIRST_DELAY, MAX_DELAY)
    while not stop.is_set():
        try:
            receipt = _decide(config, value, offset, sent_at)
            key = receipt.id or f"{config.admin_topic}@{offset}"
            deliver(config, config.results_topic, key, write_receipt(receipt, is_avro(value)))
        except (psycopg.Error, KafkaException, LanewayError) as error:
            reason = kafka.reason(error) if isinstance(error, KafkaException) else describe(error)
            log.warning("a command waits", offset=offset, reason=reason)
            stop.wait(backoff.next())
        else:
            log.info("command answered", offset=offset, **receipt.model_dump(exclude_defaults=True))
            return True
    return False


def _decide(config: Config, value: bytes, offset: int, sent_at: datetime | None) -> Receipt:
    try:
        command = read_command(value)
        if isinstance(command, JobCommand):
            receipt = jobs.execute(config, command)
            if receipt.status == "done" and command.action != "show":
                audit.note(config, f"job {command.action}", command.actor, command.id, job=command.job)
            return receipt
        # Commands are rare, and a connection that idled for weeks would only fail the first attempt.
        with closing(ledger.connect(config)) as connection:
            return execute(config, connection, command, sent_at)
    except (Refusal, psycopg.errors.UntranslatableCharacter) as error:  # Trying again would change nothing.
        id = salvage_id(value)
        where = "" if id else f"offset {offset} of {config.admin_topic}: "
        return Receipt(id=id, status="refused", matched=0, error=describe(f"{where}{error}"))
