"""Keeps the connector running, and proves that it skips nothing."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import structlog

from ....runtime.backoff import delay_after
from ....runtime.errors import Halt, LanewayError, describe
from ....runtime.health import beat
from ....runtime.postgres import connect
from ...queries import schema_of
from ..lease import Lease
from ..records import MAX_RECORD_BYTES
from . import setup, slot
from .connect import Status
from .properties import REQUEST_LIMIT, properties

CHECK_SECONDS = 2.0
MAX_REPAIR_DELAY_SECONDS = 60.0

log = structlog.get_logger()


@dataclass(frozen=True)
class Witness:
    """An outbox row that had committed by a WAL position, while one session was reading the slot."""

    version: int
    time: datetime
    position: int
    reader: int


class Supervisor:
    def __init__(self, lease: Lease) -> None:
        self._lease, self._config, self._connection = lease, lease.config, lease.connection
        self._schema = schema_of(lease.config)
        self._connector = setup.connector_of(lease.config, while_waiting=lease.keep)
        self._repair_at, self._strikes = 0.0, 0
        self._reported = ""
        self._unreachable: Status | None = None
        self._topic_limit: int | None = None
        self._witness: Witness | None = None

    def close(self) -> None:
        self._connector.close()

    def tend(self) -> None:
        """Repair the connector if need be. Trouble with Connect is logged, so that sweeping goes on."""
        [(locked,)] = self._connection.execute("SELECT pg_try_advisory_lock(%s)", [setup.CONNECTOR_LOCK])
        if not locked:
            return
        try:
            query = f"SELECT kind, skipped_version FROM {self._schema}.relay"
            kind, skipped = self._connection.execute(query).fetchall()[0]
            if skipped is not None:
                raise self._halt(skipped)
            if not self._config.relay.managed:
                self._report(setup.observed(self._connection, self._config, Status("UNMANAGED")))
            elif kind == "debezium":
                self._report(self._look())
        finally:
            if not self._connection.closed:
                self._connection.execute("SELECT pg_advisory_unlock(%s)", [setup.CONNECTOR_LOCK])

    def overdue(self) -> Witness | None:
        """A row that is still in the outbox although Debezium has confirmed the WAL beyond it.

        A new slot begins beyond rows that its snapshot has yet to send. So only the progress of one and the
        same reader counts.
        """
        found, witness = slot.find(self._connection, self._config), self._witness
        if found is None or found.reader is None or found.confirmed is None:
            self._witness = None
        elif witness and witness.reader == found.reader and self.waiting(witness):
            return witness if found.confirmed > witness.position else None
        else:
            row = self._connection.execute(
                "SELECT version, time::timestamptz, (pg_current_wal_insert_lsn() - '0/0')::bigint"
                f" FROM {self._schema}.outbox ORDER BY version LIMIT 1"
            ).fetchone()
            self._witness = Witness(row[0], row[1], row[2], found.reader) if row else None
        return None

    def waiting(self, witness: Witness) -> bool:
        query = f"SELECT 1 FROM {self._schema}.outbox WHERE version = %s"
        return self._connection.execute(query, [witness.version]).fetchone() is not None

    def give_up(self, witness: Witness) -> Halt:
        self._connection.execute(f"UPDATE {self._schema}.relay SET skipped_version = %s", [witness.version])
        return self._halt(witness.version)

    def _halt(self, version: int) -> Halt:
        setup.hold(self._config)
        return Halt(setup.skipped(self._config, version))

    def _look(self) -> Status:
        """How the connector is, after any repair that it needs has been begun."""
        if self._unreachable and time.monotonic() < self._repair_at:  # Each try would hold up the sweeping.
            return self._unreachable
        self._unreachable = None
        try:
            status = setup.observed(self._connection, self._config, self._connector.status())
        except LanewayError as error:
            self._unreachable = Status("UNREACHABLE", error=describe(error))
            self._back_off()
            return self._unreachable
        if time.monotonic() < self._repair_at:
            return status
        try:
            if not self._repair(status):
                self._strikes = max(self._strikes - 1, 0)
                return status
            status = Status("STARTING") if status.state == "RUNNING" else status
        except Halt:
            raise
        except LanewayError as error:
            log.warning("cannot look after the connector", error=describe(error))
            status = setup.observed(
                self._connection, self._config, Status(status.state, error=describe(error))
            )
        self._back_off()
        return status

    def _repair(self, status: Status) -> bool:
        """Whether there was something to do. An operator's pause or stop is respected."""
        connection, config, connector = self._connection, self._config, self._connector
        current, broken = connector.properties() or {}, status.state in ("FAILED", "DISCONNECTED")
        reason = setup.fresh_start_reason(connection, config, status, self._lease.topic_id)
        wanted = self._wanted(current, starting=broken or reason is not None)
        if not reason and (broken or status.state == "RUNNING"):
            reason = setup.move_reason(current, wanted)
        login = {key: value for key, value in wanted.items() if key.startswith("database.")}
        if reason:
            log.warning("starting the connector afresh, from the outbox", reason=reason)
            setup.start_afresh(connection, config, connector, self._lease.topic_id, wanted)
        elif broken and current | login != current:
            log.warning("giving the connector the current credentials", error=status.error)
            connector.configure(current | login)
        elif current.get(REQUEST_LIMIT) != wanted[REQUEST_LIMIT]:
            log.warning("the events topic has another max.message.bytes", bytes=wanted[REQUEST_LIMIT])
            connector.configure(current | {REQUEST_LIMIT: wanted[REQUEST_LIMIT]})
        elif status.state == "FAILED":  # This also has Connect ask its config providers again.
            log.warning("restarting the failed connector", error=status.error)
            connector.restart()
        else:
            return False
        return True

    def _wanted(self, current: dict[str, str], starting: bool) -> dict[str, str]:
        config = self._config
        with suppress(LanewayError):  # No repair waits for this answer.
            self._topic_limit = setup.topic_limit(config, self._lease.admin)
        limit = self._topic_limit or int(current.get(REQUEST_LIMIT, MAX_RECORD_BYTES))
        if starting and config.relay.store_password:
            with connect(config.source_dsn, "relay") as new:  # Ours may have outlived its password.
                wanted = properties(new, config, limit)
        else:
            wanted = properties(self._connection, config, limit)
        as_it_is = wanted | {key: current[key] for key in setup.PLACE if key in current}
        if wanted == as_it_is or (starting and self._connector.accepts(wanted)):
            return wanted
        if starting:  # `init` may have known the same server by a name that Connect can use.
            log.warning("Connect cannot log in where this worker does", host=wanted["database.hostname"])
        return as_it_is

    def _back_off(self) -> None:
        delay = delay_after(self._strikes, CHECK_SECONDS, MAX_REPAIR_DELAY_SECONDS)
        self._repair_at = time.monotonic() + delay
        self._strikes += delay < MAX_REPAIR_DELAY_SECONDS

    def _report(self, status: Status) -> None:
        """To the log, and to the worker's probes."""
        if status.state != self._reported:
            report = log.info if status.state in ("RUNNING", "STARTING", "UNMANAGED") else log.warning
            report("connector state", connector=self._connector.name, state=status.state, error=status.error)
        self._reported = status.state
        well = status.state in ("RUNNING", "UNMANAGED") or (
            status.state == "UNREACHABLE" and slot.attended(self._connection, self._config)
        )
        cause = f" ({status.error})" if status.error else ""
        self._lease.trouble = None if well else f"the connector is {status.state}{cause}"
        beat(self._lease.trouble)
