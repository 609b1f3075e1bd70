"""What a backfill or a verification is asked for."""

from typing import Annotated, ClassVar

from pydantic import Field, StrictBool

from ....runtime.errors import ConfigError
from ....schemas.commands import Folded, Refusal
from ....schemas.config import Config
from ...origins.base import Model
from ...origins.scope import Scope
from ...origins.tables import type_name

MAX_SAMPLE, MAX_PARTS = 100_000, 64


class _Intent(Model):
    target: Folded
    type: Folded | None = None
    types: tuple[Folded, ...] | None = None
    unasked: StrictBool = False
    """No operator has started it, so it removes only what is safe to remove."""

    def target_in(self, config: Config) -> str:
        try:
            return config.target_name(self.target)
        except ConfigError as error:
            raise Refusal(str(error)) from None

    def types_in(self, config: Config, scope: Scope) -> list[str]:
        """In the order of the configuration, so that parents can go before their children."""
        received = config.target(self.target_in(config)).types
        types = [name for name in config.all_types if name in received]
        if written := [self.type] if self.type else self.types:
            chosen = [type_name(config, each, sources_too=True) for each in written]
            if name := next((each for each in chosen if each not in types), None):
                raise Refusal(f"'{self.target}' does not receive '{name}'; choose from: {', '.join(types)}")
            types = [name for name in types if name in chosen]
        if scope.tenant:
            known = config.all_types
            types = [name for name in types if known[name].tenant or not known[name].table]
            if not types:
                raise Refusal("tenant: none of these types has a tenant; leave it out")
        if (scope.keys or scope.first or scope.last) and len(types) > 1:
            raise Refusal(f"keys belong to one type; choose it from: {', '.join(types)}")
        return types


class BackfillIntent(_Intent, Scope):
    sample: ClassVar[None] = None
    repair: ClassVar[bool] = True
    remove_kept: ClassVar[bool] = False
    parts: Annotated[int, Field(strict=True, ge=1, le=MAX_PARTS)] = 1
    part: StrictBool = False
    """It is one of another job's, and so leaves the doubts to that."""


class VerifyIntent(_Intent):
    parts: ClassVar[int] = 1
    part: ClassVar[bool] = False
    sample: Annotated[int, Field(strict=True, ge=1, le=MAX_SAMPLE)] | None = None
    repair: StrictBool = False
    remove_kept: StrictBool = False
