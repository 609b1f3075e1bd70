"""A foreign record as it was fetched, and what a format finds in it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from ...runtime.errors import Halt
from ...runtime.kafka import headers_of
from ...schemas.config.sources import OFFSET_BITS
from ...schemas.events.event import Headers, Original
from .history import History

#: Added after a parked record's own headers, with what else is needed to decode it again.
STAMP_HEADER = "laneway_source"
STAMP_FORMAT = 1


class Stamp(msgspec.Struct):
    format: int
    topic: str = ""
    timestamp: int = -1
    epoch: int = 0


def stamp_of(headers: Headers) -> Stamp | None:
    try:
        if headers and headers[-1][0] == STAMP_HEADER:
            return msgspec.json.decode(headers[-1][1] or b"", type=Stamp)
    except msgspec.DecodeError:
        pass
    return None


class Record(NamedTuple):
    key: bytes
    """Empty if it has none."""
    value: bytes | None
    headers: Headers
    partition: int
    offset: int
    timestamp: int
    """In milliseconds, or -1."""
    epoch: int
    gap_until: int = 0
    """If compaction may have removed the records just before it: where its partition ended at that time."""

    @classmethod
    def fetched(cls, message: Any, epoch: int) -> "Record":
        parts = message.key() or b"", message.value(), headers_of(message)
        return cls(*parts, message.partition(), message.offset(), message.timestamp()[1], epoch)

    @classmethod
    def parked(
        cls, key: bytes, value: bytes | None, headers: Headers, partition: int, offset: int
    ) -> "Record":
        if (stamp := stamp_of(headers)) is None:
            raise Halt(
                "it has parked events from the events topic, and now reads a source; give it back its "
                "former types, and make another target for the source"
            )
        if stamp.format > STAMP_FORMAT:
            raise Halt(
                f"a record was parked in format {stamp.format}, and this release knows up to "
                f"{STAMP_FORMAT}; upgrade Laneway"
            )
        return cls(key, value, headers[:-1], partition, offset, stamp.timestamp, stamp.epoch)

    @property
    def position(self) -> int:
        """Rises along a partition, and with the epoch. Versions start at 1."""
        return (self.epoch << OFFSET_BITS) + self.offset + 1

    def original(self, topic: str) -> Original:
        stamp = msgspec.json.encode(Stamp(STAMP_FORMAT, topic, self.timestamp, self.epoch))
        return Original(self.key, self.value, [*self.headers, (STAMP_HEADER, stamp)])


@dataclass(slots=True)
class Content:
    data: dict[str, Any] | None
    """None for a record without a value."""
    headers: Mapping[str, bytes | None]
    deleted: bool = False
    text: bytes | None = None
    """`data` as the producer wrote it, if that is JSON."""
    envelope: dict[str, Any] | None = None
    """Where the version is looked for, if not in `data`."""
    history: History | None = None


class Unusable(ValueError):
    """The record is at fault, or the source's settings are. It parks its lane."""

    def __init__(self, reason: str, code: str = "undecodable", transient: bool = False) -> None:
        super().__init__(reason)
        self.code, self.transient = code, transient
