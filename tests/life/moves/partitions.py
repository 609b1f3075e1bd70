"""Partitions of `readings` come and go."""

from tests.life.application import PARTITION_ROWS, PARTITION_SLOTS, partitions, write


def _vacancy(source, random):
    taken = partitions(source)
    free = [n * PARTITION_ROWS for n in range(PARTITION_SLOTS) if n * PARTITION_ROWS not in taken]
    if not free:
        return None
    first = random.choice(free)
    ids = range(first, first + PARTITION_ROWS)
    return f"readings_{random.randrange(10**9)}", ids, f"FOR VALUES FROM ({ids.start}) TO ({ids.stop})"


def _dispensable(source, random):
    names = list(partitions(source).values())
    return random.choice(names) if len(names) > 1 else None


def create_partition(shop, source, random):
    if not (vacancy := _vacancy(source, random)):
        return None
    name, ids, bounds = vacancy
    source.execute(f"CREATE TABLE {name} PARTITION OF readings {bounds}")
    write(source, name, ids, random)
    return f"{name} {bounds}"


def attach_partition(shop, source, random):
    if not (vacancy := _vacancy(source, random)):
        return None
    name, ids, bounds = vacancy
    with source.transaction():
        source.execute(f"CREATE TABLE {name} (LIKE readings INCLUDING INDEXES)")
        write(source, name, ids, random)
        source.execute(f"ALTER TABLE readings ATTACH PARTITION {name} {bounds}")
    return f"{name} {bounds}"


def detach_partition(shop, source, random):
    """What is then written to it is no longer a reading."""
    if not (name := _dispensable(source, random)):
        return None
    source.execute(f"ALTER TABLE readings DETACH PARTITION {name}")
    source.execute(f"UPDATE {name} SET body = 'archived'")
    return name


def drop_partition(shop, source, random):
    if not (name := _dispensable(source, random)):
        return None
    source.execute(f"DROP TABLE {name}")
    return name
