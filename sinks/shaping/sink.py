"""Puts a target's `on`, `where`, `transform` and `fields` in front of its sink."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar, cast

from msgspec import structs

from ...schemas.config.settings import TargetSettings
from ...schemas.config.where import Where
from ...schemas.events.event import Event
from ..absent import field_names
from ..base import (
    NOT_ATTEMPTED,
    STALE,
    Failure,
    OptionError,
    Outcome,
    Reject,
    Retry,
    Sink,
    SinkContext,
    TargetKind,
    Unavailable,
)
from ..effect import Effect
from ..options import option
from ..ordering import write_around
from ..reading import Columns, Readable, StoredKey
from ..routing import Routed
from .names import Fields, check_shaping, with_fields
from .selection import WRITES
from .shape import Shape, key_names, rekeyed
from .transform import Transform

#: The part of the target's timeout after which a write shapes no more events, and leaves them to the next.
SHAPING_SHARE = 0.25
Kind = TypeVar("Kind", bound=TargetKind)


@dataclass(frozen=True)
class Shaping:
    shape: Shape
    renamed: Mapping[str, str]
    """The key fields that the sink knows by another name."""
    seconds: float
    batch_bytes: int


class Shaped(Sink):
    def __init__(self, inner: Sink, shaping: Shaping) -> None:
        self.inner, self._shaping = inner, shaping
        self.ordered, self.coalesce, self.heal = inner.ordered, inner.coalesce, inner.heal
        #: What became of the events of the last write. One that was filtered out is a delete.
        self.last: Sequence[Event] = ()
        self._skipped: set[int] = set()  # Of those, by id().

    def open(self) -> None:
        self.inner.open()

    def close(self) -> None:
        self.inner.close()

    def advice(self) -> list[str]:
        return self.inner.advice()

    def versions(self, events: Sequence[Event]) -> Sequence[int | None]:
        return self.inner.versions(self._rekeyed(events))

    def write(self, events: Sequence[Event]) -> Sequence[Outcome]:
        shaped, refused = self._shape(events)
        self.last = shaped
        outcomes = write_around(shaped, refused, self._write) if refused else self._write(shaped)
        if refused:
            outcomes = self._excuse(events, refused, list(outcomes))
        return [*outcomes, *[NOT_ATTEMPTED] * (len(events) - len(shaped))]

    def _shape(self, events: Sequence[Event]) -> tuple[list[Event], dict[int, Failure]]:
        """The front of the batch: a transform may be slow, and may make events far larger than they were."""
        shaped: list[Event] = []
        refused: dict[int, Failure] = {}
        stopped: set[bytes] = set()
        self._skipped = set()
        shape, room = self._shaping.shape, self._shaping.batch_bytes
        deadline = time.monotonic() + self._shaping.seconds
        for event in events:
            if event.lane not in stopped:
                try:
                    room += len(event.payload)
                    if (selected := shape.select(event)) is None:
                        self._skipped.add(id(event))
                    event = selected or event
                except Failure as failure:
                    refused[len(shaped)] = failure
                    stopped.add(event.lane)
                    if isinstance(failure, Unavailable):
                        deadline = 0
                room -= len(event.payload)
            shaped.append(event)
            if room < 0 or time.monotonic() > deadline:
                break
        return shaped, refused

    def _excuse(
        self, events: Sequence[Event], refused: Mapping[int, Failure], outcomes: list[Outcome]
    ) -> list[Outcome]:
        """A replay must not park a lane on a version that the backend has long left behind."""
        failed = [index for index, failure in refused.items() if outcomes[index] is failure]
        fences = self.versions([events[index] for index in failed]) if failed else ()
        for index, fence in zip(failed, fences, strict=True):
            if fence is not None and fence >= events[index].version:
                outcomes[index] = STALE
        return outcomes

    def _write(self, events: Sequence[Event]) -> Sequence[Outcome]:
        if not (skipped := self._skipped):
            return self.inner.write(self._rekeyed(events))
        going = [event for event in events if id(event) not in skipped]
        written = self.inner.write(self._rekeyed(going)) if going else ()
        found = dict(zip(map(id, going), written, strict=True))
        outcomes, stopped = list[Outcome](), set[bytes]()
        for event in events:
            outcomes.append(
                outcome := found.get(id(event), NOT_ATTEMPTED if event.lane in stopped else STALE)
            )
            if outcome is NOT_ATTEMPTED or isinstance(outcome, Failure):
                stopped.add(event.lane)
        return outcomes

    def _rekeyed(self, events: Sequence[Event]) -> Sequence[Event]:
        renamed = self._shaping.renamed
        return [rekeyed(event, renamed) for event in events] if renamed else events


class ReadableShaped(Shaped, Readable):
    def read(self, events: Sequence[Event]) -> Sequence[dict[str, Any] | None]:
        if has_columns(self.inner):  # What it leaves out depends on the fields that it would be given.
            events = [self._as_written(event) for event in events]
        return cast(Readable, self.inner).read(self._rekeyed(events))

    def _as_written(self, event: Event) -> Event:
        """A payload that is only the key just names a record, and is nothing to call a transform with."""
        with suppress(Reject, Retry):
            if field_names(event) - event.key.keys():
                return self._shaping.shape(event)
        return structs.replace(event, deleted=True)

    def expected(self, events: Sequence[Event]) -> Sequence[dict[str, Any] | None]:
        """Raises the `Failure` of an event that cannot be shaped."""
        shaped = [self._shaping.shape(event) for event in events]
        return cast(Readable, self.inner).expected(self._rekeyed(shaped))

    def reopen(self, events: Sequence[Event]) -> None:
        cast(Readable, self.inner).reopen(self._rekeyed(events))

    def columns(self) -> Columns | None:
        return cast(Readable, self.inner).columns()

    def release(self, column: str) -> str:
        return cast(Readable, self.inner).release(column)

    def keys(self, page_size: int) -> Iterator[Sequence[StoredKey]]:
        old = {new: old for old, new in self._shaping.renamed.items()}
        for page in cast(Readable, self.inner).keys(page_size):
            yield [each._replace(key={old.get(k, k): v for k, v in each.key.items()}) for each in page]


def backend_of(sink: Sink) -> Sink:
    """What says how its backend behaves. Of a target with many destinations, it is the first one's."""
    sink = sink.inner if isinstance(sink, Shaped) else sink
    return sink.first if isinstance(sink, Routed) else sink


