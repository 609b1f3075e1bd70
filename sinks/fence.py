"""What a fence says, whichever way a backend stores it, and what it makes of an event.

MongoDB and S3 store a `Fence` as it stands here. Neo4j and Redis have spellings of their own. Where a server
compares the versions itself, only its format is checked here.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from ..schemas.events.event import Event
from .base import APPLIED, NOT_ATTEMPTED, STALE, Outcome, Reject, Unavailable

FORMAT = 1
Stored = TypeVar("Stored")


def owner_of(event: Event) -> tuple[str, str]:
    return event.type.lower(), event.tenant or ""


class Fence(msgspec.Struct, gc=False, omit_defaults=True):
    """The last event of the type and tenant that own a destination."""

    format: int
    version: int
    type: str
    tenant: str = ""
    deleted: bool = False
    others: tuple[tuple[str, str, int], ...] = ()
    """The type, tenant and last version of each other record that was deleted at this destination."""

    @property
    def owner(self) -> tuple[str, str, bool] | None:
        return (self.type, self.tenant, not self.deleted) if self.type else None

    def version_for(self, event: Event) -> int | None:
        if (owner := owner_of(event)) == (self.type, self.tenant):
            return self.version
        return next((other[2] for other in self.others if other[:2] == owner), None) if self.others else None

    def is_past(self, event: Event) -> bool:
        return event.version <= (self.version_for(event) or 0)

    def held_against(self, event: Event) -> bool:
        """Whether a living record of another type or tenant is stored here, and so must stay."""
        return not self.deleted and (self.type, self.tenant) != owner_of(event)

    def advanced(self, event: Event) -> "Fence":
        """After an event that is not stale. Where it is held against the event, that is a delete."""
        owner = owner_of(event)
        others = self.others and tuple(other for other in self.others if other[:2] != owner)
        if self.held_against(event):
            return replace(self, others=(*others, (*owner, event.version)))
        if self.type and owner != (self.type, self.tenant):
            others += ((self.type, self.tenant, self.version),)
        return Fence(FORMAT, event.version, *owner, event.deleted, others)

    def reopened(self, event: Event) -> "Fence | None":
        """The fence that lets this event in again, or None unless it stands at the event's version."""
        if self.version_for(event) != event.version:
            return None
        if (owner := owner_of(event)) == (self.type, self.tenant):
            return replace(self, version=event.version - 1)
        others = tuple((*owner, event.version - 1) if other[:2] == owner else other for other in self.others)
        return replace(self, others=others)


#: Of a destination that no event has reached.
NO_FENCE = Fence(FORMAT, 0, "", deleted=True)


def judge(
    events: Sequence[Event],
    places: Sequence[str | Reject],
    stored: Mapping[str, Fence],
    take: Callable[[int], None],
    held: str,
) -> tuple[list[Outcome], list[tuple[str, Fence]]]:
    """Each event's outcome, and every move of a fence in turn.

    `take` gets the position of each event that is to change its record, and may raise `Reject`. `held` is
    for a `collision`.
    """
    fences, outcomes, moves, stopped = dict(stored), list[Outcome](), [], set[bytes]()
    for position, (event, place) in enumerate(zip(events, places, strict=True)):
        try:
            if event.lane in stopped:
                outcomes.append(NOT_ATTEMPTED)
            elif isinstance(place, Reject):
                raise place
            elif (fence := fences.get(place, NO_FENCE)).is_past(event):
                outcomes.append(STALE)
            else:
                if not fence.held_against(event):
                    take(position)
                elif not event.deleted:
                    raise collision(held)
                fences[place] = fence = fence.advanced(event)
                moves.append((place, fence))
                outcomes.append(APPLIED)
        except Reject as refusal:
            outcomes.append(refusal)
            stopped.add(event.lane)
    return outcomes, moves


def collision(held: str) -> Reject:
    """`held` names the destination, and goes on to say how to keep the two apart."""
    return Reject(f"a record of another tenant or type holds {held}", code="collision")


def require_format(stated: int | str, place: str) -> None:
    if stated > FORMAT if isinstance(stated, int) else stated != str(FORMAT):
        raise Unavailable(
            f"{place} has format version {stated}, and this release knows up to {FORMAT}; upgrade Laneway",
            code="newer_format",
        )


def load_fence(stored: Any, place: str, kind: type[Stored]) -> Stored:
    """The fence in a parsed document. `place` says where an operator finds it."""
    stated = stored.get("format") if isinstance(stored, dict) else None
    if stated == FORMAT:
        try:
            return msgspec.convert(stored, kind)
        except msgspec.ValidationError:
            pass
    raise unreadable(stated, place)


def unreadable(stated: object, place: str) -> Unavailable:
    """For a fence that cannot be read. If it states a newer format, that is raised instead."""
    if isinstance(stated, int):
        require_format(stated, f"the fence in {place}")
    return Unavailable(f"{place} does not hold a fence that Laneway wrote; delete it", code="corrupt_fence")
