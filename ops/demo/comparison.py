"""Orders as each store holds them, compared row by row."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...runtime.errors import LanewayError

Order = dict[str, Any]
Orders = Mapping[int, Order]
MAX_SHOWN = 5


@dataclass(frozen=True)
class Snapshot:
    source: Orders
    targets: Mapping[str, Orders]
    parked: Mapping[tuple[str, str], int]
    """Events in the ledger, by target and link key."""

    def differing(self, target: str) -> dict[int, Order]:
        """The orders that are missing, left over or changed, each as one of the two sides has it."""
        theirs = self.targets[target]
        return {
            id: row for id, row in {**theirs, **self.source}.items() if self.source.get(id) != theirs.get(id)
        }

    def behind(self, target: str, customer: int) -> int:
        return sum(order.get("customer") == customer for order in self.differing(target).values())

    def require_equal(self, target: str) -> None:
        if ids := sorted(self.differing(target)):
            lines = [
                f"order {id}: the source has {_text(self.source.get(id))}, "
                f"and {target} has {_text(self.targets[target].get(id))}"
                for id in ids[:MAX_SHOWN]
            ]
            raise LanewayError("\n  ".join([f"{target} differs from the source (rows: {len(ids)}):", *lines]))


def _text(order: Order | None) -> str:
    return "no row" if order is None else " ".join(f"{name}={value}" for name, value in order.items())
