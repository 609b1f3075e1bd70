"""`manage = true`: destinations that are made from their types' columns, and follow them.

A destination is brought up to date when it is opened, whenever the runtime looks at its columns, and before
an event is given up on. The rows that were written meanwhile are left to the doubt that a migration opens.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple, cast

from ..schemas.events.event import Event
from ..schemas.layout import Layout
from .absent import field_names
from .base import NOT_ATTEMPTED, STALE, Blocked, Failure, Outcome, Reject, Sink, SinkContext, Unavailable
from .fence import FORMAT, require_format
from .reading import Columns
from .routing import ReadableRouted

MANAGE = "Have Laneway create it from the source's columns, and follow them."
_MARK = re.compile(r'\{"laneway":.*?\}')


class Obstacle(NamedTuple):
    problem: str
    """It ends with the way out."""
    stops: bool = False
    """Whether nothing may be written to the destination meanwhile."""


_OUTDATED = Obstacle("its key has changed; restart the target's workers", True)


class Changes(NamedTuple):
    statements: Sequence[str] = ()
    obstacle: Obstacle | None = None


class Manageable(ABC):
    """A further base class for a `Sink` with the option `manage`. Its methods need no `open`."""

    indexes_on_write: ClassVar[bool] = False
    """Set it if a field that is written before its column is there looks right, and cannot be found."""

    @abstractmethod
    def changes(self, layout: Layout) -> Changes:
        """What `follow` would do. Raises `Unavailable`."""

    @abstractmethod
    def follow(self, layout: Layout) -> Obstacle | None:
        """Create or change the destination, as far as that is possible. Raises `Unavailable`."""


class Owner:
    """The mark on a destination that Laneway has created, and the words for what it cannot do there."""

    def __init__(self, context: SinkContext, place: str) -> None:
        self._context, self._place, self._type = context, place, next(iter(context.keys))
        self.mark = {"laneway": FORMAT, "deployment": context.deployment, "type": self._type.lower()}
        self.comment = f"Laneway manages this table. {json.dumps(self.mark)}"

    @staticmethod
    def mark_in(comment: str | None) -> Mapping[str, object] | None:
        found = _MARK.search(comment or "")
        return json.loads(found[0]) if found else None

    def rival(self, mark: Mapping[str, object]) -> Obstacle | None:
        require_format(str(mark.get("laneway")), self._place)
        if mark == self.mark:
            return None
        whose = f"the type '{mark.get('type')}' of the deployment '{mark.get('deployment')}'"
        return Obstacle(f"{self._place} was made for {whose}; drop it, or give the target another", True)

    def rebuild(self, problem: str, stops: bool = False) -> Obstacle:
        command = f"laneway rebuild --target {self._context.target} --type {self._type}"
        return Obstacle(f"{problem}; run `{command}`", stops)


class Managing(ReadableRouted):
    def __init__(self, parts: Mapping[str, Sink], context: SinkContext) -> None:
        super().__init__(parts, context)
        self._context = context
        self._followed: dict[str, Layout] = {}
        self._opened: set[str] = set()
        self._met = {type: set[str]() for type in parts}
        self.obstacles: dict[str, Obstacle] = {}

    def open(self) -> None:
        self._follow(self.parts)

    def changes(self) -> dict[str, Changes]:
        """It needs no `open`, and changes nothing."""
        layouts = self._context.layouts()
        return {type: cast(Manageable, self.parts[type]).changes(it) for type, it in layouts.items()}

    def closed(self) -> Mapping[str, Failure]:
        stopped = {type: it.problem for type, it in self.obstacles.items() if it.stops}
        return {type: Unavailable(problem, code="unfollowed") for type, problem in stopped.items()}

    def write_part(self, type: str, events: Sequence[Event]) -> Sequence[Outcome]:
        key = set(self._context.keys[type])
        if any(event.key.keys() != key for event in events):
            self._follow([type])
            if self.obstacles.get(type) != _OUTDATED:
                # They are from before the key changed, which has opened a doubt. No row is theirs any more.
                current = [event for event in events if event.key.keys() == key]
                outcomes = iter(self.write_part(type, current) if current else ())
                return [next(outcomes) if event.key.keys() == key else STALE for event in events]
        if cast(Manageable, self.first).indexes_on_write and not self._met[type].issuperset(
            names := set().union(*map(field_names, events))
        ):
            self._follow([type])
            self._met[type] |= names
        if (obstacle := self.obstacles.get(type)) and obstacle.stops:
            return _each_lane(events, Blocked(obstacle.problem, code="unfollowed"))
        try:
            written = super().write_part(type, events)
        except Reject as refusal:
            raise self._excuse(type) or refusal from None
        if any(isinstance(each, Reject) for each in written) and (excuse := self._excuse(type)):
            return [excuse if isinstance(each, Reject) else each for each in written]
        return written

    def columns_by_type(self) -> dict[str, Columns]:
        self._follow(self.parts)
        found = super().columns_by_type()
        for type, columns in found.items():
            layout = self._followed.get(type)
            if layout and layout.fields.keys() - {*layout.key, layout.tenant} - columns.present:
                del self._followed[type]  # Someone has dropped a column, or followed an older layout.
        nothing = Columns(frozenset(), frozenset())
        return {
            type: found.get(type, nothing)._replace(obstacle=self.obstacles.get(type, Obstacle("")).problem)
            for type in self.parts
        }

    def _excuse(self, type: str) -> Blocked | None:
        """An event that does not fit is not at fault if its destination is behind."""
        before = self._followed.get(type)
        if type not in self.obstacles:
            self._follow([type])
        if obstacle := self.obstacles.get(type):
            return Blocked(obstacle.problem, code="unfollowed")
        if self._followed.get(type) != before:
            return Blocked("its destination has just followed a migration", code="unfollowed")
        return None

    def _follow(self, types: Iterable[str]) -> None:
        layouts = self._context.layouts()
        for type in types:
            part, layout = self.parts[type], layouts.get(type)
            obstacle = self.obstacles.get(type)
            if layout is None:
                gone = Obstacle("its table, key or query is broken; mend that, or run `laneway init`", True)
                obstacle = obstacle if type in self._opened else gone
            elif set(layout.key) != set(self._context.keys[type]):
                obstacle = _OUTDATED
            elif obstacle or layout != self._followed.get(type):
                obstacle = cast(Manageable, part).follow(layout)
                self._followed[type] = layout
            self.obstacles.pop(type, None)
            self.obstacles |= {type: obstacle} if obstacle else {}
            if type not in self._opened and not (obstacle and obstacle.stops):
                part.open()
                self._opened.add(type)


def _each_lane(events: Sequence[Event], failure: Failure) -> list[Outcome]:
    first = {event.lane: event for event in reversed(events)}
    return [failure if first[event.lane] is event else NOT_ATTEMPTED for event in events]
