"""A table's own keys and constraints, when lanes and targets arrive in another order than the source's."""

from random import Random

import psycopg
import pytest

from laneway.schemas.config.settings import RetrySettings
from laneway.sinks.base import APPLIED, NOT_ATTEMPTED, STALE
from laneway.sinks.postgres.sink import PostgresSink
from laneway.streams.rules.policy import Policy
from laneway.testing.contract import delete, put
from tests.support.waiting import until

SHOP = """
CREATE TABLE customers (id int PRIMARY KEY);
CREATE TABLE orders (id int PRIMARY KEY, customer int REFERENCES customers ON DELETE CASCADE);
CREATE TABLE lines (id int PRIMARY KEY, of_order int REFERENCES orders ON DELETE CASCADE);
CREATE TABLE users (id int PRIMARY KEY, login text NOT NULL UNIQUE);
CREATE TABLE tags (name citext PRIMARY KEY);
"""
POLICY = Policy("it", RetrySettings(), True, True, True, 1000, 1000, 1000)


def patience(failure):
    """The seconds for which an event that keeps failing like this is tried, up to a day."""
    waited, random, earlier = 0, Random(1), 0
    while waited < 86_400 and (delay := POLICY.attempt(failure, earlier, random)[1]) is not None:
        waited, earlier = waited + delay, earlier + 1
    return waited


def settle(*writes):
    """Try each (sink, event) by itself, as workers would, until all are finished."""
    left = list(writes)

    def finished():
        left[:] = [(sink, event) for sink, event in left if sink.write([event])[0] not in (APPLIED, STALE)]
        return not left

    until(finished, 20)


@pytest.fixture
def sink_of(database, open_sink):
    return lambda table, **options: open_sink(PostgresSink, dsn=database, table=table, **options)


def test_a_delete_waits_while_it_would_cascade_into_another_targets_rows(db, sink_of):
    db.execute("""
        CREATE TABLE customers (id int PRIMARY KEY);
        CREATE TABLE own (id int PRIMARY KEY REFERENCES customers ON DELETE CASCADE);
        CREATE TABLE orders (id int PRIMARY KEY, via int REFERENCES own ON DELETE CASCADE)
            PARTITION BY HASH (id);
        CREATE TABLE all_orders PARTITION OF orders FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        CREATE TABLE notes (id int PRIMARY KEY, about int REFERENCES customers ON DELETE SET NULL)
    """)
    customers, orders, notes = map(sink_of, ("customers", "orders", "notes"))
    customers.write([put(id, 1) for id in (1, 2, 3, 4)])
    db.execute("INSERT INTO own SELECT id FROM customers")
    orders.write([put(1, 1, {"via": 1})])
    notes.write([put(1, 1, {"about": 4})])
    ordered, alone, noted = customers.write([delete(id, 3) for id in (1, 3, 4)])
    assert (ordered.code, alone, noted.code) == ("cascade", APPLIED, "cascade")
    assert 1800 < patience(ordered) < 7200
    assert db.execute("TABLE orders UNION ALL TABLE notes").fetchall() == [(1, 1), (1, 4)]
    orders.write([put(1, 2, {"via": 2})])
    notes.write([put(1, 2, {"about": None})])
    assert customers.write([delete(1, 3), delete(4, 3)]) == [APPLIED] * 2
    assert db.execute("TABLE own").fetchall() == [(2,)]


def test_tables_that_refer_to_themselves_or_each_other_do_not_wait_for_ever(db, table, sink_of, rows):
    sink = table("id int PRIMARY KEY, parent int REFERENCES t ON DELETE CASCADE, home int")
    db.execute("""
        CREATE TABLE homes (id int PRIMARY KEY, of int REFERENCES t ON DELETE CASCADE);
        ALTER TABLE t ADD FOREIGN KEY (home) REFERENCES homes ON DELETE SET NULL
    """)
    homes = sink_of("homes")
    sink.write(
        [put(id, 1, {"parent": parent}) for id, parent in {1: None, 2: 1, 3: None, 4: 3, 5: None}.items()]
    )
    assert sink.write([delete(1, 2)])[0].code == "cascade"
    assert sink.write([delete(3, 2, link_key="tree"), delete(4, 3, link_key="tree")]) == [APPLIED] * 2
    homes.write([put(1, 1, {"of": 5})])
    sink.write([put(5, 2, {"home": 1})])
    settle((sink, delete(5, 3)), (homes, delete(1, 4)))
    assert rows("id") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("columns", "values"),
    [
        ("v text NOT NULL UNIQUE CHECK (v LIKE '%@%')", ["a@x", "b@x", "c@x"]),
        ("v int NOT NULL CHECK (v > 0), list int NOT NULL DEFAULT 1, UNIQUE (list, v)", [1, 2, 3]),
        ("v int4range, EXCLUDE USING gist (v WITH &&)", ["[1,3)", "[3,5)", "[5,7)"]),
        ("v int NOT NULL UNIQUE DEFERRABLE CHECK (v < 4)", [1, 2, 3]),
        (
            "v date NOT NULL UNIQUE, code int NOT NULL UNIQUE CHECK (code < 4)",
            [f"2024-01-0{n}" for n in "123"],
        ),
        ("v varchar(5) NOT NULL); CREATE UNIQUE INDEX ON t (lower(v)", ["a", "b", "c"]),
    ],
    ids=["text", "position", "exclusion", "deferrable", "two indexes", "expression"],
)
def test_unique_values_can_go_round(db, table, sink_of, rows, columns, values):
    sink, other = table(f"id int PRIMARY KEY, mine serial, {columns}"), sink_of("t")
    db.execute("CREATE TABLE children (id int REFERENCES t ON DELETE CASCADE)")

    def turned(version, **lane):
        return [put(id, version, {"v": values[(id + version) % 3], "code": id}, **lane) for id in range(3)]

    def state(version):
        return [(id, id + 1, str(values[(id + version) % 3])) for id in range(3)]

    sink.write(turned(3))
    db.execute("INSERT INTO children SELECT id FROM t")
    first, second, third = turned(4)
    for _ in range(2):
        assert patience(sink.write([first])[0]) > 1800
        assert patience(other.write([second])[0]) > 1800
    assert rows("id, mine, format('%s', v)") == state(3)
    settle((sink, first), (other, second), (sink, third))
    assert rows("id, mine, format('%s', v)") == state(4)

    assert sink_of("t").write(turned(5, link_key="one lane")) == [APPLIED] * 3
    assert rows("id, mine, format('%s', v)") == state(5)
    assert db.execute("SELECT count(*) FROM children").fetchone() == (3,)
    assert db.execute("TABLE laneway.waiting").fetchall() == []


