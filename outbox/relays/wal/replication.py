"""A replication connection: it creates a slot, and streams from one."""

import selectors
import struct
import time
from collections.abc import Callable, Iterator

import psycopg
from psycopg import errors, pq
from psycopg.conninfo import make_conninfo

from ....runtime.postgres import connect

STATUS_SECONDS, REPLY_SECONDS, SILENCE_SECONDS = 1.0, 30.0, 60.0
#: Postgres says nothing while it makes a slot.
MAX_SLOT_SECONDS = 900
#: As in the trigger functions, so that a value has the same text. The rest keep the session alive.
_SESSION = {
    "search_path": "pg_catalog",
    "timezone": "UTC",
    "datestyle": "ISO, YMD",
    "intervalstyle": "iso_8601",
    "extra_float_digits": "1",
    "bytea_output": "hex",
    "lc_monetary": "C",
    "wal_sender_timeout": "2min",
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "idle_session_timeout": "0",
}
_STATUS = struct.Struct("!cqqqq?")
_DATA = ord("w")


class Replication:
    """It raises psycopg's errors. A name is one that `slots.name_of` gave."""

    def __init__(self, dsn: str) -> None:
        dsn = make_conninfo(dsn, replication="database")
        self._connection = connect(dsn, "wal", REPLY_SECONDS, settings=_SESSION)
        self._wire, self._selector = self._connection.pgconn, selectors.DefaultSelector()
        self._selector.register(self._wire.socket, selectors.EVENT_READ)
        self._confirmed, self._status_at, self._heard_at = 0, 0.0, time.monotonic()

    def close(self) -> None:
        self._selector.close()
        self._connection.close()

    def create_slot(self, name: str, while_waiting: Callable[[], None]) -> int:
        """Returns where it begins. Postgres first waits for the write transactions that are open."""
        options = "SNAPSHOT 'nothing'" + ", FAILOVER" * (self._connection.info.server_version >= 170000)
        self._connection.silence.limit = MAX_SLOT_SECONDS
        try:
            made = self._command(
                f"CREATE_REPLICATION_SLOT {name} LOGICAL pgoutput ({options})", while_waiting
            )
        except BaseException:
            self._connection.cancel_safe(timeout=2)  # Or it would make the slot when we are long gone.
            raise
        high, low = (made.get_value(0, 1) or b"").split(b"/")
        while self._result(while_waiting):
            pass
        return int(high, 16) << 32 | int(low, 16)

    def start(self, name: str, lsn: int, while_waiting: Callable[[], None]) -> None:
        place = f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"
        options = f"proto_version '1', publication_names '{name}'"
        self._command(f"START_REPLICATION SLOT {name} LOGICAL {place} ({options})", while_waiting)

    def wait(self, seconds: float) -> None:
        """Until there is something to read. Call it once `messages` has ended."""
        if not self._selector.select(seconds) and time.monotonic() - self._heard_at > SILENCE_SECONDS:
            raise psycopg.OperationalError(f"no word from the replication slot in {SILENCE_SECONDS:g} s")

    def messages(self) -> Iterator[bytes]:
        """Those that have arrived, each with its header of 25 bytes."""
        take = self._wire.get_copy_data
        while True:
            size, data = take(1)
            if size > 0:
                if data[0] == _DATA:
                    yield bytes(data)
                elif data[-1]:  # A keepalive that wants an answer.
                    self._status_at = 0
            elif size < 0:
                self._result(lambda: None)
                raise psycopg.OperationalError("Postgres has ended the replication")
            elif self._selector.select(0):
                self._wire.consume_input()
                self._heard_at = time.monotonic()
            else:
                return

    def confirm(self, lsn: int) -> None:
        """The slot may give up the WAL before it."""
        self._confirmed, self._status_at = lsn, 0
        self.keep()

    def keep(self) -> None:
        """Call this often."""
        if (now := time.monotonic()) >= self._status_at:
            quiet, lsn = now - self._heard_at > SILENCE_SECONDS / 6, self._confirmed
            self._wire.put_copy_data(_STATUS.pack(b"r", lsn, lsn, lsn, 0, quiet))
            self._wire.flush()
            self._status_at = now + STATUS_SECONDS

    def _command(self, text: str, while_waiting: Callable[[], None]) -> pq.abc.PGresult:
        self._wire.send_query(text.encode())
        self._wire.flush()
        result = self._result(while_waiting)
        assert result
        return result

    def _result(self, while_waiting: Callable[[], None]) -> pq.abc.PGresult | None:
        while self._wire.is_busy():
            while_waiting()
            if self._selector.select(0.2):
                self._wire.consume_input()
        result = self._wire.get_result()
        if result is not None and result.status == pq.ExecStatus.FATAL_ERROR:
            state = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"08006").decode()
            primary = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
            try:
                kind = errors.lookup(state)
            except KeyError:  # A provider's own code.
                kind = psycopg.OperationalError
            raise kind(primary.decode(errors="replace"))
        return result
