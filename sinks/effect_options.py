"""The keys that every effect target has, whatever it calls."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from ..schemas.config.settings import AnyCase, Function, Name, Names, Settings, Text, TopicName, default
from ..schemas.config.units import Count, Duration, parse_duration

#: What `write_back` can name besides the fields of a result.
REMOTE_ID = "remote_id"


def _rate(value: object) -> float:
    """Calls a second."""
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:/|per )\s*([0-9]?)(.*)", str(value), re.IGNORECASE)
    try:
        if found and int(found[1]):
            return int(found[1]) / parse_duration((found[2] or "1") + found[3])
    except ValueError:
        pass
    raise ValueError('write calls and a span of time, such as "10/s", "100/10s" or "5000/h"')


def _write_back(value: Any) -> str | dict[str, str]:
    """A function's name, or each column and the field of the result that goes there."""
    if isinstance(value, str) and ":" in value:
        try:
            return TypeAdapter(Function).validate_python(value)
        except ValidationError as error:
            raise error.errors()[0]["ctx"]["error"] from None
    value = {value.strip(): REMOTE_ID} if isinstance(value, str) else value
    if not (isinstance(value, dict) and value and all(k and v and type(v) is str for k, v in value.items())):
        raise ValueError('write a column, a table such as { crm_id = "remote_id" }, or "module:function"')
    return value


class Need(Settings):
    key: Names = Field(description="The payload fields that hold the other record's key.")
    target: Name | None = Field(None, description="The target that links it. Default: this one.")
    type: Name | None = Field(None, description="Its type, if that target has several.")


class EffectOptions(Settings):
    start: Annotated[Literal["now", "earliest", "backfill"], AnyCase] | None = Field(
        None, description="What a new target does about history."
    )
    renamed_from: Name | None = Field(None, description="Its former name, whose links and place it takes.")
    concurrency: Count = Field(16, le=1024, description="The most calls at once, in each process.")
    rate_limit: Annotated[float, BeforeValidator(_rate)] | None = Field(
        None, description='The most calls from each process, such as "10/s".'
    )
    idempotency_ttl: Duration | None = Field(None, description="How long the API honours a key, if it does.")
    skip_unchanged: bool = Field(False, description="Leave out an update that would change nothing.")
    needs: dict[Text, Need] = Field(
        default_factory=dict, description="Other records whose remote ids it uses."
    )
    max_wait: Duration = default("1h", "How long an event waits for what it needs.")
    write_back: Annotated[str | dict[str, str], BeforeValidator(_write_back)] | None = Field(
        None, description="Where results go: columns of the source row, or a function."
    )
    outcomes_topic: TopicName | None = Field(None, description="A topic that gets a record for each success.")

    @model_validator(mode="after")
    def _says_where_to_start(self) -> Self:
        if self.start is None and self.renamed_from is None:
            raise ValueError(
                'say what it does about history: start = "now" skips it, "earliest" sends all that the topic '
                'retains, and "backfill" sends every row. If it only has a new name, give renamed_from'
            )
        return self
