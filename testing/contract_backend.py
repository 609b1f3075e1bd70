"""What the contract suite needs of a backend, and the small stand-in for the runtime that drives its sink."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import pytest

from ..schemas.events.event import Event, KeyValue
from ..schemas.events.wire import make_event
from ..sinks.base import NOT_ATTEMPTED, Failure, Outcome, Reject, Retry, Sink, SinkContext, Unavailable
from ..sinks.reading import Readable, StoredKey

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

    @property
    def reader(self) -> Readable:
        assert isinstance(self.sink, Readable), "set `readable = False` on the test class, and no `losses`"
        return self.sink

    def listed(self, page_size: int = 7) -> list[StoredKey]:
        return [stored for page in self.reader.keys(page_size) for stored in page]

    def race(self, rounds: int, turn: Callable[[int, int, Sink], None]) -> None:
        """In each round, two sinks begin their `turn` at once. It gets the round, the side and the sink."""
        start = threading.Barrier(2, timeout=60)

        def run(side: int, sink: Sink) -> None:
            try:
                for number in range(rounds):
                    start.wait()
                    turn(number, side, sink)
            except threading.BrokenBarrierError:
                if not failed:  # Otherwise the other writer says why.
                    raise
            except BaseException:
                failed.append(side)
                start.abort()
                raise

        failed: list[int] = []
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(run, (0, 1), (self.sink, self.open())))

    def state(self) -> list[tuple[str, int]]:
        """The `id` and `n` of every record."""
        return sorted((str(record["id"]), record["n"]) for record in self.backend.records())


def deliver(sink: Sink, events: Sequence[Event]) -> list[Outcome]:
    """Keeps the runtime's promises to a sink. Raises `Unavailable`, also where the sink returned it."""
    if not events:
        return []
    try:
        if not sink.ordered and len({event.lane for event in events}) < len(events):
            raise Retry
        outcomes = list(sink.write(list(events)))
    except (Retry, Reject) as failure:
        if not (half := len(events) // 2):
            return [failure]
        front = deliver(sink, events[:half])
        stopped = {event.lane for event, it in zip(events, front, strict=False) if isinstance(it, Failure)}
        rest = iter(deliver(sink, [event for event in events[half:] if event.lane not in stopped]))
        return front + [NOT_ATTEMPTED if event.lane in stopped else next(rest) for event in events[half:]]
    assert len(outcomes) == len(events), "a sink returns one outcome for each event"
    for outcome in outcomes:
        if isinstance(outcome, Unavailable):
            raise outcome
    return outcomes


def insist(sink: Sink, events: Sequence[Event]) -> list[Outcome]:
    """Deliver them again, a few times, while any is to be retried."""
    for _ in range(5):
        outcomes = deliver(sink, events)
        if not any(isinstance(outcome, Retry) for outcome in outcomes):
            break
    return outcomes


MakeTarget = Callable[..., Target]


class Fixtures:
    @pytest.fixture
    def make_target(self, backend: Backend) -> Iterator[MakeTarget]:
        with ExitStack() as cleanup:
            yield lambda key=("id",), per_tenant=False: Target(backend, key, per_tenant, cleanup)

    @pytest.fixture
    def target(self, make_target: MakeTarget) -> Target:
        return make_target()
