"""The application: concurrent transactions, and its own record of which of them committed."""

import itertools
import json
import threading
import time
from collections import Counter
from contextlib import suppress

import psycopg

from tests.chaos.checker.evidence import Event
from tests.chaos.shop import BLOCKED_IDS, MAX_EVENT_BYTES, Poison
from tests.support.deployment import query

COUNT = 4
CUSTOMERS, HOT_CUSTOMERS, PER_CUSTOMER = 2000, 3, 4
FIRST_ID = {"order": 0, "note": 1_000_000, "item": 2_000_000, "contact": 4_000_000}
ITEMS = 20_000
#: After an outage the writers make up for at most this many seconds.
MAX_ARREARS = 60
#: A contact changes while it is among the newest, so that its create is often still in flight.
RECENT_CONTACTS = 200

_UPSERT = """
    INSERT INTO {0}s SELECT * FROM json_populate_recordset(NULL::{0}s, %s) ORDER BY id
    ON CONFLICT (id) DO UPDATE
    SET customer = excluded.customer, token = excluded.token, poison = excluded.poison, body = excluded.body
"""
_DELETE = "DELETE FROM {0}s WHERE id = ANY (%s) RETURNING id, customer"
_PUBLISH = "SELECT laneway.publish('note', value, op => %s) FROM jsonb_array_elements(%s)"
_NOTE_COMMIT = "INSERT INTO commits VALUES (%s)"
#: Writers commit in turn, so their clocks tell the order whatever locks the product takes.
_IN_TURN = " RETURNING pg_advisory_xact_lock(0)"


class Writers:
    def __init__(self, shop, plan):
        self._shop, self.plan, self.contacts = shop, plan, itertools.count()
        self.tokens, self.blocked_ids = itertools.count(1), itertools.cycle(BLOCKED_IDS)
        self.committed, self.figures = [], Counter()
        self.quota = 0
        """Past this many events they slow down, or a slow machine would also get the larger backlog."""
        self._unknown = {}
        self._lock = threading.Lock()
        self._next_at = time.monotonic()

    def write(self, random, stop):
        """One writer, until `stop` is set."""
        while not stop.is_set():
            # Not prepared, so that an ambush can recognise a COMMIT.
            options = {"options": "-c deadlock_timeout=50ms", "prepare_threshold": None}
            with (
                suppress(psycopg.OperationalError),
                psycopg.connect(self._shop.url("writers"), **options) as connection,
            ):
                while not stop.wait(self._next_at - time.monotonic()):
                    self._transact(connection, random)
            stop.wait(0.2)

    @property
    def pace(self):
        """Events per second."""
        return self.plan.events_per_second if len(self.committed) < self.quota else self.plan.idle_rate

    def settle(self):
        """Learn what became of the commits that got no answer. No writer's session may be left."""
        found = query(self._shop.source, "SELECT id FROM commits WHERE id = ANY (%s)", list(self._unknown))
        for (id,) in found:
            self.committed += self._unknown[id]
        self.figures["unanswered commits that took effect"] = len(found)

    def _transact(self, connection, random):
        transaction = _Transaction(self, connection, random)
        try:
            late = transaction.fill()
        except psycopg.errors.DeadlockDetected:
            connection.rollback()
            self._note("deadlocks")
            return
        if random.random() < 0.08:
            connection.rollback()
            self._note("rollbacks")
            return
        id = next(self.tokens)
        # An item is a lane of its own, which its row's lock keeps in order. So some commits still overlap.
        shares_lanes = any(event.type != "item" for event in transaction.events)
        connection.execute(_NOTE_COMMIT + _IN_TURN * shares_lanes, [id])
        now = time.monotonic_ns()
        events = [event._replace(committing_at=now) for event in transaction.events]
        try:
            connection.commit()
        except psycopg.OperationalError:
            self._unknown[id] = events
            self._note("unanswered commits")
            raise
        self._note("commits", events)
        if late:
            self._note("late commits")

    def _note(self, what, events=()):
        with self._lock:
            self.figures[what] += 1
            self.committed += events
            arrears = MAX_ARREARS if len(self.committed) < self.quota else 0
            self._next_at = max(self._next_at, time.monotonic() - arrears) + len(events) / self.pace


