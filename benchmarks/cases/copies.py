"""Compares a copy with its table, in bounded memory and without Laneway's own `verify`."""

import msgspec
import psycopg

from benchmarks.paths.redis import PAGE, pages
from benchmarks.workload import require_equal
from laneway.runtime.errors import LanewayError
from tests.support.deployment import query

DIGEST = "SELECT count(*), sum(hashtextextended(o::text, 0)) FROM {} o"


def require_in_redis(dsn, client, prefix, suffix="", decode=msgspec.json.decode):
    """Each of `orders` under its id between the two, and nothing else there."""
    count = 0
    with psycopg.connect(dsn) as connection, connection.cursor("rows") as cursor:
        cursor.execute("SELECT id, to_json(o)::text FROM orders o")
        while page := cursor.fetchmany(PAGE):
            values = client.mget([f"{prefix}{id}{suffix}" for id, _ in page])
            found = {id: decode(value) for (id, _), value in zip(page, values, strict=True) if value}
            require_equal({id: decode(row) for id, row in page}, found)
            count += len(page)
    require_keys(client, prefix, count)


def require_keys(client, prefix, count):
    stored = len(
        {hash(key) for keys in pages(client, f"{prefix}*") for key in keys}
    )  # A scan may repeat one.
    if stored != count:
        raise LanewayError(f"Redis has {stored} keys instead of {count}.")


def require_in_postgres(source, destination, table):
    [expected], [found] = query(source, DIGEST.format("orders")), query(destination, DIGEST.format(table))
    if found != expected:
        raise LanewayError(f"The {found[0]} rows of {table} are not the {expected[0]} of the source.")
