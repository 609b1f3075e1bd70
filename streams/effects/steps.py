"""What the life cycle of a call asks of the ledger and of the API, and what it expects back."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec

from ...schemas.events.event import Event
from ...sinks.effect import Call, Intent
from ..rules.steps import Claim

#: A call goes out this soon after asking for its checkpoint, or not at all. A lease is this and the timeout.
SEND_WITHIN = 2.0


class Wanted(NamedTuple):
    """A record whose remote id an event needs."""

    name: str
    target: str
    record: str


class Begin(NamedTuple):
    """Open a checkpoint. Answered by a `Permit`, or by `Unavailable` if it may or may not be open."""

    event: Event
    token: str
    claim: Claim
    needs: Sequence[Wanted]


class Permit(msgspec.Struct):
    verdict: Literal["go", "done", "fenced", "claimed", "late", "needs", "overdue", "cycle"]
    # With "go"
    remote_id: str | None = None
    calls: dict[str, str] = {}
    begun: bool = False
    """The event's own call is done, and only follow-ups remain."""
    needs: list[str | None] = []
    """None only for a confirmed call, which is not sent."""
    doubted_for: float | None = None
    """Seconds since the first earlier try that may have taken effect."""
    confirmed: bool = False
    confirmed_id: str | None = None
    # With "claimed" and "late"
    open_version: int = 0
    lease_left: float = 0
    # With "needs", "overdue" and "cycle"
    missing: int = 0
    waited: float = 0


class Finish(NamedTuple):
    """Answered by a `Receipt`, however long the ledger is down: a result must not be lost."""

    event: Event
    token: str
    kind: Literal["applied", "released", "doubted", "repeatable"]
    """Released: this try did nothing. The last two: it may have, and only the first keeps the checkpoint."""
    calls: Mapping[str, str] | None = None
    remote_id: str | None = None
    complete: bool | None = None
    operation: str | None = None
    """With `result`, where the event's own call was made."""
    result: str | None = None


class Receipt(msgspec.Struct):
    verdict: Literal["stored", "outdated", "conflict"]
    holder: str | None = None
    """The key of the record that has the remote id already."""


class Send(NamedTuple):
    """Answered by a `Reply`, or by a `Failure`. `Later` says that it was not sent."""

    call: Call
    intent: Intent


class Find(NamedTuple):
    """Answered like `Send`, or by None."""

    intent: Intent


EffectStep = Begin | Finish | Send | Find
