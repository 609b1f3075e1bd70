"""A Neo4j driver whose every call ends in time, and whose errors are named by the response they need."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from neo4j import WRITE_ACCESS, AsyncGraphDatabase, AsyncSession, Query
from neo4j._exceptions import BoltError  # A garbled answer raises it, and no public class covers it.
from neo4j.exceptions import DriverError, Neo4jError

from ...runtime.errors import describe
from ..base import Failure, Reject, Unavailable
from .options import Neo4jOptions

Result = TypeVar("Result")
#: Runs a statement on `$rows`, and returns the list that it collects, if any. With no rows it does nothing.
Run = Callable[[str, Sequence[Any]], Awaitable[list[Any]]]
CLOSE_TIMEOUT_SECONDS = 1
MAX_DEADLOCK_TRIES = 5

# The driver logs each failure, and at its lowest level every parameter. The runtime reports failures.
logging.getLogger("neo4j").setLevel(logging.CRITICAL)

_READ_ONLY = "read_only", "point url at a server that takes writes, with neo4j:// for a cluster"
_WAITED = "timeout", "end the transaction that holds the lock, or raise the target's timeout"
_MEMORY = "full", "lower the target's batch_size, or give the server more memory"
_PASSWORD = "authentication", "correct the target's user and password"
#: By the last part of the status code.
_CAUSES = {
    "Unauthorized": _PASSWORD,
    "AuthenticationRateLimit": _PASSWORD,
    "CredentialsExpired": _PASSWORD,
    "AuthorizationExpired": _PASSWORD,
    "TokenExpired": _PASSWORD,
    "Forbidden": ("permission_denied", "grant that right to the target's user"),
    "DatabaseNotFound": ("missing_database", "create it, or correct the target's database"),
    "ForbiddenOnReadOnlyDatabase": _READ_ONLY,
    "WriteOnReadOnlyAccessDatabase": _READ_ONLY,
    "NotALeader": _READ_ONLY,
    "TransactionTimedOut": _WAITED,
    "TransactionTimedOutClientConfiguration": _WAITED,
    "LockAcquisitionTimeout": _WAITED,
    "LockClientStopped": _WAITED,
    "MemoryPoolOutOfMemoryError": _MEMORY,
    "TransactionOutOfMemoryError": _MEMORY,
    "TransactionMemoryLimit": _MEMORY,
    "OutOfMemoryError": _MEMORY,
    "DeadlockDetected": ("deadlock", "look for another writer of these nodes"),
}


class Connection:
    """It drives the asynchronous driver: the blocking one waits for a silent server as long as that said.

    Reads ask for write access too, which leads them to a cluster's leader. A follower may lag, and bookmarks
    would not help: another process made the writes that a comparison must see.
    """

    def __init__(self, options: Neo4jOptions, timeout: float) -> None:
        self._options, self._timeout = options, timeout
        self._loop = asyncio.new_event_loop()
        self._driver = AsyncGraphDatabase.driver(
            options.url,
            auth=(options.user, options.password) if options.password else None,
            connection_timeout=timeout,
            max_transaction_retry_time=0,
            telemetry_disabled=True,
            notifications_min_severity="OFF",
        )

    def close(self) -> None:
        if not self._loop.is_closed():
            with suppress(Failure):
                self._wait(self._driver.close(), CLOSE_TIMEOUT_SECONDS)
                self._wait(asyncio.sleep(0))  # A transport closes its socket in the loop's next turn.
            self._loop.close()

    def transact(self, work: Callable[[Run], Awaitable[Result]]) -> Result:
        """All or nothing. The server ends it after the timeout, so a frozen worker loses its locks."""

        async def attempt() -> Result:
            async with (
                self._session() as session,
                await session.begin_transaction(timeout=self._timeout) as transaction,
            ):

                async def run(statement: str, rows: Sequence[Any]) -> list[Any]:
                    if not rows:
                        return []
                    record = await anext(aiter(await transaction.run(statement, rows=rows)), None)
                    return list(record[0]) if record else []

                return await work(run)

        for _ in range(MAX_DEADLOCK_TRIES - 1):
            try:
                return self._wait(attempt())
            except Unavailable as error:
                if error.code != "deadlock":
                    raise
        return self._wait(attempt())

    def pages(self, statement: str, size: int) -> Iterator[list[Any]]:
        """The first column of a long result. The server makes each page when it is asked for it."""
        session = self._session(fetch_size=size)
        try:
            result = self._wait(session.run(Query(statement, timeout=0)))
            while records := self._wait(result.fetch(size)):
                yield [record[0] for record in records]
        finally:
            if not self._loop.is_closed():
                with suppress(Failure):
                    self._wait(session.close())

    def _session(self, **more: Any) -> AsyncSession:
        return self._driver.session(database=self._options.database, default_access_mode=WRITE_ACCESS, **more)

    def _wait(self, call: Awaitable[Result], seconds: float | None = None) -> Result:
        where = f"the database '{self._options.database}' at {self._options.url}"
        try:
            return self._loop.run_until_complete(asyncio.wait_for(call, seconds or self._timeout))
        except TimeoutError:
            problem = f"{where} did not answer in time; check it and its locks, or raise the target's timeout"
            raise Unavailable(problem, code="timeout") from None
        except Neo4jError as error:
            raise _failure(where, (error.code or "").rpartition(".")[2], error.message or "") from None
        except (DriverError, BoltError, OSError) as error:
            raise Unavailable(f"cannot reach {where}: {describe(error)}", code="unreachable") from None


def _failure(where: str, status: str, message: str) -> Failure:
    if status == "ConstraintValidationFailed":  # The message goes on to quote the value.
        rule = re.sub(r"^\w+\(\d+\)", "a node or relationship", message.partition(" = ")[0])
        return Reject(describe(f"a constraint refused the record: {rule}"), code="constraint_violation")
    if "too large to index" in message:
        schema = re.search(r"schema=(\(.*?\))", message)
        return Reject(
            f"a key or property is too long for the index on {schema[1] if schema else 'it'}; shorten it",
            code="too_large",
        )
    if status in ("TokenNameError", "TokenLengthError"):
        return Reject("a field has a name that Neo4j refuses; rename it", code="invalid_value")
    if status == "ConstraintCreationFailed":  # So may this one.
        return Unavailable(
            f"cannot make a label's key unique in {where}; remove the nodes that share a key",
            code="missing_index",
        )
    code, fix = _CAUSES.get(status, ("unavailable", "see the server's logs"))
    return Unavailable(describe(f"cannot use {where}: {message} ({status}); {fix}"), code=code)
