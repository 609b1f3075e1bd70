"""What a kind of job is. To add one, write a module with a subclass of `Kind`, and name it in KINDS."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, ClassVar, Generic, TypeVar

from ...runtime.errors import LanewayError, suggest
from ...schemas.commands import Refusal
from ..origins.base import Model, Reading

KINDS = {
    "backfill": "repair.job.Backfill",
    "mutate": "mutate.Mutation",
    "verify": "repair.job.Verification",
}
MAX_STEP_KEYS = 4096


class RestartRequired(LanewayError):
    """The job cannot go on as it was begun."""


IntentT = TypeVar("IntentT", bound=Model)
CursorT = TypeVar("CursorT", bound=Model)


@dataclass(frozen=True)
class Step(Generic[CursorT]):
    cursor: CursorT
    keys: int = 0
    """How many it dealt with. The throttle and the progress bar count these."""
    counts: Mapping[str, int] = field(default_factory=dict)
    """Added to the job's."""
    notes: Sequence[str] = ()
    """What its user must be told at the end. The job keeps the first few."""
    total: int | None = None
    """A new estimate of the keys in the whole job."""
    done: bool = False


class Kind(ABC, Generic[IntentT, CursorT]):
    """An instance serves successive steps of one job. What it remembers is only ever a shortcut."""

    Intent: ClassVar[type[Model]]
    Cursor: ClassVar[type[Model]]
    atomic: ClassVar[bool] = False
    """Its step runs inside the transaction that moves the cursor. Any other must be safe to repeat."""
    cancellable: ClassVar[bool] = True
    """Whether it may be cancelled after its first step."""

    def __init__(self, context: Reading, intent: IntentT) -> None:
        """No I/O."""
        self.context, self.intent = context, intent
        self.config, self.source = context.config, context.source

    @abstractmethod
    def shape(self) -> dict[str, Any]:
        """What the job relies on, as JSON, each part under a name such as "the table of 'order'".

        It is frozen at the start and compared at every step. Raises `Refusal` if something is missing.
        """

    @abstractmethod
    def plan(self) -> Step[CursorT]:
        """Check the intent, and give the first cursor and the total. Quick, and without Kafka."""

    @abstractmethod
    def step(self, cursor: CursorT, limit: int) -> Step[CursorT]:
        """Deal with at most `limit` keys. Raises `Waiting` or `RestartRequired`."""

    def close(self) -> None:
        """Release what `step` opened."""


def kind_named(name: object) -> type[Kind[Any, Any]]:
    if not isinstance(name, str) or name not in KINDS:
        raise Refusal(f"no kind of job {name!r:.100}; {suggest(str(name), KINDS)}")
    module, _, attribute = KINDS[name].rpartition(".")
    found: type[Kind[Any, Any]] = getattr(import_module(f"{__package__}.{module}"), attribute)
    return found