class _Transaction:
    def __init__(self, writers, connection, random):
        self._writers, self._connection, self._random = writers, connection, random
        self.events = []

    def fill(self):
        """Returns whether it was kept open while others began and committed."""
        random = self._random
        if random.random() < self._writers.plan.contact_share:
            self._change("contact", dict(self._contacts()))
            return False
        [shape] = random.choices(["bulk", "spread", "hot", "late"], self._writers.plan.shapes)
        if shape == "bulk":
            ids = random.sample(range(ITEMS), random.randint(20, self._writers.pace // 2))
            self._change("item", {FIRST_ID["item"] + id: 0 for id in ids})
            return False
        for _ in range(1 if shape == "late" else random.randint(1, 3)):
            if shape == "hot":
                customers = [random.randrange(HOT_CUSTOMERS)]
            else:
                customers = random.sample(range(HOT_CUSTOMERS, CUSTOMERS), 1 if shape == "late" else 12)
            type = random.choice(["order", "order", "note"])
            self._change(type, dict(pair for each in customers for pair in self._records_of(type, each)))
            time.sleep(random.random() * 0.005)
        if shape == "late":
            time.sleep(random.uniform(0.2, 1))
        return shape == "late"

    def _contacts(self):
        """Some are new. Of the others, a few change lane."""
        random = self._random
        for _ in range(random.randint(1, 8)):
            newest = next(self._writers.contacts)
            for n in newest, max(newest - random.randrange(RECENT_CONTACTS), 0):
                customer = random.randrange(CUSTOMERS) if random.random() < 0.1 else n // PER_CUSTOMER
                yield FIRST_ID["contact"] + n, CUSTOMERS + customer

    def _records_of(self, type, customer):
        """Now and then a record is written under another customer, and so changes lane."""
        random = self._random
        for n in random.sample(range(PER_CUSTOMER), random.randint(1, PER_CUSTOMER)):
            elsewhere = random.randrange(HOT_CUSTOMERS * 3 if customer < HOT_CUSTOMERS else CUSTOMERS)
            yield (
                FIRST_ID[type] + customer * PER_CUSTOMER + n,
                elsewhere if random.random() < 0.1 else customer,
            )

    def _change(self, type, customers):
        deleted = self._random.random() < 0.12
        rows = [self._row(id, customer) for id, customer in customers.items()]
        if not deleted and self._random.random() < self._writers.plan.poison_share:
            self._poison(type, self._random.choice(rows))
        execute, payloads = self._connection.execute, json.dumps(rows)
        if type == "note":
            execute(_PUBLISH, ["delete" if deleted else "upsert", payloads])
        # A note's delete is published even if it has no row, so it has to wait for an open insert.
        if type == "note" or not deleted:
            execute(_UPSERT.format(type), [payloads])
        if deleted:
            gone = execute(_DELETE.format(type), [list(customers)]).fetchall()
            rows = rows if type == "note" else [self._row(*each) for each in gone]
        bare = {row["id"] for row in rows if type != "note" and (deleted or row["poison"] == Poison.OVERSIZE)}
        [last] = execute("SELECT laneway.last_version()").fetchone() if bare else [None]
        first = len(self.events)
        for n, row in enumerate(rows):
            lane = f"item:{row['id']}" if type == "item" else f"customer:{row['customer']}"
            step, ceiling = first + n * (type == "note"), last if row["id"] in bare else None
            self.events.append(
                Event(row["token"], type, row["id"], lane, deleted, row["poison"], 0, step, ceiling)
            )

    def _row(self, id, customer):
        token = next(self._writers.tokens)
        return {"id": id, "customer": customer, "token": token, "poison": 0, "body": f"'é\"\\{token:x}"}

    def _poison(self, type, row):
        kinds = set(Poison) - {Poison.OVERSIZE if type == "note" else None}  # `publish` refuses that one.
        kinds -= {Poison.BLOCKED if type != "order" else None}
        row["poison"] = int(self._random.choice(sorted(kinds)))
        if row["poison"] == Poison.OVERSIZE:
            row["body"] = "x" * MAX_EVENT_BYTES
        elif row["poison"] == Poison.BLOCKED:
            row["id"] = next(self._writers.blocked_ids)
