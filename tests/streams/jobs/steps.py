"""What the tests of jobs share."""

import json

from tests.support.untracked import untracked


def old_orders(shop, count, customers=50):
    """Rows that no trigger has seen."""
    rows = f"SELECT n, n % {customers}, 'new', n FROM generate_series(1, {count}) n"
    shop.sql(untracked(f"INSERT INTO orders {rows}"))


def step(jobs, id, **options):
    sequence = jobs.get(id).sequence
    return jobs.advance(id, sequence, f"step {sequence}", **{"wait": 120} | options)


def finish(jobs, id, **options):
    while step(jobs, id, **options).state == "active":
        pass
    return jobs.get(id)


def cache(shop, type="order"):
    keys = list(shop.redis.scan_iter(f"{shop.name}:{type}:*", 10_000))
    return {row["id"]: row for row in map(json.loads, filter(None, shop.redis.mget(keys) if keys else ()))}


def orders(shop):
    return {row["id"]: row for (row,) in shop.sql("SELECT to_json(o) FROM orders o")}