def test_a_value_that_is_taken_for_good_changes_no_row_and_hinders_no_swap(db, table, rows):
    sink = table("id int PRIMARY KEY, v text NOT NULL UNIQUE", max_wait="1m")
    sink.write([put(id, 1, {"v": v}) for id, v in enumerate("abcde")])
    events = [put(id, 2, {"v": v}) for id, v in enumerate("baec")]
    *swapped, stuck, behind = sink.write(events)
    assert (swapped, stuck.code, behind.code) == ([APPLIED] * 2, "unique_violation", "unique_violation")
    assert 30 < patience(stuck) < 120
    assert rows("id, v") == list(enumerate("bacde"))
    sink.write([delete(2, 3), delete(3, 3)])
    assert db.execute("TABLE laneway.waiting").fetchall() == []


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [("citext", "Ann", "ann"), ("text COLLATE any_case", "Ann", "ann"), ("interval", "1 day", "24:00:00")],
)
def test_a_key_is_respelt_in_any_order_of_its_events(db, table, rows, kind, old, new):
    db.execute("""
        CREATE EXTENSION citext;
        CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false)
    """)
    sink = table(f"id {kind} PRIMARY KEY")
    for version, order in enumerate([(0, 1, 2), (0, 2, 1), (2, 0, 1), (2, 1, 0), (1, 2, 0)]):
        history = [put(old, 10 * version + 1), delete(old, 10 * version + 2), put(new, 10 * version + 3)]
        settle(*((sink, history[index]) for index in order))
        assert rows("id::text") == [(new,)]
        sink.write([delete(new, 10 * version + 4)])


def test_a_locked_row_holds_back_its_own_lane(db, table, rows, database):
    sink = table("id int PRIMARY KEY, n int", timeout=4)
    sink.write([put(id, 1) for id in range(300)])
    batch = [*(put(id, 2, link_key=str(id)) for id in range(299)), delete(299, 2, link_key="0")]
    with psycopg.connect(database) as application:
        application.execute("SELECT FROM t WHERE id < 298 FOR UPDATE")
        *locked, free, behind = sink.write(batch)
        assert ({each.code for each in locked}, free, behind) == ({"locked"}, APPLIED, NOT_ATTEMPTED)
        assert patience(locked[0]) >= 86_400
    assert set(sink.write(batch)) == {APPLIED, STALE}
    assert rows("n") == [(2,)] * 299


def test_a_history_that_the_source_accepted_needs_no_operator(shop):
    tables = ("customers", "orders", "lines", "users", "tags")
    shop.document["types"] = {name: {"table": name} for name in tables}
    target = {"sink": "postgres", "dsn": shop.reporting}
    shop.document["targets"] = {name: target | {"types": [name], "table": name} for name in tables}
    for run in (shop.sql, shop.report):
        run("CREATE EXTENSION citext; DROP TABLE IF EXISTS orders;" + SHOP)

    def equal():
        queries = [f"SELECT t::text FROM {name} t ORDER BY 1" for name in tables]
        return list(map(shop.sql, queries)) == list(map(shop.report, queries))

    shop.init().sql("""
        INSERT INTO customers VALUES (1), (2); INSERT INTO orders VALUES (1, 1);
        INSERT INTO lines VALUES (1, 1);
        INSERT INTO users SELECT n, 'user ' || n FROM generate_series(1, 24) n;
        INSERT INTO tags SELECT 'TAG ' || n FROM generate_series(1, 20) n
    """)
    shop.start("relay", "lanes", targets=[name for name in tables if name != "orders"])
    orders = shop.start("lanes", targets=["orders"])
    until(equal, 120)
    orders.stop()
    shop.sql("UPDATE orders SET customer = 2; DELETE FROM customers WHERE id = 1")
    shop.sql("UPDATE tags SET name = lower(name::text)")
    for id in range(1, 21):
        shop.sql(f"DELETE FROM users WHERE id = {id}; INSERT INTO users VALUES ({id + 100}, 'user {id}')")
    for id, login in [(21, "spare"), (22, "user 21"), (21, "user 22"), (22, "spare"), (21, "user 21")]:
        shop.sql("UPDATE users SET login = %s WHERE id = %s", login, id)
    until(lambda: shop.ledger("SELECT 1 FROM laneway.held WHERE error_code = 'cascade' AND attempts > 5"))
    shop.start("lanes", targets=["orders"])
    until(lambda: equal() and not shop.held(), 120)
    assert shop.ledger("SELECT count(*) FROM laneway.dead_letters") == [(0,)]
