"""Carries out a job command. It only records intent, so the commands behind it never wait for a job."""

from datetime import timedelta
from functools import partial

import psycopg
from psycopg.types.json import Jsonb

from ...outbox.queries import schema_of
from ...runtime.errors import LanewayError, describe
from ...schemas.commands import Receipt, Refusal
from ...schemas.config import Config
from ...schemas.job_commands import JobCommand, JobReceipt
from .engine import Jobs
from .store import Conflict

#: No connection, a broken one, and a server that shuts down.
_OUTAGES = ("08", "080", "57P")


def execute(config: Config, command: JobCommand) -> Receipt:
    """Raises Refusal, or an outage that would hold up a requeue too."""
    with Jobs(config) as jobs:
        try:
            with jobs.source.transaction():
                return _once(jobs, command)
        except Conflict as conflict:
            return Receipt(id=command.id, status="conflict", matched=0, error=describe(conflict))
        except Refusal:
            raise
        except (psycopg.Error, LanewayError) as error:
            outage = isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08")[:3] in _OUTAGES
            if outage and config.ledger_dsn == config.source_dsn:
                raise
            cause = error.diag.message_primary if isinstance(error, psycopg.Error) else None
            raise Refusal(f"{describe(cause or error)}; it is safe to send this command again") from None


def _once(jobs: Jobs, command: JobCommand) -> Receipt:
    table, source = f"{schema_of(jobs.config)}.job_commands", jobs.source
    retention = timedelta(seconds=jobs.config.ledger.retention)
    source.execute(f"DELETE FROM {table} WHERE received_at < now() - %s", [retention])
    store = f"INSERT INTO {table} (id, content) VALUES (%s, %s) ON CONFLICT DO NOTHING"
    if not source.execute(store, [command.id, command.content]).rowcount:
        [(content, stored)] = source.execute(
            f"SELECT content, receipt FROM {table} WHERE id = %s", [command.id]
        )
        if content != command.content:
            raise Conflict("this id was used for a command with other content; give this one a new id")
        return JobReceipt.model_validate(stored)
    receipt = _act(jobs, command)
    source.execute(
        f"UPDATE {table} SET receipt = %s WHERE id = %s", [Jsonb(receipt.model_dump()), command.id]
    )
    return receipt


def _act(jobs: Jobs, command: JobCommand) -> JobReceipt:
    id = command.job
    receipt = partial(JobReceipt, id=command.id, status="done", job=id)
    match command.action:
        case "start":
            job = jobs.start(id, command.intent or {}, rate=command.rate, actor=command.actor)
        case "show":
            job = jobs.get(id)
        case "pause":
            job = jobs.pause(id)
        case "resume":
            job = jobs.resume(id, rate=command.rate)
        case "cancel":
            jobs.cancel(id)
            return receipt(matched=0, state="cancelled")
        case "ack":
            jobs.acknowledge(id)
            return receipt(matched=0, state="removed")
    state = "paused" if job.paused else job.state
    return receipt(matched=job.progress.keys, state=state, sequence=job.sequence, reason=job.reason)
