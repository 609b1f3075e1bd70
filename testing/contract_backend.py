"""What the contract suite needs of a backend, and the small stand-in for the runtime that drives its sink."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import pytest

from ..schemas.events.event import Event, KeyValue
from ..schemas.events.wire import make_event
from ..sinks.base import NOT_ATTEMPTED, Failure, Outcome, Reject, Retry, Sink, SinkContext, Unavailable

#: The payload fields that the suite writes, with the Postgres type that each would have come from.
FIELDS = {
    "n": "bigint",
    "text": "text",
    "amount": "numeric",
    "ratio": "double precision",
    "moment": "timestamptz",
    "blob": "bytea",
    "tags": "text[]",
    "mood": "enum ('calm', 'cross')",
    "document": "jsonb",
}
OUTAGES = ("down", "frozen", "full", "read_only", "password", "missing")
LOSSES = ("emptied", "recreated")
WRONG_PASSWORD = "not-the-password"
TYPES = ("order", "invoice")


class Backend(ABC):
    """One test's part of a real backend."""

    sink: type[Sink]
    destination = ""
    """The name of the table, index or bucket, which the sink must give when that is missing."""

    @abstractmethod
    def create(self, key: Sequence[str], per_tenant: bool) -> Mapping[str, Any]:
        """Make an empty destination for the text fields `key` and for `FIELDS`. It is called once.

        Returns the sink's options as they stand in laneway.toml. With `per_tenant`, they are those under
        which two tenants can use one key.
        """

    @abstractmethod
    def records(self) -> Sequence[Mapping[str, Any]]:
        """Every record that a reader sees now, key fields included, read without the sink.

        A value may be as JSON has it or as the client returns it. None counts as absent.
        """

    @abstractmethod
    def restart(self) -> None:
        """Stop the backend and start it again on the same data."""

    @abstractmethod
    def outage(self, kind: str) -> AbstractContextManager[Mapping[str, Any] | None]:
        """Cause one of the test class's `outages` for the length of a block.

        Where it lies in the options, as with `WRONG_PASSWORD`, yield those that change.
        """

    def spoil(self, id: str) -> Mapping[str, Any]:
        """Payload fields with which a write of the record `id` fails. It may prepare the backend for that."""
        return {"n": "not a number"}

    def add_foreign(self) -> None:  # noqa: B027
        """Store something that cannot be this target's, where the destination is shared, as a bucket is."""

    def lose(self, kind: str) -> None:
        """Cause one of the test class's `losses`: remove every record by hand, with or without the fences."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `lose` for the loss '{kind}'")


def put(id: KeyValue, version: int, data: Mapping[str, Any] | bytes | None = None, **more: Any) -> Event:
    """An upsert. Unless `data` is given, its field `n` is its version."""
    fields = {"n": version} if data is None else data
    return make_event(more.pop("type", TYPES[0]), {"id": id}, version, fields, **more)


def delete(id: KeyValue, version: int, **more: Any) -> Event:
    return put(id, version, {}, deleted=True, **more)


class Target:
    """A destination, and sinks that are given batches as the runtime would give them."""

    def __init__(self, backend: Backend, key: Sequence[str], per_tenant: bool, cleanup: ExitStack) -> None:
        self.backend = backend
        self._key, self._cleanup = key, cleanup
        self._options = backend.create(key, per_tenant)
        self.sink = self.open()

    def open(self, changes: Mapping[str, Any] | None = None, timeout: float = 30) -> Sink:
        kind = self.backend.sink
        options = kind.Options.model_validate({**self._options, **(changes or {})})
        sink = kind(options, SinkContext("contract", "target", dict.fromkeys(TYPES, self._key), timeout))
        self._cleanup.callback(sink.close)
        sink.open()
        return sink

    def reopen(self) -> None:
        self.sink.close()
        self.sink = self.open()

    def write(self, *events: Event) -> list[Outcome]:
        return deliver(self.sink, events)

    def state(self) -> list[tuple[str, int]]:
        """The `id` and `n` of every record."""
        return sorted((str(record["id"]), record["n"]) for record in self.backend.records())


def deliver(sink: Sink, events: Sequence[Event]) -> list[Outcome]:
    """Keeps the runtime's promises to a sink. Raises `Unavailable`, also where the sink returned it."""
    stopped: set[bytes] = set()

    def write(batch: Sequence[Event]) -> list[Outcome]:
        going = [event for event in batch if event.lane not in stopped]
        if not going:
            return [NOT_ATTEMPTED] * len(batch)
        outcomes: Sequence[Outcome]
        try:
            if not sink.ordered and len({event.lane for event in going}) < len(going):
                raise Retry
            outcomes = sink.write(going)
        except (Retry, Reject) as failure:
            half = len(going) // 2
            outcomes = write(going[:half]) + write(going[half:]) if half else [failure]
        assert len(outcomes) == len(going), "a sink returns one outcome for each event"
        for event, outcome in zip(going, outcomes, strict=True):
            if isinstance(outcome, Unavailable):
                raise outcome
            if isinstance(outcome, Failure):
                stopped.add(event.lane)
        found = dict(zip(map(id, going), outcomes, strict=True))
        return [found.get(id(event), NOT_ATTEMPTED) for event in batch]

    return write(events)


MakeTarget = Callable[..., Target]


class Fixtures:
    @pytest.fixture
    def make_target(self, backend: Backend) -> Iterator[MakeTarget]:
        with ExitStack() as cleanup:
            yield lambda key=("id",), per_tenant=False: Target(backend, key, per_tenant, cleanup)

    @pytest.fixture
    def target(self, make_target: MakeTarget) -> Target:
        return make_target()
