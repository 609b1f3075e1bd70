"""What an effect is: a kind of target whose calls cannot simply be repeated.

An effect only says which calls an event needs, and makes one when asked. The runtime commits a checkpoint
before each call, keeps the links to remote ids, and decides what may be sent again.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ..schemas.events.event import Event, KeyValue
from .base import Failure, TargetKind
from .effect_options import EffectOptions

MAX_RESULT_BYTES = 8192


class Throttled(Failure):
    """The API did nothing, and asks for `seconds` of patience. No attempt is spent."""

    default_code = "throttled"

    def __init__(self, message: str = "", *, seconds: float | None = None) -> None:
        super().__init__(message)
        self.seconds = seconds


@dataclass(frozen=True)
class Intent:
    """An event, and what the ledger knows of its record."""

    event: Event
    remote_id: str | None = None
    needs: Mapping[str, str | None] = field(default_factory=dict)
    """The remote id behind each of the target's `needs`. None where the payload's reference is null."""
    idempotency_key: str = ""
    """The same for every try at this event, and for no other event."""

    @property
    def operation(self) -> Literal["create", "update", "delete"]:
        return "delete" if self.event.deleted else "create" if self.remote_id is None else "update"


@dataclass(frozen=True)
class Call:
    name: str
    """Unique among one event's calls. Follow-ups are remembered under it."""
    digest: str
    """Equal for two calls that would leave the remote side the same: a create, and an update to its state."""
    repeatable: bool = False
    """Sending it twice does no harm."""
    keyed: bool = False
    """It carries the idempotency key, which the API honours for the target's `idempotency_ttl`."""
    request: Any = field(default=None, repr=False)


@dataclass(frozen=True)
class Reply:
    remote_id: str | None = None
    """Links the record. None leaves its link as it is."""
    result: Mapping[str, Any] = field(default_factory=dict)
    """The few values worth keeping, as JSON of at most MAX_RESULT_BYTES. Never a whole response."""


@dataclass(frozen=True)
class Result:
    """A stored success, as a `write_back` function gets it."""

    target: str
    type: str
    key: dict[str, KeyValue]
    tenant: str | None
    version: int
    operation: str
    remote_id: str | None
    result: dict[str, Any]
    connection: Any = field(default=None, repr=False)
    """To the source database, in a transaction that commits when the function returns."""


class Effect(TargetKind):
    """Its async methods all run on one event loop, at most `concurrency` at once, until `aclose`."""

    tombstone = (
        "a link in the ledger with the key, type, tenant and version, and whatever the remote side keeps"
    )
    shares = True
    options: EffectOptions
    links: bool = True
    """Whether a create must give a remote id. Clear it where nothing is ever addressed again."""
    finds: bool = False
    """Whether `find` is implemented."""
    needs_change: bool = False
    """Set it if an update that changed none of the target's fields is to be skipped."""

    @abstractmethod
    def call(self, intent: Intent) -> Call | None:
        """The event's own call, or None if it needs none. No I/O. Raises `Reject`."""

    def follow_ups(self, intent: Intent) -> Sequence[Call]:
        """What follows it, once the record is linked. One whose digest has not changed is not sent again."""
        return ()

    @abstractmethod
    async def send(self, call: Call, intent: Intent) -> Reply:
        """Make the call once. The runtime cancels it after the target's timeout, and is then uncertain.

        `Retry`, `Reject`, `Unavailable` and `Throttled` all say that it certainly took no effect.
        `Uncertain`, or any other exception, says that it may have.
        """

    async def find(self, intent: Intent) -> Reply | None:
        """Look for what an uncertain create may have made. It only reads, and None proves nothing."""
        return None

    async def aclose(self) -> None:
        """Release what `send` and `find` opened."""
