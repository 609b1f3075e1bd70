"""What a sink is: open, write a batch, close. One attempt; the runtime owns retries, order and the ledger."""

import enum
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

from pydantic import BaseModel

from ..runtime.errors import suggest
from ..runtime.functions import load_function
from ..schemas.config.settings import RegistrySettings
from ..schemas.events.event import Event

if TYPE_CHECKING:
    from ..schemas.avro.schema import AvroSchema
    from ..schemas.layout import Layout

Client = TypeVar("Client")


class Status(enum.Enum):
    APPLIED = "applied"
    STALE = "stale"
    """The backend already has this version of the record, or a later one."""
    NOT_ATTEMPTED = "not attempted"
    """Left out because an earlier event of its lane failed."""


APPLIED, STALE, NOT_ATTEMPTED = Status.APPLIED, Status.STALE, Status.NOT_ATTEMPTED


class Failure(Exception):
    """Why a write failed, named by the response it needs. `code` is a short word to group and select by."""

    default_code = "error"

    def __init__(self, message: str = "", *, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code or self.default_code


class Unavailable(Failure):
    """No event could succeed now. The target pauses and probes; no attempt is spent."""

    default_code = "unavailable"


class Retry(Failure):
    """This event may succeed later. Its lane is parked, and an attempt is spent."""

    default_code = "retry"


class Blocked(Retry):
    """Another record or a lock is in the way. It is retried for about `seconds`, in any number of tries."""

    default_code = "blocked"

    def __init__(self, message: str = "", *, code: str | None = None, seconds: float = math.inf) -> None:
        super().__init__(message, code=code)
        self.seconds = seconds


class Reject(Failure):
    """This event cannot succeed until someone acts. It becomes a dead letter at once."""

    default_code = "rejected"


class Uncertain(Reject):
    """The event may or may not have taken effect, and repeating it is not safe. An operator decides."""

    default_code = "uncertain"

    def __init__(self, message: str = "") -> None:
        super().__init__(message)  # No other code: the ledger knows it by this one.


Outcome = Status | Failure


def missing_key(field: KeyError) -> Reject:
    return Reject(f"the record's key has no field {field}", code="missing_key")


class OptionError(ValueError):
    """Raised by a sink's constructor for an option that cannot work."""

    def __init__(self, option: str, problem: object) -> None:
        super().__init__(str(problem))
        self.option = option


@dataclass(frozen=True)
class SinkContext:
    deployment: str
    target: str
    keys: Mapping[str, Sequence[str]]
    """The key fields of each type that the target receives."""
    timeout: float
    """Seconds that one call may take. Set the client's own timeouts to it."""
    folder: Path | None = None
    """Where the configuration file is, if there is one."""
    kafka: Callable[[], Mapping[str, str]] = dict
    """Gives the deployment's own `[kafka]` properties."""
    fields: frozenset[str] | None = None
    """Every field that a payload can have, where that is known."""
    schema: "Callable[[str], AvroSchema | None]" = lambda _: None
    """Gives a type's Avro schema."""
    schema_registry: Callable[[], RegistrySettings | None] = lambda: None
    captured: frozenset[str] = frozenset()
    """The types that have a table, which can gain a column at any time."""
    tabular: frozenset[str] = frozenset()
    """The types whose events are rows, which have every field. See `absent.py`."""
    layouts: "Callable[[], Mapping[str, Layout]]" = dict
    """Reads the columns of those of its types that have a table. Raises `Unavailable`."""
    successor: str | None = None
    """See `rebuilding.py`."""
    shared: dict[object, Any] | None = None
    """What the sinks of one target's destinations have in common, if it has several."""

    def once(self, key: object, make: Callable[[], Client]) -> Client:
        """A client for all those sinks, which are used in turn and closed together."""
        if self.shared is None:
            return make()
        if key not in self.shared:
            self.shared[key] = make()
        return cast(Client, self.shared[key])

    def function(self, option: str, reference: str) -> Callable[..., Any]:
        """Import the user's function that an option names. Raises `OptionError`."""
        try:
            return load_function(reference, self.folder)
        except ValueError as error:
            raise OptionError(option, error) from None

    def require(self, option: str, field: str) -> None:
        """Raises `OptionError` if an option names a field that no payload can have."""
        if self.fields is not None and self.fields.isdisjoint([field, field.partition(".")[0]]):
            raise OptionError(
                option, f"'{field}' is not a field of the payload; {suggest(field, self.fields)}"
            )


class TargetKind(ABC):
    """What a target's `sink` key can name: a `Sink`, or an `Effect`."""

    Options: ClassVar[type[BaseModel]]
    """Its keys in its `[targets.X]` table."""

    loads_code: ClassVar[bool] = False
    """Set it if the constructor imports the user's code. `laneway init` then does not call it."""

    shares: ClassVar[bool] = False
    """Set it if what it is given goes on to others. Its target must then name its `types`."""

    layout: ClassVar[tuple[str, ...]] = ()
    """The options that decide what is stored and where, and so are in the target's fingerprint.

    Never a credential, an address that may hold one, or tuning.
    """

    places: ClassVar[tuple[str, ...]] = ()
    """The options that name its destination. With `{type}` in them, each type gets an instance of its own."""

    tombstone: ClassVar[str] = "whatever its code leaves after a delete"
    """What remains of a deleted record. `laneway erase` prints it after the words "it keeps"."""

    @abstractmethod
    def __init__(self, options: Any, context: SinkContext) -> None:
        """Check the options, without I/O. Raises `OptionError`."""

    @staticmethod
    def type_in_name(type: str) -> str:
        """What `{type}` stands for."""
        return type


class Sink(TargetKind):
    """One kind of backend. An instance is used by one thread at a time, and is not reopened once closed."""

    ordered: bool = False
    """Whether a batch may hold several events of one lane.

    Set it only if `write` is all or nothing, or never applies an event after an earlier one of its lane
    has failed. Either way a batch holds each record once.
    """

    coalesce: bool = True
    """Whether the last of a record's adjacent versions in a batch may stand for them all.

    If that one fails, the earlier ones are written after it has been tried. Clear this where that matters.
    """

    heal: bool = True
    """Clear it if every event must be written: no later version then stands in for an earlier one, ever."""

    interval: float = 0.0
    """The least seconds between batches that are not full. Set it where each write has a lasting cost."""

    turn: int = 200
    """The most events in one write of a job. Raise it where live writes need not wait behind that."""

    embedded: bool = False
    """Set it if only one process can open the backend. A job then writes through the target's worker."""

    @abstractmethod
    def open(self) -> None:
        """Connect and check the destination. Raises `Unavailable`, naming the cause and the fix."""

    @abstractmethod
    def write(self, events: Sequence[Event]) -> Sequence[Outcome]:
        """Return one outcome for each event, in order, or raise one `Failure` for the whole batch.

        After a raised `Retry` or `Reject` the runtime halves the batch until it finds the event at fault.
        After `Unavailable` it closes this instance and opens another.
        """

    @abstractmethod
    def close(self) -> None: ...

    def versions(self, events: Sequence[Event]) -> Sequence[int | None]:
        """Optional: the version at each event's fence, or None where there is none.

        It lets the runtime release a lane whose failed record has since been written through another lane.
        """
        return [None] * len(events)

    def advice(self) -> list[str]:
        """Optional: what `laneway check` warns of, each with its fix. It follows `open`, and only reads."""
        return []
