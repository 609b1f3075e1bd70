"""The application: it writes to the source throughout, and publishes its notes."""

import re
import threading
from collections import Counter
from contextlib import contextmanager

import psycopg

from tests.life.pins import HIDDEN
from tests.life.processes import Violation

SIZES = {"items": 80, "extras": 30, "orders": 40, "customers": 10, "app.notes": 30}
PARTITION_ROWS, PARTITION_SLOTS = 20, 7
PAUSE_SECONDS = 0.1
#: The value of the hidden column. No other column can have these digits.
SECRET = 987_654_321
#: What a migration, restore or crash does to a statement beside it. The last is a type not yet installed.
INTERRUPTIONS = (
    psycopg.OperationalError,
    psycopg.ProgrammingError,
    psycopg.errors.CheckViolation,
    psycopg.errors.InvalidParameterValue,
)
_COLUMNS = """
    SELECT attname FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped
        AND attgenerated = '' ORDER BY attnum
"""
_PARTITIONS = """
    SELECT relname, pg_get_expr(relpartbound, oid) FROM pg_inherits JOIN pg_class ON oid = inhrelid
    WHERE inhparent = 'readings'::regclass
"""


def is_hot(id):
    """The writer keeps to these, as a write would put right what a move has left wrong."""
    return id % 4 == 0


def columns(connection, table):
    """Those that can be written."""
    return [name for (name,) in connection.execute(_COLUMNS, [table])]


def partitions(connection):
    """Their names, by their first id."""
    rows = connection.execute(_PARTITIONS)
    return dict(sorted((int(re.search(r"\d+", bound)[0]), name) for name, bound in rows if bound))


def ids_of(connection, table):
    if table == "readings":
        return [first + n for first in partitions(connection) for n in range(PARTITION_ROWS)]
    return list(range(SIZES[table]))


@contextmanager
def _never_refused():
    """A publication's refusal has the classes of some interruptions, so it is told by where it came from."""
    try:
        yield
    except psycopg.Error as error:
        if error.diag.source_function == "CheckCmdReplicaIdentity":
            raise Violation("failed write", str(error)) from None
        raise


@_never_refused()
def write(connection, table, ids, random, deletes=0.25):
    names = columns(connection, table)
    changes = ", ".join(f"{name} = excluded.{name}" for name in names)
    values = ", ".join(["%s"] * len(names))
    upsert = f"INSERT INTO {table} ({', '.join(names)}) VALUES ({values}) ON CONFLICT (id) DO UPDATE SET "
    for id in ids:
        row = {name: random.randrange(1000) for name in names} | {"id": id, "body": f"{random.random():.6f}"}
        if "customer" in row:
            row["customer"] %= SIZES["customers"]
        if HIDDEN in row:
            row[HIDDEN] = SECRET
        with connection.transaction():
            if random.random() < deletes:
                connection.execute(f"DELETE FROM {table} WHERE id = %s", [id])
            else:
                connection.execute(upsert + changes, list(row.values()))
            if table == "app.notes":
                publish(connection, id)


def write_some(connection, table, random, count=6):
    ids = ids_of(connection, table)
    write(connection, table, sorted(random.sample(ids, min(count, len(ids)))), random)


@_never_refused()
def rewrite_some(connection, table, random):
    """It needs no primary key, and names no column that a migration changes."""
    gone, *changed = random.sample(ids_of(connection, table), 6)
    connection.execute(
        f"UPDATE {table} SET body = %s WHERE id = ANY (%s)", [f"{random.random():.6f}", changed]
    )
    connection.execute(f"DELETE FROM {table} WHERE id = %s", [gone])


def publish(connection, id):
    """The note's true state, or its delete."""
    connection.execute(
        "SELECT laneway.publish('note', coalesce(to_jsonb(t), jsonb_build_object('id', wanted)),"
        " op => CASE WHEN t.id IS NULL THEN 'delete' ELSE 'upsert' END)"
        " FROM (SELECT %s::int) w (wanted) LEFT JOIN app.notes t ON t.id = wanted",
        [id],
    )


class Writer:
    def __init__(self, dsn, random):
        """`dsn` is a function, as the source moves."""
        self._dsn, self._random = dsn, random
        self._turn, self._stop = threading.RLock(), threading.Event()
        self._connection = self._failure = None
        self.tables = [*SIZES, "readings"]
        self.count, self.interruptions = 0, Counter()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self):
        self._thread.start()

    def close(self):
        self._stop.set()

    @contextmanager
    def paused(self):
        with self._turn:
            if self._failure:
                raise self._failure
            self._disconnect()
            yield

    @contextmanager
    def only_hot_records(self):
        """A customer is part of any order."""
        with self._turn:
            self.tables.remove("customers")
        yield
        with self._turn:
            self.tables.append("customers")

    def _disconnect(self):
        if self._connection:
            self._connection.close()
        self._connection = None

    def _run(self):
        try:
            while not self._stop.wait(PAUSE_SECONDS):
                with self._turn:
                    try:
                        self._write()
                    except INTERRUPTIONS as error:
                        self.interruptions[type(error).__name__] += 1
        except Exception as error:
            self._failure = error
        finally:
            self._disconnect()

    def _write(self):
        if self._connection is None or self._connection.closed:
            self._connection = psycopg.connect(self._dsn(), autocommit=True, prepare_threshold=None)
        table = self._random.choice(self.tables)
        if ids := list(filter(is_hot, ids_of(self._connection, table))):
            write(self._connection, table, [self._random.choice(ids)], self._random)
            self.count += 1
