"""What happens in the demo. Each `confirm` follows the check that earns it."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle, islice
from typing import TypeVar

from ...runtime.errors import LanewayError
from ...runtime.postgres import Connection
from ...schemas.commands import Command, Selection
from ...schemas.config import Config
from ...streams.barriers.barrier import Barrier
from ...streams.control.client import send_command
from ...streams.reports.status import read_status
from .comparison import Snapshot
from .playground import Playground
from .screen import Screen
from .shop import CUSTOMERS, Change, Shop
from .witness import Witness

PATIENCE_SECONDS = 120
UNLUCKY = 3
LANE = f"customer:{UNLUCKY}"
OTHERS = [customer for customer in CUSTOMERS if customer != UNLUCKY]
REPAIR = (
    "ALTER TABLE order_view DROP CONSTRAINT known_status,",
    "  ADD CONSTRAINT known_status",
    "  CHECK (status IN ('placed', 'paid', 'shipped', 'refunded'));",
)
Found = TypeVar("Found")


@dataclass
class Story:
    config: Config
    playground: Playground
    shop: Shop
    reporting: Connection
    witness: Witness
    screen: Screen

    def tell(self) -> None:
        earlier = self._orders_flow()
        written = self.witness.history(UNLUCKY)
        refund = self._one_is_refused(earlier[0])
        followers = self._only_its_lane_waits(earlier[1:], written)
        self._repair([refund, *followers], written)
        self._compare()

    def _orders_flow(self) -> list[Change]:
        self.screen.heading("1. Orders stream in")
        earlier = [self._made(UNLUCKY, self.shop.place(UNLUCKY)) for _ in range(3)]
        self._catch_up("cache", "reporting")
        self.screen.say("The shop runs plain SQL. Each customer has a lane, whose changes stay in order.")
        self._trade(CUSTOMERS, 30)
        snapshot = self._catch_up("cache", "reporting")
        for target in snapshot.targets:
            snapshot.require_equal(target)
        self.screen.confirm(f"After {self.shop.changes} transactions, both targets equal the source.")
        return earlier

    def _one_is_refused(self, order: Change) -> Change:
        self.screen.heading("2. One order breaks a constraint")
        self.screen.say(
            f"Customer {UNLUCKY} gets a refund, a status that the reporting table does not allow."
        )
        self.screen.code(f"UPDATE orders SET status = 'refunded' WHERE id = {order.id};")
        refund = self._made(UNLUCKY, self.shop.mark(order.id, "refunded"))
        letter = self._until("the dead letter", self.witness.dead_letter)
        found = letter["target"], letter["link_key"], letter["error_code"]
        _require("the dead letter", found, ("reporting", LANE, "check_violation"))
        self.screen.confirm(f"The lane {LANE} is parked in reporting: {letter['error']}")
        headers, payload = self._until(f"a record on {self.config.dlq_topic}", self.witness.dlq_record)
        _require("the DLQ record's id", headers.get("laneway_dlq_id"), b"%d" % letter["id"])
        _require("the DLQ record", payload, self.witness.snapshot().source[order.id])
        self.screen.confirm(
            f"Dead letter {letter['id']} is on the topic {self.config.dlq_topic}, with the row."
        )
        return refund

    def _only_its_lane_waits(self, earlier: Sequence[Change], written: list[Change]) -> list[Change]:
        self.screen.heading("3. Only that lane waits")
        self.screen.say(f"Everyone goes on shopping, customer {UNLUCKY} too.")
        # None touches the refunded order: a later version of it could heal the lane by itself.
        steps: list[Callable[[], Change]] = [
            lambda: self.shop.place(UNLUCKY),
            lambda: self.shop.mark(earlier[1].id, "paid"),
            lambda: self.shop.delete(earlier[0].id),
            lambda: self.shop.place(UNLUCKY),
        ]
        followers, before = [], self.shop.changes
        for step in steps:
            followers.append(self._made(UNLUCKY, step()))
            self._trade(OTHERS, 8)

        def settled() -> bool:
            now = self.witness.snapshot()
            parked = now.parked == {("reporting", LANE): 1 + len(followers)}
            return parked and not any(now.behind("reporting", customer) for customer in OTHERS)

        self._until("the other lanes", settled)
        self._catch_up("cache").require_equal("cache")
        _require(f"what reporting took from {LANE}", self.witness.history(UNLUCKY), written)
        self.screen.confirm(f"{len(followers)} later changes wait behind the refund. None has overtaken it.")
        others = self.shop.changes - before - len(followers)
        self.screen.confirm(f"The other lanes are up to date after {others} changes, on the same partition.")
        self.screen.confirm(f"The cache has everything, also of customer {UNLUCKY}.")
        self.screen.dwell()
        return followers

    def _repair(self, expected: list[Change], written: list[Change]) -> None:
        self.screen.heading("4. Repair, and requeue")
        for line in REPAIR:
            self.screen.code(line)
        self.reporting.execute("\n".join(REPAIR))
        self.screen.pause(2)
        self.screen.say(f"Now a command goes through the topic {self.config.admin_topic}, the same as from:")
        self.screen.code("laneway dlq requeue --target reporting")
        self.screen.pause(2)
        self.screen.busy("Waiting for the receipt")
        command = Command(id="demo", command="requeue", select=Selection(target="reporting"), actor="demo")
        receipt = send_command(self.config, command, PATIENCE_SECONDS)
        _require("the receipt", (receipt.status, receipt.matched, receipt.error), ("done", 1, None))
        self._catch_up("reporting")
        self.screen.confirm(f"The receipt on {self.config.results_topic} says: done, 1 dead letter matched.")
        drained = self.witness.history(UNLUCKY)[len(written) :]
        _require("the order of the writes", drained, expected)
        self.screen.confirm(f"The lane drained in order: {', '.join(map(str, drained))}.")

    def _compare(self) -> None:
        self.screen.heading("5. Compare with the source, row by row")
        self._trade(CUSTOMERS, 10)
        snapshot = self._catch_up("cache", "reporting")
        for target, rows in snapshot.targets.items():
            snapshot.require_equal(target)
            self.screen.confirm(f"{target} equals the source in all {len(rows)} rows.")
        for name, status in read_status(self.config).targets.items():
            _require(f"what is left in {name}", (status.parked_lanes, status.dead_letters), (0, 0))
        self.screen.confirm(
            f"After {self.shop.changes} transactions, no lane is parked and no dead letter is open."
        )

    def _trade(self, customers: Sequence[int], changes: int) -> None:
        for customer in islice(cycle(customers), changes):
            self._made(customer, self.shop.serve(customer))

    def _made(self, customer: int, change: Change) -> Change:
        self.screen.changed(customer, change)
        self._look()
        self.screen.pause(0.13)
        return change

    def _catch_up(self, *targets: str) -> Snapshot:
        with closing(Barrier(self.config, targets)) as barrier:
            try:
                self._until(" and ".join(targets), lambda: not barrier.look())
            except LanewayError as error:
                raise LanewayError(
                    "\n  ".join([str(error), *(each.reason for each in barrier.look())])
                ) from None
        return self._look()

    def _until(self, what: str, condition: Callable[[], Found | None]) -> Found:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := condition()):
            if time.monotonic() > deadline:
                raise LanewayError(f"Gave up waiting for {what} after {PATIENCE_SECONDS} s.")
            self._look(f"Waiting for {what}")
            time.sleep(0.1)
        self._look()
        return found

    def _look(self, busy: str = "") -> Snapshot:
        self.playground.require_worker()
        snapshot = self.witness.snapshot()
        self.screen.show(snapshot, busy)
        return snapshot


def _require(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise LanewayError(f"The demo found {what} to be {found!r}, and expected {expected!r}.")
