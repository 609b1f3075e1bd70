"""What a backfill or a verification was asked for, and what its stages work with. Each opens on first use."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from typing import Annotated

from pydantic import Field, StrictBool

from ....runtime.errors import ConfigError
from ....schemas.commands import Folded, Refusal
from ...doubts.remedies import compares
from ...origins import origins_of, sampling
from ...origins.base import Model, Origin, Reading
from ...origins.scope import Scope
from .compare import Comparer, Drift
from .copy import Copy, StoresNothing
from .coverage import Coverage
from .delivery import Delivery
from .findings import keep_examples
from .removals import is_large, sort_orphans
from .rewrite import Rewriter


class Order(Scope):
    unasked: StrictBool = False


class Comparison(Model):
    target: Folded
    type: Folded | None = None
    types: tuple[Folded, ...] | None = None
    sample: Annotated[int, Field(strict=True, ge=1, le=sampling.MAX_SAMPLE)] | None = None
    repair: StrictBool = False
    remove_kept: StrictBool = False
    unasked: StrictBool = False
    """No operator has started it, so it removes only what is safe to remove."""


class Tools:
    def __init__(self, context: Reading, intent: Order | Comparison) -> None:
        """No I/O."""
        self.context, self.config = context, context.config
        fields = intent.model_dump(include=set(Scope.model_fields), exclude_none=True)
        self.scope = intent if isinstance(intent, Order) else Scope.model_validate(fields)
        self.options = intent if isinstance(intent, Comparison) else Comparison(target="any", repair=True)
        self.sample, self.writes, self.unasked = self.options.sample, self.options.repair, intent.unasked
        #: Whether it writes only what differs.
        self.compares = isinstance(intent, Comparison)
        #: Whether nobody has asked it to remove anything.
        self.guarded = self.unasked or not self.compares
        self._opened = ExitStack()

    @cached_property
    def target(self) -> str:
        return self.scope.target_in(self.config)

    @cached_property
    def types(self) -> list[str]:
        return self.scope.types_in(self.config)

    @cached_property
    def origins(self) -> list[Origin]:
        found = origins_of(replace(self.context, target=self.target), self.types)
        return [self._opened.enter_context(closing(origin)) for origin in found]

    @cached_property
    def coverage(self) -> Coverage:
        return self._opened.enter_context(closing(Coverage(self.context, self.target, self.writes)))

    @cached_property
    def readable(self) -> bool | None:
        """Whether the target has a copy that can be read. None if it may have, but not from this process."""
        if not compares(self.config, self.target):
            return False
        try:
            embedded = Copy(self.config, self.target).embedded
        except StoresNothing:
            return False
        except (Refusal, ConfigError):
            return None
        return True if self.compares or self.unasked or not embedded else None

    @cached_property
    def copy(self) -> Copy:
        copy = Copy(self.config, self.target, beside_worker=self.unasked)
        copy.open()
        return self._opened.enter_context(closing(copy))

    @cached_property
    def comparer(self) -> Comparer:
        return self._opened.enter_context(closing(Comparer(self.context, self.target, self.copy)))

    @cached_property
    def delivery(self) -> Delivery:
        def attend(reason: str | None) -> None:
            if reason and self.compares:
                self.copy.catch_up(self.comparer.barrier.offsets)
            self.context.attend(reason)

        delivery = Delivery(
            replace(self.context, attend=attend), self.target, self.coverage.marks, not self.compares
        )
        return self._opened.enter_context(closing(delivery))

    @property
    def rewriter(self) -> Rewriter:
        return Rewriter(self.copy, self.comparer, self.delivery, self.coverage)

    def sort(self, origin: Origin, type: str, orphans: list[Drift]) -> dict[str, list[Drift]]:
        if self.options.remove_kept:
            return {"removable": orphans}
        ledger, fenced = self.coverage.ledger, self.copy.fenced
        fates = sort_orphans(origin, type, ledger, self.target, orphans, guarded=self.guarded, fenced=fenced)
        return {str(fate): each for fate, each in fates.items()}

    def count(self, drift: Sequence[Drift], fates: dict[str, list[Drift]]) -> Counter[str]:
        keep_examples(self.context, drift := [each for each in drift if not each.parked])
        counts = Counter[str](each.problem for each in drift)
        counts.update({fate: len(fates.get(fate, ())) for fate in ("kept", "foreign")})
        return counts

    def is_safe(self, count: int, stored: int) -> bool:
        return self.config.target(self.target).on_removal == "remove" or not is_large(count, stored)

    def committed(self) -> None:
        """The steps so far are."""
        if "delivery" in vars(self):
            self.delivery.forget()

    def close(self) -> None:
        self._opened.close()
        for name in ("origins", "coverage", "copy", "comparer", "delivery"):
            vars(self).pop(name, None)
