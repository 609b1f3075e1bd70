"""The private stack: the source's Postgres, another for copies, Redis with no append-only file, and Kafka."""

import subprocess
from contextlib import contextmanager, suppress
from dataclasses import replace
from unittest.mock import patch

import psycopg

from laneway.ops.stack import Stack
from laneway.ops.stack.kafka import SHORT_LIVED, Kafka
from laneway.ops.stack.postgres import Postgres
from laneway.ops.stack.redis import Redis
from laneway.ops.stack.registry import SERVICES
from tests.support.deployment import query
from tests.support.waiting import until


def _with(command, *options):
    return replace(command, argv=[*command.argv, *options])


class _Source(Postgres):
    """Only processes are killed, never the machine, so nothing needs to reach the disk."""

    def prepare(self, site):
        return _with(super().prepare(site), "--fsync=off")


class _Warehouse(_Source):
    def env(self, site):
        return {"WAREHOUSE_URL": super().env(site)["DATABASE_URL"]}


class _ThriftyKafka(Kafka):
    """With so few events, the optimising compiler would take more of the processor than it gives back."""

    def prepare(self, site):
        java, *arguments = (command := super().prepare(site)).argv
        return replace(command, argv=[java, *SHORT_LIVED, *arguments])


class _ForgetfulRedis(Redis):
    def prepare(self, site):
        return _with(super().prepare(site), "--appendonly", "no")


@contextmanager
def private_stack(relay="builtin"):
    services = {"postgres": _Source(), "warehouse": _Warehouse(), "redis": _ForgetfulRedis()}
    services["kafka"] = _ThriftyKafka()
    with patch.dict(SERVICES, services), Stack.temporary() as stack:
        stack.up([*services, *["connect"] * (relay == "debezium")])
        yield stack


def postgres_tool(program, *arguments, check=True):
    """Of the server's own release."""
    done = subprocess.run(
        [Postgres().install() / "bin" / program, *arguments], capture_output=True, text=True
    )
    assert not (check and done.returncode), f"{program} failed:\n{done.stderr}"
    return done


def await_postgres(dsn):
    def answers():
        with suppress(psycopg.OperationalError):
            return query(dsn, "SELECT 1")

    until(answers, message="Postgres does not come back")
