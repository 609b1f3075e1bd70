"""What a trace finds. These are the fields of `laneway trace --json`."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from ...doubts.remedies import Shown

FORMAT = 1
Verdict = Literal["current", "pending", "parked", "discarded", "drifted", "unknown"]


@dataclass(frozen=True)
class Sighting:
    version: int
    operation: str
    time: datetime | None
    partition: int | None = None
    offset: int | None = None


@dataclass(frozen=True)
class Blocker:
    """The first event of the parked lane that holds the record."""

    link_key: str
    type: str | None
    key: str | None
    own: bool
    """Whether it is of the traced record."""
    attempts: int
    error_code: str | None
    error: str | None
    dead_letter: int | None
    in_doubt: bool


@dataclass
class Standing:
    """The record in one target. None stands for "unknown"."""

    verdict: Verdict = "unknown"
    explanation: str = ""
    fix: str | None = None
    state: str | None = None
    reason: str | None = None
    unread: bool | None = None
    """Whether the target has yet to pass the record's last event."""
    held: int | None = None
    blocker: Blocker | None = None
    discarded: int | None = None
    """The dead letter of a discarded event that nothing has overtaken."""
    discarded_version: int | None = None
    version: int | None = None
    """At its fence, or for an effect, of its last call."""
    remote_id: str | None = None
    copy: Literal["equal", "absent", "missing", "different", "orphaned", "expired"] | None = None
    fields: list[str] = field(default_factory=list)
    """Those that differ."""
    backend_error: str | None = None
    doubts: list[Shown] = field(default_factory=list)
    """Of its type in this target."""


@dataclass
class Trace:
    type: str
    key: str
    """As canonical JSON."""
    tenant: str | None
    row_exists: bool | None = None
    """None for a type without a table."""
    link_key: str | None = None
    dirty_marks: int = 0
    relay_behind: bool = False
    """Whether the WAL may have changes that its relay has not read."""
    outbox: list[Sighting] = field(default_factory=list)
    last_event: Sighting | None = None
    searched_all: bool = False
    targets: dict[str, Standing] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    format: int = FORMAT

    @property
    def stations(self) -> list[tuple[str, str]]:
        """What is known before the targets, in words."""
        source = {True: "the row exists", False: "there is no such row", None: "the type has no table"}
        lane = f"; its lane is {self.link_key}" if self.link_key else ""
        outbox = "nothing of it waits" + ", but the relay is behind the WAL" * self.relay_behind
        if self.outbox:
            first = self.outbox[0]
            outbox = f"its {first.operation} at version {first.version} waits, since {_moment(first.time)}"
        if self.dirty_marks:
            outbox += f"; {self.dirty_marks} change(s) to documents of this type are not worked off yet"
        topic = self.errors.get("kafka") or (
            "Kafka retains no event of it" if self.searched_all else "no event of it was found"
        )
        if last := self.last_event:
            topic = (
                f"its last event is the {last.operation} at version {last.version}, of {_moment(last.time)}, "
                f"at offset {last.offset} of partition {last.partition}"
            )
        return [("source", source[self.row_exists] + lane), ("outbox", outbox), ("topic", topic)]


def _moment(time: datetime | None) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if time else "an unknown time"
