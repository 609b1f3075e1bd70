"""The commands of the admin topic that concern jobs, and their receipts."""

from typing import Annotated, Any, Literal, Self

import msgspec
from pydantic import BaseModel, ConfigDict, Field, StrictInt, model_validator

from .commands import Label, Receipt
from .config.settings import AnyCase

_encode = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


class JobCommand(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    id: Label
    command: Annotated[Literal["job"], AnyCase] = "job"
    action: Annotated[Literal["start", "show", "pause", "resume", "cancel", "ack"], AnyCase]
    job: Label
    intent: dict[str, Any] | None = None
    """The job's kind checks it."""
    rate: Annotated[StrictInt, Field(ge=0, lt=2**31)] | None = None
    actor: Label | None = None

    @model_validator(mode="after")
    def _fits_its_action(self) -> Self:
        if (self.intent is None) == (self.action == "start"):
            raise ValueError("start needs an intent, and no other action takes one")
        if self.rate is not None and self.action not in ("start", "resume"):
            raise ValueError("only start and resume take a rate")
        try:
            _encode(self.intent)
        except (TypeError, ValueError, RecursionError):
            raise ValueError("the intent must be JSON of valid text, and not deeply nested") from None
        return self

    @property
    def content(self) -> str:
        """What is stored and compared."""
        return _encode({name: value for name, value in self if name != "id" and value is not None}).decode()


class JobReceipt(Receipt):
    """`matched` counts the keys that the job has dealt with."""

    job: str
    state: str
    """The job's, or `paused`, or `removed`."""
    sequence: int = 0
    reason: str | None = None
