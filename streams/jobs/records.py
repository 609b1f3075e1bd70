"""A job and its receipts, as callers see them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from ...schemas.commands import Refusal
from ..origins.base import Model

State = Literal["active", "completed", "restart_required", "cancelled"]


class Conflict(Refusal):
    """An id or an idempotency key was used before, for something else."""


class StaleSequence(Refusal):
    """The job is not at the expected sequence."""


class UnreadableJob(Refusal):
    """The job's record is corrupt, or from a later release."""


class Progress(Model):
    cursor: dict[str, Any]
    keys: int = 0
    total: int | None = None
    counts: dict[str, int]
    notes: tuple[str, ...] = ()


class StepReceipt(Model):
    job: str
    sequence: int
    """The one that the next step must expect."""
    state: State
    reason: str | None = None
    keys: int
    counts: dict[str, int]


@dataclass(frozen=True)
class Job:
    id: str
    uid: UUID
    kind: str
    intent: dict[str, Any]
    shape: dict[str, Any]
    progress: Progress
    sequence: int
    state: State
    reason: str | None
    """Why it ended early, or what it is waiting for."""
    paused: bool
    rate: int | None
    """The throttle, in keys a second."""
    actor: str | None
    started_at: datetime
    changed_at: datetime
    speed: float | None
    """Keys a second over its last steps."""
    running: bool
    """Whether a process has taken it up."""

    @property
    def runnable(self) -> bool:
        return self.state == "active" and not self.paused
