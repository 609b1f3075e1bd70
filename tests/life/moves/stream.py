"""What the WAL relay depends on is taken away or changed, and the relay itself is switched.

A move that could make updates fail applies only while Laneway's schema is there, since that prevents it.
"""

from contextlib import contextmanager, nullcontext, suppress

from psycopg import errors

from tests.life import application
from tests.life.application import columns, rewrite_some, write_some
from tests.life.pins import HIDDEN
from tests.life.processes import ROLES
from tests.support.waiting import until

#: The others keep their triggers.
STREAMABLE = ("items", "items", "extras")
_SLOT = "FROM pg_replication_slots WHERE slot_name = %s AND database = current_database()"
_GENERATED = """
    SELECT attrelid::regclass::text, attname FROM pg_attribute
    WHERE attrelid IN ('items'::regclass, 'extras'::regclass) AND attgenerated <> '' AND NOT attisdropped
"""


def published(shop, source):
    """The tables of the WAL relay's publication."""
    query = (
        "SELECT prrelid::regclass::text FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid"
        " WHERE pubname = %s ORDER BY 1"
    )
    return [table for (table,) in source.execute(query, [shop.slot])]


def publish_again(shop, source, table):
    """A worker may have been quicker."""
    with suppress(errors.DuplicateObject), source.transaction():
        source.execute(f"ALTER PUBLICATION {shop.slot} ADD TABLE {table}")


def _write(source, random):
    for table in ("items", "extras", "readings", "orders", "app.notes"):
        with suppress(*application.INTERRUPTIONS), source.transaction():
            write_some(source, table, random, 4)


@contextmanager
def _perhaps_at_once(source, random):
    """Gives the end of a sentence."""
    at_once = random.random() < 0.5
    with source.transaction() if at_once else nullcontext():
        yield ", in one transaction" * at_once


def _take_slot(shop, source, random, action):
    """The relay is stopped for it, or only loses its session."""
    if not source.execute(f"SELECT {_SLOT} AND wal_status <> 'lost'", [shop.slot]).fetchall():
        return None
    if stopped := random.random() < 0.4:
        shop.processes.stop("relay")
    _write(source, random)

    def succeeds():
        source.execute(f"SELECT pg_terminate_backend(active_pid) {_SLOT}", [shop.slot])
        with suppress(errors.ObjectInUse, errors.UndefinedObject, errors.ObjectNotInPrerequisiteState):
            return source.execute(f"SELECT {action} {_SLOT}", [shop.slot])

    until(succeeds)
    _write(source, random)
    return "while the relay is stopped" if stopped else "under the relay"


def drop_slot(shop, source, random):
    return _take_slot(shop, source, random, "pg_drop_replication_slot(slot_name)")


