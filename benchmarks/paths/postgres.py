"""Kafka to Postgres: a row for each order, with typed columns."""

from datetime import datetime
from decimal import Decimal
from types import ModuleType
from uuid import UUID

import msgspec
import psycopg
from psycopg.rows import class_row

from benchmarks.drain import drain
from benchmarks.trial import Result, Site
from benchmarks.workload import Workload, require_equal

SERVICES = ("postgres", "kafka")
EVENTS, SIZES = 100_000, (250, 4096)
TARGETS = {"quix": 2, "bare": 0.9, "jdbc": 1.5}
TABLE = """
    CREATE TABLE orders (
        id bigint PRIMARY KEY, customer_id bigint, status text, total numeric(12, 2),
        placed_at timestamptz, reference uuid, email text, note text)
"""


class Order(msgspec.Struct):
    id: int
    customer_id: int
    status: str
    total: Decimal
    placed_at: datetime
    reference: UUID
    email: str
    note: str


def measure(site: Site, contender: ModuleType, workload: Workload) -> Result:
    with psycopg.connect(site.database, autocommit=True) as connection:
        connection.execute(TABLE)
        target = {"sink": "postgres", "dsn": site.database, "table": "orders"}
        result = drain(site, contender, workload, target)
        rows = connection.cursor(row_factory=class_row(Order)).execute("TABLE orders")
        expected = {id: msgspec.json.decode(payload, type=Order) for id, payload in workload.final.items()}
        require_equal(expected, {order.id: order for order in rows})
        return result
