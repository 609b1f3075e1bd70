"""A target's backend is emptied, or goes back."""

import redis

from tests.life.moves.restores import losing_commits
from tests.life.oracle import Cache, Table
from tests.support.deployment import query


def flush_redis(shop, source, random):
    target = random.choice(shop.targets(Cache))
    with redis.Redis.from_url(shop.copies[target].url) as server:
        server.flushdb()
    return target


def roll_back_redis(shop, source, random):
    if recent := random.random() < 0.7:
        with redis.Redis.from_url(shop.copies["cache"].url) as server:
            server.save()
        shop.let_flow(random)
    shop.stack.stop("redis", kill=True)
    shop.stack.start("redis")
    return "to a moment ago" if recent else "to its last SAVE"


def truncate_copy(shop, source, random):
    target = random.choice(shop.targets(Table))
    query(shop.warehouse, f"TRUNCATE {shop.copies[target].name}")
    return target


def crash_warehouse(shop, source, random):
    with losing_commits(shop.warehouse):
        shop.let_flow(random)
    return ""
