"""The client, the two collections, and transactions that are run again when they lose to another."""

import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from pymongo import MongoClient, ReadPreference, WriteConcern, errors
from pymongo.client_session import ClientSession
from pymongo.read_concern import ReadConcern

from ...runtime.backoff import Backoff
from ..base import OptionError, SinkContext, Unavailable
from .errors import is_conflict, outage

FENCE_PREFIX = "_laneway."
CONNECT_TIMEOUT_SECONDS = 3
#: How long a transaction of this sink's must have been silent before a writer that it blocks ends it.
ABANDONED_SECONDS = 5.0
_URL = re.compile(r"mongodb(\+srv)?://([^@/?#]*@)?[^@/?#]+(/[^@]*|\?[^@]*)?")
_NAMESPACE_EXISTS = 48

Document = dict[str, Any]
Result = TypeVar("Result")


def check_url(url: str) -> str:
    try:
        # An unescaped '@', '/', '?' or '#' moves a piece of the password to where errors would show it.
        valid = _URL.fullmatch(url) is not None
        if valid:
            MongoClient[Document](url, connect=False).close()
    except OSError as error:
        raise ValueError(f"cannot read a file that it names: {error.strerror}") from None
    except (ValueError, TypeError, errors.PyMongoError):
        valid = False
    if not valid:
        raise ValueError(
            "write a MongoDB address such as mongodb://user:password@host:27017/database, "
            "with special characters in the password percent-encoded"
        )
    return url


class Connection:
    """Connects at the first call."""

    def __init__(self, url: str, database: str | None, collection: str, context: SinkContext) -> None:
        self._timeout = timeout = context.timeout
        name = collection if context.shared is None else f"{context.deployment}.{context.target}"
        self._app = f"laneway sink {name}".encode()[:128].decode(errors="ignore")
        client = partial(
            MongoClient[Document],
            url,
            connect=False,
            appname=self._app,
            retryReads=False,
            retryWrites=False,
            socketTimeoutMS=timeout * 1000,
            connectTimeoutMS=min(timeout, CONNECT_TIMEOUT_SECONDS) * 1000,
            serverSelectionTimeoutMS=min(timeout, CONNECT_TIMEOUT_SECONDS) * 1000,
            datetime_conversion="DATETIME_AUTO",
        )
        self._client = context.once("client", client)
        try:
            # Whatever url says: a write that a failover undoes would never be sent again.
            self._db = self._client.get_database(
                database,
                read_preference=ReadPreference.PRIMARY,
                read_concern=ReadConcern("majority"),
                write_concern=WriteConcern("majority", wtimeout=max(1, int(timeout * 1000))),
            )
        except (errors.ConfigurationError, errors.InvalidName):
            raise OptionError(
                "database", "name one here or at the end of url, without '.', '$', '/' or spaces"
            ) from None
        try:
            self.data, self.fences = self._db[collection], self._db[FENCE_PREFIX + collection]
        except errors.InvalidName as error:
            raise OptionError("collection", error) from None

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def outages(self) -> Iterator[None]:
        try:
            yield
        except errors.PyMongoError as error:
            raise outage(error, self.data.full_name) from None

    def prepare(self) -> None:
        """Check the server, and create what is missing unless that would hide a loss."""
        hello = self._db.command("hello")
        if "setName" not in hello and hello.get("msg") != "isdbgrid":
            raise Unavailable(
                "this MongoDB is a standalone server, which has no transactions; start it with --replSet "
                "and run rs.initiate(), for which one member is enough",
                code="unsupported",
            )
        if not hello["isWritablePrimary"]:
            raise errors.NotPrimaryError("the server is not a primary")
        # The fences come second, so they are there alone only if the collection was dropped.
        if self.fences.name not in self._existing():
            for collection in (self.data, self.fences):
                try:
                    self._db.create_collection(collection.name)
                except errors.CollectionInvalid:
                    pass  # It is there already.
                except errors.OperationFailure as error:
                    if error.code != _NAMESPACE_EXISTS:
                        raise
        self.require_collections()

    def require_collections(self) -> None:
        """A write would quietly create a dropped collection, without its records, indexes or validator."""
        found, name = self._existing(), self.data.full_name
        if self.data.name not in found:
            raise Unavailable(
                f"the collection {name} is missing; restore it, or to start afresh drop its fences in "
                f"{self.fences.full_name} too, and the target fills itself",
                code="missing_collection",
            )
        if self.fences.name not in found:
            raise Unavailable(f"{self.fences.full_name} was dropped; it starts empty", code="missing_fences")
        kind, options = found[self.data.name]["type"], found[self.data.name]["options"]
        if kind != "collection" or options.get("capped"):
            raise Unavailable(
                f"{name} is a view, or a capped or time series collection; name an ordinary collection",
                code="unsupported",
            )
        if "collation" in options:
            raise Unavailable(
                f"{name} has a default collation, under which different keys can be one _id; create it "
                "without, and give the collation to your own indexes",
                code="unsupported",
            )

    def transact(self, work: Callable[[ClientSession], Result]) -> Result:
        """Run `work` in a transaction, and again while it conflicts. The client's errors pass through."""
        deadline, backoff = time.monotonic() + self._timeout, Backoff(0.005, 0.5)
        while True:
            try:
                with (
                    self._client.start_session(causal_consistency=False) as session,
                    session.start_transaction(
                        ReadConcern("snapshot"), self._db.write_concern, ReadPreference.PRIMARY
                    ),
                ):
                    return work(session)
            except errors.PyMongoError as error:
                if not is_conflict(error):
                    raise
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"another transaction keeps documents of {self.data.full_name} locked; end it, or raise "
                    "the target's timeout",
                    code="timeout",
                )
            time.sleep(random.uniform(0, backoff.next()))
            if backoff.last > 0.05:
                self._end_abandoned()

    def _end_abandoned(self) -> None:
        # A transaction outlives its connection, so a killed or frozen worker's locks would stay for a
        # minute. Aborting is always safe: a writer that was only slow runs its batch again.
        silent = {"appName": self._app, "transaction.timeInactiveMicros": {"$gt": ABANDONED_SECONDS * 1e6}}
        pipeline: list[Document] = [{"$currentOp": {"idleSessions": True}}, {"$match": silent}]
        with suppress(errors.OperationFailure):  # Where that is forbidden, the server's own limit ends it.
            if sessions := [{"id": it["lsid"]["id"]} for it in self._client.admin.aggregate(pipeline)]:
                self._client.admin.command("killSessions", sessions)

    def _existing(self) -> dict[str, Any]:
        names = {"name": {"$in": [self.data.name, self.fences.name]}}
        return {found["name"]: found for found in self._db.list_collections(filter=names)}