def has_columns(sink: Sink) -> bool:
    backend = backend_of(sink)
    return isinstance(backend, Readable) and type(backend).columns is not Readable.columns


def has_fences(sink: Sink) -> bool:
    """Whether its backend can say which version of a record it has."""
    return type(backend_of(sink)).versions is not Sink.versions


@dataclass(frozen=True)
class Factory(Generic[Kind]):
    build: Callable[[], Kind]
    shaping: Shaping | None = None

    def shaped(self, sink: Sink) -> Sink:
        wrapper = ReadableShaped if isinstance(sink, Readable) else Shaped
        return wrapper(sink, self.shaping) if self.shaping else sink


def _needs_change(kind: TargetKind) -> bool:
    return isinstance(kind, Effect) and kind.needs_change


def shaped_factory(
    build: Callable[[SinkContext], Kind],
    context: SinkContext,
    settings: TargetSettings,
    columns: Fields,
    max_event_bytes: int,
) -> Factory[Kind]:
    """Check the options and load the user's code now. Raises `OptionError`."""
    check_shaping(context, settings, columns)
    context = with_fields(context, settings, columns)
    plain = not (settings.on or settings.where or settings.transform or settings.fields)
    if plain and not _needs_change(build(context)):
        return Factory(lambda: build(context))

    where = Where(settings.where) if settings.where else None
    with option("fields"):
        renamed = key_fields = key_names(settings.fields or {}, context.keys)
    with option("transform"):
        name = settings.transform
        transform = Transform(context.function("transform", name), name, max_event_bytes) if name else None

    keys = {type_name: [renamed.get(each, each) for each in key] for type_name, key in context.keys.items()}
    seen = with_fields(replace(context, keys=keys), settings, columns)
    try:
        sink = build(seen)
    except OptionError:  # Its templates may use the key's own names.
        if not renamed:
            raise
        seen, renamed, sink = context, {}, build(context)
    columnar = isinstance(sink, Sink) and has_columns(sink)
    on = (settings.on or WRITES) if settings.selects else None
    shape = Shape(
        where, transform, settings.fields, key_fields, context.tabular, columnar, on, _needs_change(sink)
    )
    shaping = Shaping(shape, renamed, context.timeout * SHAPING_SHARE, settings.batch_bytes)
    return Factory(lambda: build(seen), shaping)
