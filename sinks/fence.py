"""A destination's fence as a document, for sinks that read it, judge in Python and write it conditionally."""

from typing import Any

import msgspec

from ..schemas.events.event import Event
from .base import Unavailable

FORMAT = 1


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
    def owner(self) -> tuple[str, str, bool]:
        return self.type, self.tenant, not self.deleted

    def version_for(self, event: Event) -> int | None:
        owner = (event.type.lower(), event.tenant or "")
        if owner == (self.type, self.tenant):
            return self.version
        return next((other[2] for other in self.others if other[:2] == owner), None)

    def held_against(self, event: Event) -> bool:
        """Whether a living record of another type or tenant is stored here, and so must stay."""
        return not self.deleted and (self.type != event.type.lower() or self.tenant != (event.tenant or ""))


def is_stale(fence: Fence | None, event: Event) -> bool:
    return fence is not None and event.version <= (fence.version_for(event) or 0)


def advanced(fence: Fence | None, event: Event) -> Fence:
    """The fence after an event that is not stale. Where it is held against the event, that is a delete."""
    owner = (event.type.lower(), event.tenant or "")
    if fence is None:
        return Fence(FORMAT, event.version, *owner, event.deleted)
    others = tuple(other for other in fence.others if other[:2] != owner)
    if fence.held_against(event):
        return msgspec.structs.replace(fence, others=(*others, (*owner, event.version)))
    if owner != (fence.type, fence.tenant):
        others += ((fence.type, fence.tenant, fence.version),)
    return Fence(FORMAT, event.version, *owner, event.deleted, others)


def reopened(fence: Fence | None, event: Event) -> Fence | None:
    """The fence that lets this event in again, or None unless it stands at the event's version."""
    if fence is None or fence.version_for(event) != event.version:
        return None
    owner = (event.type.lower(), event.tenant or "")
    if owner == (fence.type, fence.tenant):
        return msgspec.structs.replace(fence, version=event.version - 1)
    others = tuple((*owner, event.version - 1) if other[:2] == owner else other for other in fence.others)
    return msgspec.structs.replace(fence, others=others)


def load_fence(stored: Any, place: str) -> Fence:
    """The fence in a parsed document. `place` says where an operator finds it."""
    stated = stored.get("format") if isinstance(stored, dict) else None
    if isinstance(stated, int) and stated > FORMAT:
        raise Unavailable(
            f"the fence in {place} has format version {stated}, and this release knows up to {FORMAT}; "
            "upgrade Laneway",
            code="newer_format",
        )
    try:
        return msgspec.convert(stored, Fence)
    except msgspec.ValidationError:
        raise Unavailable(
            f"{place} does not hold a fence that Laneway wrote; delete it", code="corrupt_fence"
        ) from None
