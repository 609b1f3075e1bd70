"""Kafka to ClickHouse: a row with typed columns for each order. The engine runs inside the worker."""

from contextlib import closing
from types import ModuleType

import clickhouse_connect

from benchmarks.drain import drain
from benchmarks.trial import Result, Site
from benchmarks.workload import Workload, require_equal
from laneway.schemas.events.event import exact_json

SERVICES = ("postgres", "kafka")
EVENTS = 100_000
KEYS = ("distinct",)
MAX_MEGABYTES = 1000
TABLE = """
    CREATE TABLE orders (
        id Int64, customer_id Int64, status LowCardinality(String), total Decimal(12, 2),
        placed_at DateTime('UTC'), reference UUID, email String, note String,
        _type LowCardinality(String), _tenant LowCardinality(String), _version UInt64, _deleted UInt8,
        _format UInt8)
    ENGINE = ReplacingMergeTree(_version, _deleted) ORDER BY (id, _type, _tenant)
"""
CURRENT = """
    SELECT * EXCEPT ('^_') FROM orders FINAL
    SETTINGS date_time_output_format = 'iso', output_format_json_quote_64bit_integers = 0
"""


def measure(site: Site, contender: ModuleType, workload: Workload) -> Result:
    folder = str(site.directory / "clickhouse")
    with closing(clickhouse_connect.get_client(interface="chdb", path=folder)) as client:
        client.command(TABLE)
    result = drain(site, contender, workload, {"sink": "clickhouse", "path": folder, "table": "orders"})
    with closing(clickhouse_connect.get_client(interface="chdb", path=folder)) as client:
        rows = exact_json.decode_lines(client.raw_query(CURRENT, fmt="JSONEachRow"))
    expected = {id: exact_json.decode(payload) for id, payload in workload.final.items()}
    require_equal(expected, {row["id"]: row for row in rows})
    return result
