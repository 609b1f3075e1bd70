"""Commands and receipts. Validation leaves one spelling of each value, so equal commands compare equal."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StrictBool,
    ValidationError,
    field_validator,
    model_validator,
)

from ...runtime.errors import LanewayError, describe
from ..config.problems import explain
from ..config.settings import AnyCase

MAX_ID_BYTES = 256
MAX_FILTER_BYTES = 16_384
MAX_IDS = 10_000
MAX_REMOTE_ID_BYTES = 512
Model = TypeVar("Model", bound=BaseModel)


class Refusal(LanewayError):
    """A command that cannot be carried out as written. Nothing was changed."""


def checked_text(value: object, max_bytes: int) -> str:
    if not isinstance(value, str):
        raise ValueError("must be one piece of text, in quotes")
    if not value.strip():
        raise ValueError("is empty; give it a value")
    if re.search("[\0\ud800-\udfff]", value):
        raise ValueError("holds U+0000 or half a surrogate pair; remove it")
    if len(value.encode()) > max_bytes:
        raise ValueError(f"can have at most {max_bytes} bytes")
    return value


def checked_remote_id(value: object) -> str:
    text = checked_text(str(value) if type(value) is int else value, MAX_REMOTE_ID_BYTES)
    if not text.isprintable():
        raise ValueError("holds a character that cannot be printed; remove it")
    return text


def _ids(value: object) -> tuple[int, ...]:
    if not isinstance(value, list | tuple) or not 0 < len(value) <= MAX_IDS:
        raise ValueError(f"must be a list of 1 to {MAX_IDS} dead letter ids")
    # The DLQ topic's header has the id as text.
    ids = [int(id) if isinstance(id, str) and re.fullmatch("[0-9]{1,19}", id) else id for id in value]
    if not all(type(id) is int and 0 < id < 2**63 for id in ids):
        raise ValueError("a dead letter's id is a positive whole number")
    return tuple(sorted(set(ids)))


def _moment(value: object) -> datetime:
    try:
        moment = datetime.fromisoformat(value.strip().upper()) if isinstance(value, str) else value
        if isinstance(moment, datetime) and moment.tzinfo:
            return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise ValueError("write a time with its zone, such as 2026-01-31T09:30:00Z or 2026-01-31T10:30+01:00")


Label = Annotated[str, BeforeValidator(lambda value: checked_text(value, MAX_ID_BYTES))]
Exact = Annotated[str, BeforeValidator(lambda value: checked_text(value, MAX_FILTER_BYTES))]
Folded = Annotated[Label, AfterValidator(lambda value: value.strip().lower())]
RemoteId = Annotated[str, BeforeValidator(checked_remote_id)]
Moment = Annotated[datetime, BeforeValidator(_moment)]


class Selection(BaseModel):
    """The dead letters that pass every filter given."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    target: Folded | None = None
    type: Folded | None = None
    tenant: Exact | None = None
    link_key: Exact | None = None
    error_code: Exact | None = None
    ids: Annotated[tuple[int, ...], BeforeValidator(_ids)] | None = None
    before: Moment | None = None
    after: Moment | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _not_null(cls, value: object) -> object:
        if value is None:  # Most likely a script's variable that was never set.
            raise ValueError("is null, which would widen the selection; give it a value or leave it out")
        return value

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.before and self.after and self.before <= self.after:
            raise ValueError("no time is both after `after` and before `before`; swap them")
        return self


class Command(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    id: Label
    command: Annotated[Literal["requeue", "discard", "resolve", "pause", "resume"], AnyCase]
    select: Selection | None = None
    all: StrictBool = False
    dry_run: StrictBool = False
    actor: Label | None = None
    applied: StrictBool | None = None
    """This and the next two are for `resolve`: whether the uncertain call took effect."""
    remote_id: RemoteId | None = None
    discard: StrictBool = False

    @model_validator(mode="after")
    def _says_what_happened(self) -> Self:
        if self.command != "resolve":
            if self.applied is not None or self.remote_id or self.discard:
                raise ValueError("applied, remote_id and discard belong to the command resolve")
        elif not (self.select and self.select.ids and self.select == Selection(ids=self.select.ids)):
            raise ValueError('name what you have checked, as "select": {"ids": [7]}, with no other filter')
        elif self.applied is None:
            raise ValueError('say whether the call took effect, with "applied": true or false')
        elif self.remote_id and not (self.applied and len(self.select.ids) == 1):
            raise ValueError("a remote id belongs to one call that was applied; leave it out, or name one id")
        elif self.discard and self.applied:
            raise ValueError("only a call that was not applied can be discarded")
        return self

    @model_validator(mode="after")
    def _says_which(self) -> Self:
        if self.command in ("pause", "resume"):
            target = self.select and self.select.target
            if not target or self.select != Selection(target=target):
                raise ValueError('name one target, as "select": {"target": "cache"}, with no other filter')
        if self.select == Selection():
            raise ValueError('select is empty; give it a filter, or write "all": true in its place')
        if self.select and self.all:
            raise ValueError('give either select or "all": true, not both')
        if not self.select and not self.all:
            raise ValueError('say which dead letters, with select or with "all": true')
        return self

    @property
    def content(self) -> dict[str, Any]:
        """What is stored and compared. Defaults are left out, so that a new field changes no old command."""
        return self.model_dump(mode="json", exclude={"id"}, exclude_defaults=True)


class Receipt(BaseModel):
    """Unlike a command, it may have fields that this release does not know."""

    model_config = ConfigDict(frozen=True)

    id: str | None
    status: Literal["done", "refused", "conflict"]
    matched: int
    error: str | None = None
    dry_run: bool = False
    skipped: int = 0
    """Dead letters that pass the filters, but came after the command was sent or are uncertain."""


def validated(model: type[Model], fields: object) -> Model:
    """Raises a Refusal that names the field."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        key, problem = explain(model, error)
        raise Refusal(describe(f"{key:.100}: {problem}" if key else problem)) from None
