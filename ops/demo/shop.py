"""The application. It runs plain SQL on its own table, and knows nothing of Laneway."""

from decimal import Decimal
from random import Random
from typing import NamedTuple

from ...runtime.postgres import Connection

CUSTOMERS = (1, 2, 3, 4, 5)
_NEXT = {"placed": "paid", "paid": "shipped"}


class Change(NamedTuple):
    id: int
    status: str

    def __str__(self) -> str:
        return f"#{self.id} {self.status}"


class Shop:
    """Each change is a transaction of its own."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._random = connection, Random(0)
        self._open: dict[int, list[Change]] = {customer: [] for customer in CUSTOMERS}
        self.changes = 0

    def place(self, customer: int) -> Change:
        total = Decimal(self._random.randrange(500, 20_000)) / 100
        return self._run(
            "INSERT INTO orders (customer, total) VALUES (%s, %s) RETURNING id, status", customer, total
        )

    def mark(self, id: int, status: str) -> Change:
        return self._run("UPDATE orders SET status = %s WHERE id = %s RETURNING id, status", status, id)

    def delete(self, id: int) -> Change:
        return self._run("DELETE FROM orders WHERE id = %s RETURNING id, 'deleted'", id)

    def serve(self, customer: int) -> Change:
        """Take a new order, or move the oldest open one along, or now and then cancel it."""
        waiting, luck = self._open[customer], self._random.random()
        if not waiting or luck < 0.4:
            change = self.place(customer)
        else:
            id, status = waiting.pop(0)
            change = self.delete(id) if luck > 0.9 else self.mark(id, _NEXT[status])
        if change.status in _NEXT:
            waiting.append(change)
        return change

    def _run(self, statement: str, *values: object) -> Change:
        self.changes += 1
        return Change(*self._connection.execute(statement, values).fetchall()[0])
