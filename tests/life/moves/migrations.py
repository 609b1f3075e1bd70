"""Changes of the source's tables, and writes that fire no ordinary trigger."""

from contextlib import nullcontext

from tests.life.application import columns, partitions, write_some
from tests.life.moves.stream import publish_again, published
from tests.life.oracle import TABLES, Table
from tests.life.pins import HIDDEN, stem
from tests.support.deployment import query

RESHAPED = ("items", "readings")
PLAIN = ("items", "items", "extras", "orders", "customers")
CAPTURED = (*PLAIN, "readings", "readings")
MAX_COLUMNS = 8


def _optional_column(source, table, random):
    """The others are named in the configuration."""
    names = [name for name in columns(source, table)[3:] if name != HIDDEN]
    return random.choice(names) if names else None


def add_column(shop, source, random):
    table, name = random.choice(RESHAPED), f"c{random.randrange(10**6)}"
    if len(columns(source, table)) >= MAX_COLUMNS:
        return None
    statement = f"ALTER TABLE {table} ADD {name} int" + random.choice(["", " DEFAULT 7"])
    source.execute(statement)
    return statement


def rename_column(shop, source, random):
    table = random.choice(RESHAPED)
    if not (name := _optional_column(source, table, random)):
        return None
    statement = f"ALTER TABLE {table} RENAME {name} TO {stem(name)}_{random.randrange(10**6)}"
    source.execute(statement)
    return statement


def retype_column(shop, source, random):
    table = random.choice(CAPTURED)
    name = (table in RESHAPED and random.random() < 0.5 and _optional_column(source, table, random)) or "n"
    type = random.choice(["int", "bigint", "numeric"])
    statement = f"ALTER TABLE {table} ALTER {name} TYPE {type} USING ({name} + 37) % 1000"
    source.execute(statement)
    return statement


def drop_column(shop, source, random):
    table = random.choice(RESHAPED)
    if not (name := _optional_column(source, table, random)):
        return None
    source.execute(f"ALTER TABLE {table} DROP {name}")
    if random.random() < 0.3 or not (field := shop.pins.fields[table].get(stem(name))):
        return f"{table}.{name}"
    for copy in map(shop.copies.get, shop.targets(Table)):
        if TABLES[copy.types[0]] == table:
            query(copy.dsn, f"ALTER TABLE {copy.name} DROP IF EXISTS {field}")
    return f"{table}.{name}, and in its copies"


def replace_table(shop, source, random):
    table, share = random.choice(PLAIN), random.choice([100, 90, 50])
    with source.transaction():
        source.execute(f"LOCK {table}")
        source.execute(f"CREATE TABLE successor (LIKE {table})")
        kept = f"(id * 37 + {random.randrange(100)}) % 100 < {share}"
        source.execute(f"INSERT INTO successor SELECT * FROM {table} WHERE {kept}")
        source.execute(f"DROP TABLE {table}")
        source.execute(f"ALTER TABLE successor RENAME TO {table}")
        source.execute(f"ALTER TABLE {table} ADD PRIMARY KEY (id)")
        write_some(source, table, random, 20)
    return f"{table}, with {share}% of its rows"


def _switch_triggers(source, table, verb):
    for name in [table, *(partitions(source).values() if table == "readings" else ())]:
        source.execute(f"ALTER TABLE {name} {verb} TRIGGER USER")


def _unpublish(shop, source, table):
    """To a table that is read from the WAL, this is what disabling its triggers is to another."""
    if streamed := table in published(shop, source):
        source.execute(f"ALTER PUBLICATION {shop.slot} DROP TABLE {table}")
    return streamed


def write_without_triggers(shop, source, random):
    table, at_once = random.choice(CAPTURED), random.random() < 0.5
    with source.transaction() if at_once else nullcontext():
        _switch_triggers(source, table, "DISABLE")
        streamed = _unpublish(shop, source, table)
        write_some(source, table, random)
        _switch_triggers(source, table, "ENABLE")
        if streamed:
            publish_again(shop, source, table)
    return table + ", unpublished" * streamed + ", in one transaction" * at_once


def leave_triggers_off(shop, source, random):
    table = random.choice(CAPTURED)
    _switch_triggers(source, table, "DISABLE")
    streamed = _unpublish(shop, source, table)
    write_some(source, table, random)
    return table + ", unpublished" * streamed


def write_as_replica(shop, source, random):
    table = random.choice(CAPTURED)
    source.execute("SET session_replication_role = replica")
    write_some(source, table, random)
    return table


def truncate_table(shop, source, random):
    table = random.choice(CAPTURED)
    emptied = random.choice([table, *partitions(source).values()]) if table == "readings" else table
    source.execute(f"TRUNCATE {emptied}")
    write_some(source, table, random, 40)
    return emptied


def deploy(shop, source, random):
    shop.init()
    return "laneway init"
