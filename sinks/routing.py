"""One target with a destination for each type, as `table = "public.{type}"` asks for.

Each destination has a sink of its own, which knows nothing of the others but shares their client. A batch is
written in waves: a lane's events stay in one wave for as long as they are of one type.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from ..schemas.events.event import Event
from .base import (
    NOT_ATTEMPTED,
    Failure,
    OptionError,
    Outcome,
    Reject,
    Retry,
    Sink,
    SinkContext,
    Status,
    TargetKind,
)
from .reading import Columns, Readable, StoredKey

TYPE = "{type}"
#: The part of the target's timeout after which a write leaves further destinations to the next.
WRITING_SHARE = 0.25
Answer = TypeVar("Answer")


def is_routed(kind: type[TargetKind], options: BaseModel) -> bool:
    return any(TYPE in getattr(options, name) for name in kind.places)


def place_of(kind: type[TargetKind], options: BaseModel, type: str) -> dict[str, str]:
    return {name: getattr(options, name).replace(TYPE, kind.type_in_name(type)) for name in kind.places}


def parts_for(kind: type[TargetKind], options: BaseModel, context: SinkContext) -> dict[str, Sink]:
    """By type. Raises `OptionError`."""
    parts, owners, context = {}, dict[tuple[str, str], str](), replace(context, shared={})
    for type, key in context.keys.items():
        place = place_of(kind, options, type)
        for name, text in place.items():
            if (other := owners.setdefault((name, text), type)) != type:
                hint = "rename one type" if TYPE in getattr(options, name) else f"put {TYPE} into it"
                raise OptionError(name, f"'{other}' and '{type}' would both go to {text}; {hint}")
        parts[type] = cast(Sink, kind(options.model_copy(update=place), replace(context, keys={type: key})))
    return parts


class Routed(Sink):
    def __init__(self, parts: Mapping[str, Sink], context: SinkContext) -> None:
        self.parts, self._seconds = parts, context.timeout * WRITING_SHARE
        self.first = first = next(iter(parts.values()))
        self.ordered, self.coalesce, self.heal = first.ordered, first.coalesce, first.heal

    def open(self) -> None:
        for part in self.parts.values():
            part.open()

    def close(self) -> None:
        with ExitStack() as closing:
            for part in self.parts.values():
                closing.callback(part.close)

    def write(self, events: Sequence[Event]) -> Sequence[Outcome]:
        outcomes: list[Outcome] = [NOT_ATTEMPTED] * len(events)
        groups, stopped, deadline = _waves(events), set[bytes](), time.monotonic() + self._seconds
        while groups:
            if not (group := [n for n in groups.pop(0) if events[n].lane not in stopped]):
                continue
            answers: Sequence[Outcome]
            try:
                answers = self.write_part(events[group[0]].type, [events[n] for n in group])
            except (Retry, Reject) as failure:  # The runtime's halving would write the other groups again.
                if half := len(group) // 2:
                    groups[:0] = group[:half], group[half:]
                    continue
                answers = [failure]
            for n, outcome in zip(group, answers, strict=True):
                outcomes[n] = outcome
                if outcome is NOT_ATTEMPTED or not isinstance(outcome, Status):
                    stopped.add(events[n].lane)
            if time.monotonic() > deadline:
                break
        return outcomes

    def write_part(self, type: str, events: Sequence[Event]) -> Sequence[Outcome]:
        return self.parts[type].write(events)

    def versions(self, events: Sequence[Event]) -> Sequence[int | None]:
        closed = self.closed()
        return self._ask(
            events, lambda type, its: [None] * len(its) if type in closed else self.parts[type].versions(its)
        )

    def advice(self) -> list[str]:
        return list(dict.fromkeys(line for part in self.usable().values() for line in part.advice()))

    def closed(self) -> Mapping[str, Failure]:
        """The types whose destinations cannot be used until someone acts, with the reason."""
        return {}

    def usable(self) -> dict[str, Sink]:
        closed = self.closed()
        return {type: part for type, part in self.parts.items() if type not in closed}

    def _ask(
        self, events: Sequence[Event], call: Callable[[str, Sequence[Event]], Iterable[Answer]]
    ) -> list[Answer]:
        places, answers = defaultdict(list), dict[int, Answer]()
        for n, event in enumerate(events):
            places[event.type].append(n)
        for type, group in places.items():
            answers.update(zip(group, call(type, [events[n] for n in group]), strict=True))
        return [answers[n] for n in range(len(events))]


class ReadableRouted(Routed, Readable):
    listed: Collection[str] | None = None
    """Set it to spare `keys` the destinations of other types."""

    def read(self, events: Sequence[Event]) -> Sequence[dict[str, Any] | None]:
        return self._ask(events, lambda type, its: self._reader(type).read(its))

    def expected(self, events: Sequence[Event]) -> Sequence[dict[str, Any] | None]:
        return self._ask(events, lambda type, its: self._reader(type).expected(its))

    def confirms(self, events: Sequence[Event]) -> Sequence[bool]:
        return self._ask(events, lambda type, its: self._reader(type).confirms(its))

    def reopen(self, events: Sequence[Event]) -> None:
        for type in {event.type for event in events}:
            self._reader(type).reopen([event for event in events if event.type == type])

    def keys(self, page_size: int) -> Iterator[Sequence[StoredKey]]:
        for type in self.parts if self.listed is None else self.listed:
            for page in self._reader(type).keys(page_size):
                yield [each._replace(type=type) for each in page]

    def columns_by_type(self) -> dict[str, Columns]:
        found = {type: cast(Readable, part).columns() for type, part in self.usable().items()}
        return {type: columns for type, columns in found.items() if columns}

    def _reader(self, type: str) -> Readable:
        if reason := self.closed().get(type):
            raise reason
        return cast(Readable, self.parts[type])


def router_of(sink: Sink) -> Routed | None:
    """Also behind the target's shaping."""
    found = getattr(sink, "inner", sink)
    return found if isinstance(found, Routed) else None


def columns_by_type(sink: Sink, types: Iterable[str]) -> dict[str, Columns]:
    """Of the destination of each type that has columns."""
    if isinstance(router := router_of(sink), ReadableRouted):
        return router.columns_by_type()
    return dict.fromkeys(types, columns) if (columns := cast(Readable, sink).columns()) else {}


def _waves(events: Sequence[Event]) -> list[list[int]]:
    """Positions, in groups of one type each, in an order that keeps every lane's."""
    groups: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
    reached: dict[bytes, tuple[int, str]] = {}
    for n, event in enumerate(events):
        wave, type = reached.get(event.lane, (0, event.type))
        reached[event.lane] = place = wave + (type != event.type), event.type
        groups[place].append(n)
    return [groups[place] for place in sorted(groups, key=lambda place: place[0])]
