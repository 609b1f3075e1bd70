"""A ClickHouse server or the embedded engine behind one client, and what their errors ask of the runtime."""

import math
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import clickhouse_connect
from clickhouse_connect.driver.client import Client
from clickhouse_connect.driver.exceptions import Error, OperationalError

from ...runtime.errors import describe
from ...schemas.events.event import exact_json
from ..base import Failure, Reject, Retry, SinkContext, Unavailable

#: What the sink relies on, whatever the user's profile says.
_SETTINGS = {
    "async_insert": 0,  # An insert is stored when it is answered.
    "date_time_input_format": "best_effort",
    "date_time_output_format": "iso",
    "do_not_merge_across_partitions_select_final": 0,  # A tombstone may lie in another partition.
    "input_format_allow_errors_num": 0,
    "input_format_allow_errors_ratio": 0,
    "input_format_defaults_for_omitted_fields": 1,
    "input_format_parallel_parsing": 0,  # One block, so that a batch is stored whole or not at all.
    "max_query_size": 2**30,  # A batch's keys travel in the query.
    "output_format_json_quote_64bit_integers": 0,
    "output_format_json_quote_denormals": 1,
    "output_format_json_validate_utf8": 1,
    "parallelize_output_from_storages": 0,  # Rows that are given in a query come back in their order.
    "precise_float_parsing": 1,
    "timeout_overflow_mode": "throw",
}
_LOGIN = ("authentication", "correct the user and password in url")
_READ_ONLY = ("read_only", "point url at a replica and a user that can write")
_MISSING = ("missing_table", "create it")
#: Errors by name, from the engine's `ErrorCodes.cpp`. Any that is in neither table pauses the target.
_OUTAGES = {
    **dict.fromkeys(("AUTHENTICATION_FAILED", "REQUIRED_PASSWORD", "UNKNOWN_USER", "WRONG_PASSWORD"), _LOGIN),
    **dict.fromkeys(("READONLY", "TABLE_IS_READ_ONLY", "TABLE_IS_PERMANENTLY_READ_ONLY"), _READ_ONLY),
    **dict.fromkeys(("UNKNOWN_TABLE", "UNKNOWN_DATABASE", "CANNOT_GET_CREATE_TABLE_QUERY"), _MISSING),
    **dict.fromkeys(
        ("QUOTA_EXCEEDED", "SERVER_OVERLOADED", "TOO_MANY_SIMULTANEOUS_QUERIES"),
        ("overloaded", "writes go on when the server's limits allow"),
    ),
    "USER_EXPIRED": _LOGIN,
    "IP_ADDRESS_NOT_ALLOWED": ("authentication", "allow the user in url to connect from this host"),
    "ACCESS_DENIED": ("permission_denied", "grant that right to the user in url"),
    "MEMORY_LIMIT_EXCEEDED": ("full", "lower the target's batch_size, or give the server more memory"),
    "NOT_ENOUGH_SPACE": ("full", "free some disk space"),
    "TIMEOUT_EXCEEDED": ("timeout", "raise the target's timeout"),
    "TOO_MANY_PARTS": ("too_many_parts", "writes go on when the merges have caught up"),
}
#: What one row can cause in the table's own constraints and expressions.
_FAULTS = re.compile(
    "VIOLATED_CONSTRAINT|FUNCTION_THROW_IF_VALUE_IS_NON_ZERO|CANNOT_PARSE_.*|CANNOT_CONVERT_TYPE"
    "|CANNOT_INSERT_NULL_IN_ORDINARY_COLUMN|ILLEGAL_DIVISION|DECIMAL_OVERFLOW|ARGUMENT_OUT_OF_BOUND"
    "|INCORRECT_DATA|SIZES_OF_ARRAYS_DONT_MATCH|UNKNOWN_ELEMENT_OF_ENUM|VALUE_IS_OUT_OF_RANGE_OF_DATA_TYPE"
    "|CANNOT_READ_(ARRAY|MAP)_FROM_TEXT|TOO_LARGE_(ARRAY|STRING)_SIZE|PARAMETER_OUT_OF_BOUND"
)
#: These are a row's fault only inside a function, and not one that looks in a dictionary, which may be down.
_FUNCTION_FAULTS = ("BAD_ARGUMENTS", "CANNOT_COMPILE_REGEXP", "ILLEGAL_COLUMN", "OPENSSL_ERROR")
_IN_FUNCTION = re.compile(r"while executing 'FUNCTION (?!dict)")
#: With no quote after it, since a row's value may hold these words too.
_IN_VIEW = re.compile(r"while pushing to view (?:`[^`]*`|[^'`])*+$")
_QUOTES_DATA = re.compile(r"[Ww]hile (executing|processing)|[Ii]n scope|\([A-Z_]{5,}\)")