def recreate_slot(shop, source, random):
    if chosen := drop_slot(shop, source, random):
        with suppress(errors.DuplicateObject):
            source.execute("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [shop.slot])
    return chosen


def advance_slot(shop, source, random):
    return _take_slot(shop, source, random, "pg_replication_slot_advance(slot_name, pg_current_wal_lsn())")


def invalidate_slot(shop, source, random):
    """It retains more WAL than it may."""
    query = f"SELECT {_SLOT} AND wal_status <> 'lost'"
    if not source.execute(query, [shop.slot]).fetchall():
        return None
    shop.processes.stop("relay")
    source.execute("ALTER SYSTEM SET max_slot_wal_keep_size = 0")
    source.execute("SELECT pg_reload_conf()")

    def is_lost():
        _write(source, random)
        source.execute("SELECT pg_switch_wal()")
        source.execute("CHECKPOINT")
        return not source.execute(query, [shop.slot]).fetchall()

    until(is_lost)
    source.execute("ALTER SYSTEM RESET max_slot_wal_keep_size")
    source.execute("SELECT pg_reload_conf()")
    return ""


def drop_publication(shop, source, random):
    if not (tables := published(shop, source)):
        return None
    by_hand = random.random() < 0.5
    with source.transaction() if by_hand else nullcontext():
        source.execute(f"DROP PUBLICATION IF EXISTS {shop.slot}")
        _write(source, random)
        if by_hand:
            source.execute(f"CREATE PUBLICATION {shop.slot} FOR TABLE {', '.join(tables)}")
    return "and it is made again by hand" if by_hand else "left to the relay"


def alter_publication(shop, source, random):
    if not published(shop, source):
        return None
    kept = random.choice(["insert", "insert, update", "update, delete", ""])
    with _perhaps_at_once(source, random) as how:
        source.execute(f"ALTER PUBLICATION {shop.slot} SET (publish = '{kept}')")
        _write(source, random)
        if undone := random.random() < 0.6:
            source.execute(f"ALTER PUBLICATION {shop.slot} SET (publish = 'insert, update, delete')")
    return f"publish = '{kept}'" + ", and back" * undone + how


def unpublish_table(shop, source, random):
    """Also one of Laneway's own. It may come back whole, or with only some of its rows or columns."""
    if not (shop.is_installed() and (tables := published(shop, source))):
        return None
    table = random.choice(tables)
    back = random.choice([None, "", *[" WHERE (id < 9)", " (id, body)"] * (table in STREAMABLE)])
    with _perhaps_at_once(source, random) as how:
        with suppress(errors.UndefinedObject), source.transaction():
            source.execute(f"ALTER PUBLICATION {shop.slot} DROP TABLE {table}")
        _write(source, random)
        if back is not None:
            publish_again(shop, source, table + back)
            _write(source, random)
    return table + (f", and back{back}" if back is not None else "") + how


def change_identity(shop, source, random):
    if not shop.is_installed():
        return None
    table = random.choice(STREAMABLE)
    identity = random.choice(["DEFAULT", "NOTHING", f"USING INDEX {table}_pkey"])
    with _perhaps_at_once(source, random) as how:
        source.execute(f"ALTER TABLE {table} REPLICA IDENTITY {identity}")
        write_some(source, table, random)
        if undone := random.random() < 0.5:
            source.execute(f"ALTER TABLE {table} REPLICA IDENTITY FULL")
    return f"{table}: {identity}" + ", and then FULL" * undone + how


def add_generated_column(shop, source, random):
    if not shop.is_installed() or source.execute(_GENERATED).fetchall():
        return None
    table = random.choice(STREAMABLE)
    kind = random.choice(["STORED", *["VIRTUAL"] * (source.info.server_version >= 180000)])
    statement = f"ALTER TABLE {table} ADD g{random.randrange(10**6)} int GENERATED ALWAYS AS (id % 7) {kind}"
    with source.transaction():
        source.execute(statement)
        write_some(source, table, random)
    if deployed := random.random() < 0.3:
        shop.init()
    return statement + ", and laneway init" * deployed


def drop_generated_column(shop, source, random):
    """With a deploy, which lets the table go back to the WAL."""
    for table, name in source.execute(_GENERATED).fetchall():
        source.execute(f"ALTER TABLE {table} DROP {name}")
        write_some(source, table, random)
        shop.init()
        return f"{table}.{name}"
    return None


def replace_primary_key(shop, source, random):
    table, noticed = random.choice(STREAMABLE), random.random() < 0.3
    source.execute(f"ALTER TABLE {table} DROP CONSTRAINT IF EXISTS {table}_pkey")
    rewrite_some(source, table, random)
    if noticed:
        shop.processes.run("status")
        rewrite_some(source, table, random)
    source.execute(f"ALTER TABLE {table} ADD PRIMARY KEY (id)")
    return table + ", with a look in between" * noticed


def disguise_hidden_column(shop, source, random):
    """Only the WAL shows that it had the name of a column that is sent. That one may then be dropped."""
    if not (names := [it for it in columns(source, "items")[3:] if it != HIDDEN]):
        return None
    name, dropped = random.choice(names), random.random() < 0.3
    with source.transaction():
        source.execute(f"ALTER TABLE items RENAME {name} TO aside")
        source.execute(f"ALTER TABLE items RENAME {HIDDEN} TO {name}")
        rewrite_some(source, "items", random)
        source.execute(f"ALTER TABLE items RENAME {name} TO {HIDDEN}")
        source.execute("ALTER TABLE items " + ("DROP aside" if dropped else f"RENAME aside TO {name}"))
    return f"as {name}" + ", which is dropped" * dropped


def _switch(shop, relay, random):
    if shop.relay == relay:
        return None
    shop.relay = relay
    if alone := random.random() < 0.3:
        shop.processes.stop("relay")
    shop.init()
    shop.processes.stop(*ROLES)
    return "while the relay is stopped" if alone else "under the relay"


def switch_to_builtin(shop, source, random):
    return _switch(shop, "builtin", random)


def switch_to_wal(shop, source, random):
    return _switch(shop, "wal", random)
