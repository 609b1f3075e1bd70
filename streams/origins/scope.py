"""Which of a type's records a job is about."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Self

import msgspec
from pydantic import BaseModel, BeforeValidator, Field, model_validator

from ...runtime.errors import ConfigError
from ...schemas.commands import Exact, Refusal
from ...schemas.config.filters import Filter, Test, Word, every
from ...schemas.config.where import matcher
from ...schemas.events.event import Event, exact_json
from ...schemas.events.wire import key_text
from .tables import Condition, Key, Table, Value, condition

MAX_KEYS = 10_000
#: A key's fields. The one field of a simple key may go without its name, which is then "".
Written = Annotated[
    dict[str, Value | None], BeforeValidator(lambda key: key if isinstance(key, Mapping) else {"": key})
]


def parse_key(option: str, written: str) -> Any:
    """The value of a simple key, or a JSON object with the fields of any key."""
    try:
        return exact_json.decode(written) if written.lstrip().startswith("{") else written
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConfigError(f'{option}: {error}; write a value, or an object such as {{"id": 7}}') from None


def named(written: Mapping[str, str | None], field: str) -> Key:
    return {name or field: value for name, value in written.items()}


class Scope(BaseModel, extra="forbid", frozen=True):
    tenant: Exact | None = None
    keys: Annotated[tuple[Written, ...], Field(min_length=1, max_length=MAX_KEYS)] | None = None
    first: Written | None = None
    last: Written | None = None

    @model_validator(mode="before")
    @classmethod
    def _not_null(cls, fields: object) -> object:
        for name, value in fields.items() if isinstance(fields, Mapping) else ():
            if value is None or value == {}:  # Most likely a script's variable that was never set.
                raise ValueError(
                    f"{name} is empty, which would widen the job; give it a value or leave it out"
                )
        return fields

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.keys and (self.first or self.last):
            raise ValueError("give either keys or a range, not both")
        return self

    @property
    def whole(self) -> bool:
        """Whether it has every record of its types."""
        return not (self.tenant or self.keys or self.first or self.last)

    def keys_in(self, fields: Sequence[str], tenant_field: str | None = None) -> list[Key]:
        needed = {*fields, *filter(None, [tenant_field])}
        shared: Key = {tenant_field: self.tenant} if tenant_field and self.tenant else {}
        lone = next((field for field in fields if field not in shared), fields[0])
        keys = [shared | named(written, lone) for written in self.keys or ()]
        for key in keys:
            if key.keys() != needed or any(key[field] is None for field in fields) or key | shared != key:
                hint = ", or give the tenant once for all" if tenant_field else ""
                raise Refusal(f"keys: each needs exactly the fields {', '.join(sorted(needed))}{hint}")
        return keys

    def range(self, order: Sequence[str], columns: Mapping[str, str] | None = None) -> Filter:
        """Of keys with the fields in this order, or of the `columns` behind them. It has both its ends."""
        tests = []
        for name, sign, written in (("first", ">=", self.first), ("last", "<=", self.last)):
            if written:
                bound = named(written, order[0])
                if bound.keys() != set(fields := order[: len(bound)]) or None in bound.values():
                    raise Refusal(f"{name}: give the fields {', '.join(order)}, or the first few of them")
                paths = tuple((columns[field] if columns else field,) for field in fields)
                tests.append(Test(paths, sign, tuple(Word(bound[field]) for field in fields)))
        return every(tests)

    def of_rows(self, table: Table) -> list[Condition]:
        """Without its `keys`, which need not have rows."""
        fixed: Key = {table.tenant: self.tenant} if self.tenant and table.tenant else {}
        order = [field for field in table.order if field not in fixed] or table.order
        tenant = [Test(((table.fields[field],),), "=", (Word(value),)) for field, value in fixed.items()]
        return [condition(every([self.range(order, table.fields), *tenant]))]

    def of_events(self, fields: Sequence[str]) -> Callable[[Event], bool]:
        """For a type without a table."""
        within = matcher(self.range(fields))
        keys = {tuple(key[field] for field in fields) for key in self.keys_in(fields)}

        def has(event: Event) -> bool:
            if self.tenant and event.tenant != self.tenant:
                return False
            key = {field: event.key.get(field, "") for field in fields}
            return tuple(map(key_text, key.values())) in keys if keys else within(key)

        return has