class Connection:
    """It has `url` or `path`. `table` is for messages."""

    def __init__(self, url: str | None, path: Path | None, table: str, context: SinkContext) -> None:
        self._url, self._path, self._table, self._timeout = url, path, table, context.timeout
        self._clients = context.once("clients", list[Client])
        #: Settings for every statement that reads the table.
        self.reading: dict[str, Any] = {}

    def close(self) -> None:
        while self._clients:
            self._clients.pop().close()

    def rows(self, query: str) -> list[list[Any]]:
        with self._errors():
            reply = self._connected().raw_query(query, settings=self.reading, fmt="JSONCompactEachRow")
        try:
            return exact_json.decode_lines(reply)
        except ValueError:  # A server that fails after its first rows appends the error to them.
            raise Unavailable(f"ClickHouse broke off its answer about {self._table}") from None

    def insert(self, table: str, rows: bytes, layout: str = "JSONEachRow") -> None:
        with self._errors(inserting=True):
            self._connected().raw_insert(table, insert_block=rows, settings=_once(), fmt=layout)

    def command(self, statement: str) -> None:
        with self._errors():
            self._connected().command(statement, settings=self.reading | _once())

    def _connected(self) -> Client:
        if not self._clients:
            settings = {**_SETTINGS, "max_execution_time": self._timeout}
            self._clients.append(self._embedded(settings) if self._path else self._remote(settings))
        return self._clients[0]

    def _remote(self, settings: dict[str, Any]) -> Client:
        seconds = math.ceil(self._timeout)
        return clickhouse_connect.get_client(
            dsn=self._url,
            interface=urlsplit(self._url or "").scheme,  # The client reads TLS from the port otherwise.
            settings=settings,
            connect_timeout=seconds,
            send_receive_timeout=seconds,
            query_retries=0,
            autogenerate_session_id=False,
        )

    def _embedded(self, settings: dict[str, Any]) -> Client:
        folder = self._path
        try:
            return clickhouse_connect.get_client(interface="chdb", path=str(folder), settings=settings)
        except ImportError:
            raise Unavailable(
                "path needs the embedded engine; run: pip install chdb", code="missing_engine"
            ) from None
        except Error as error:
            if "Cannot lock file" in str(error):
                problem = f"another process has {folder} open, and the embedded engine allows only one"
                fix = "stop that process, or set url to a ClickHouse server"
            elif "different path" in str(error):
                problem = f"cannot open {folder}: the embedded engine allows one folder in a process"
                fix = "give the targets the same path, or run each in its own process with --target"
            else:
                raise Unavailable(describe(error)) from None
            raise Unavailable(f"{problem}; {fix}", code="locked") from None

    @contextmanager
    def _errors(self, inserting: bool = False) -> Iterator[None]:
        try:
            yield
        except Error as error:
            raise failure(error, self._table, inserting) from None
        except OSError as error:  # The client hands rows to the embedded engine in a temporary file.
            raise Unavailable(f"cannot write to {self._table}: {describe(error)}") from None


def _once() -> dict[str, Any]:
    """A replicated table drops an insert that equals a recent one, as the repair of a lost row may."""
    return {"insert_deduplication_token": uuid.uuid4().hex}


def failure(error: Error, table: str, inserting: bool) -> Failure:
    """The engine's text may quote a row or a query, so only that of known outages is passed on."""
    name, text = error.name or "", str(error)
    if error.code is None:
        if inserting and "received HTTP status 413" in text:  # A proxy's. The runtime halves the batch.
            return Reject(f"the row is larger than the proxy before {table} takes", code="too_large")
        code = "unreachable" if isinstance(error, OperationalError) else "unavailable"
        code = "timeout" if "timed out" in text else code
        return Unavailable(f"cannot reach {table}: {describe(error)}", code=code)
    if _IN_VIEW.search(text):
        # The table may have the rows already. Halving the batch would find them stale, and say nothing.
        return Unavailable(
            f"a materialized view of {table} failed with {name}; correct it, and fill it again",
            code="view_failed",
        )
    if name == "TOO_MANY_PARTS" and "Too many partitions for single INSERT" in text:
        return Retry(f"the batch spans too many partitions of {table}", code="too_many_partitions")
    if inserting and (_FAULTS.fullmatch(name) or (name in _FUNCTION_FAULTS and _IN_FUNCTION.search(text))):
        constraint = re.search(r"Constraint `(.*?)` for table", text)
        cause = f"violates the constraint '{constraint[1]}' of" if constraint else f"causes {name} in"
        return Reject(describe(f"the row {cause} {table}"), code=name.lower())
    if name in _OUTAGES:
        code, fix = _OUTAGES[name]
        said = _QUOTES_DATA.split(text.partition("DB::Exception: ")[2])[0].strip(" .:(") or name
        return Unavailable(f"cannot use {table}: {describe(said)}; {fix}", code=code)
    return Unavailable(
        f"cannot use {table}: ClickHouse error {error.code} {name}; its log has the details",
        code=name.lower() or None,
    )
