"""Where the fence of a Redis key is kept, and how it is read. `write.lua` describes its value."""

import functools
import re
from binascii import crc_hqx

from ...schemas.events.event import Event
from ..base import Unavailable

PREFIX = "_laneway:"
FORMAT = 1
SLOTS = 16384
_FENCE = re.compile(rb"1 (\d+) [+-] ([^\0]*)(.*)", re.DOTALL)


def slot_of(key: str) -> int:
    """The Cluster slot: a key is hashed whole, unless it has a tag between braces."""
    tag, closed, _ = key.partition("{")[2].partition("}")
    return crc_hqx((tag if tag and closed else key).encode(), 0) % SLOTS


def fence_key(key: str) -> str:
    """A name that no other key's fence has, in the Cluster slot of `key`."""
    if key and "}" not in key:
        return f"{PREFIX}{{{key}}}"
    tag, closed, _ = key.partition("{")[2].partition("}")
    if not (tag and closed):
        # The whole key is hashed, but cannot stand between braces. A number with its slot stands in.
        tag = str(_slot_tags()[slot_of(key)])
    return f"{PREFIX}{{{tag}}}:{key}"


@functools.cache
def _slot_tags() -> dict[int, int]:
    """The lowest number that hashes to each slot."""
    tags: dict[int, int] = {}
    number = 0
    while len(tags) < SLOTS:
        tags.setdefault(crc_hqx(b"%d" % number, 0) % SLOTS, number)
        number += 1
    return tags


def fence_value(event: Event) -> str:
    return f"1 {event.version} {'-' if event.deleted else '+'} {event.type.lower()}\n{event.tenant or ''}"


def version_in(name: str, fence: bytes, event: Event) -> int | None:
    """The version that a stored fence holds for the event's type and tenant."""
    found = _FENCE.fullmatch(fence)
    if not found:
        raise unreadable(name, fence)
    owner = fence_value(event).split(" ", 3)[3].encode()
    entries = [[found[1], found[2]], *(entry.split(b" ", 1) for entry in found[3].split(b"\0")[1:])]
    return next((int(version) for version, name in entries if name == owner), None)


def owner_of(fence: bytes | None) -> tuple[str, str, bool] | None:
    """The type, in lower case, and the tenant of a key's last record, and whether that is still stored."""
    found = _FENCE.fullmatch(fence or b"")
    if not found:
        return None
    kind, _, tenant = found[2].decode(errors="replace").partition("\n")
    return kind, tenant, found[0].split(b" ", 3)[2] == b"+"


def held_against(fence: bytes | None, event: Event) -> bool:
    owner = owner_of(fence)
    return owner is not None and owner[2] and owner[:2] != (event.type.lower(), event.tenant or "")


def unreadable(name: str, fence: bytes) -> Unavailable:
    stated = re.match(rb"(\d{1,9}) ", fence)
    if stated and int(stated[1]) > FORMAT:
        return Unavailable(
            f"the fence '{name}' has format version {int(stated[1])}, and this release knows up to "
            f"{FORMAT}; upgrade Laneway",
            code="newer_format",
        )
    return Unavailable(f"'{name}' does not hold a fence that Laneway wrote; delete it", code="corrupt_fence")
