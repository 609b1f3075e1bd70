"""`[capture]`: which tables and columns become types, and what is said of the others."""

import pickle

import pytest

from laneway.outbox.capture import install
from laneway.outbox.capture.patterns import matched, waiting_tables
from laneway.runtime.errors import ConfigError, LanewayError
from laneway.schemas.config import Config

pytestmark = pytest.mark.quick

SCHEMA = """
    CREATE TABLE orders (id int PRIMARY KEY, total numeric);
    CREATE TABLE staff (id int PRIMARY KEY, password text, salary int);
    CREATE TABLE sessions (session_key text PRIMARY KEY);
    CREATE TABLE log (line text);
    CREATE TABLE "Order Items" (a int, b text, PRIMARY KEY (a, b)) PARTITION BY RANGE (a);
    CREATE TABLE low PARTITION OF "Order Items" DEFAULT;
    CREATE VIEW totals AS TABLE orders;
    CREATE SCHEMA archive; CREATE TABLE archive.orders (id int PRIMARY KEY);
"""


@pytest.fixture
def capture(source):
    source.sql(SCHEMA)

    def install_with(*excepted, tables=("*.*",), **types):
        source.document["capture"] = {"tables": list(tables)} | (
            {"except": list(excepted)} if excepted else {}
        )
        source.install(**types)
        return {name: it.table for name, it in source.config.tables.items()}

    return install_with


def test_a_table_that_cannot_be_captured_is_named_and_stops_no_other(source, capture):
    assert capture() == {
        "archive_orders": "archive.orders",
        "Order_Items": 'public."Order Items"',
        "orders": "public.orders",
    }
    log, sessions, staff = matched(source.config).left_out
    assert "log has no primary key" in log
    assert 'add "public.sessions" to capture.except' in sessions
    assert 'add "public.staff.password" to capture.except' in staff
    with pytest.raises(LanewayError, match="differ in capture"):
        install.verify(Config(source.document | {"capture": {"tables": ["public.orders"]}}))

    assert "staff" in capture("PUBLIC.Staff.Password", "public.log", "*.sess*", '"archive".*')
    assert matched(source.config).left_out == []
    install.verify(source.config)
    source.sql("INSERT INTO staff VALUES (1, 'x', 5); INSERT INTO archive.orders VALUES (1)")
    assert source.changes() == [("upsert", "staff:1", {"id": 1, "salary": 5})]


@pytest.mark.parametrize("exception", ["public.staff.salary", "*.*.sal*"])
def test_a_withheld_column_stays_withheld_through_a_rename(source, capture, exception):
    capture("*.*.password", exception)
    source.sql("ALTER TABLE staff RENAME salary TO pay")
    capture("*.*.password", exception)
    source.sql("INSERT INTO staff VALUES (1, 'x', 5)")
    assert source.changes() == [("upsert", "staff:1", {"id": 1})]


def test_tables_join_and_leave_at_init_and_keep_their_names(source, capture):
    assert capture(tables=["archive.*"]) == {"orders": "archive.orders"}
    before = source.config
    assert list(before.tables) == ["orders"]
    source.sql("CREATE TABLE archive.later (id int PRIMARY KEY); INSERT INTO archive.later VALUES (1)")
    assert (waiting_tables(source.db, source.config), source.changes()) == (["archive.later"], [])
    assert capture(tables=["archive.*", "public.orders"]) == {
        "later": "archive.later",
        "orders": "archive.orders",
        "public_orders": "public.orders",
    }
    assert list(pickle.loads(pickle.dumps(before)).tables) == ["orders"]
    source.sql("DROP TABLE archive.later")
    assert capture(tables=["archive.*", "public.orders"], order={"table": "orders"}) == {
        "orders": "archive.orders"
    }


@pytest.mark.parametrize(
    ("migration", "problem"),
    [
        ("ALTER TABLE orders DROP CONSTRAINT orders_pkey", "has no primary key"),
        ("ALTER TABLE orders ADD api_key text", 'add "public.orders.api_key" to capture.except'),
        ("ALTER TABLE staff RENAME TO people", "matches no table; public.staff is public.people now"),
    ],
)
def test_init_refuses_rather_than_drop_a_table_or_let_a_column_out(source, capture, migration, problem):
    capture("public.staff.salary")
    source.sql(migration)
    with pytest.raises(ConfigError, match=problem):
        capture("public.staff.salary")
    assert "orders" in source.config.tables


@pytest.mark.parametrize("exception", ["public.orders.total", "public.orders"])
def test_a_renamed_table_whose_name_is_used_again_lets_nothing_out(source, capture, exception):
    capture(exception, tables=["public.*"])
    source.sql("ALTER TABLE orders RENAME TO former; CREATE TABLE orders (LIKE former INCLUDING ALL)")
    for _ in range(2):
        assert "former" not in capture(exception, tables=["public.*"])
        assert "public.former was public.orders" in matched(source.config).left_out[0]
    assert "former" in capture(exception, "public.former.total", tables=["public.*"])


def test_mistakes_are_named(source, capture):
    with pytest.raises(ConfigError, match=r"capture\.tables: 'orders' is not of the form schema\.table"):
        capture(tables=["orders"])
    with pytest.raises(ConfigError, match=r"did you mean 'public\.staff'"):
        capture("public.staf")
    with pytest.raises(ConfigError, match=r"it sends 'total', which capture\.except names"):
        capture("public.orders.total", order={"table": "orders"})
    assert "orders" not in capture("public.orders.totl", tables=["public.*"])
    assert "did you mean 'total'" in matched(source.config).left_out[1]


def test_a_process_that_needs_no_types_needs_no_source():
    document = {"name": "shop", "postgres": {"dsn": "postgresql://127.0.0.1:1/shop"}}
    config = Config(document | {"capture": {"tables": "public.*"}, "targets": {"it": {"sink": "redis"}}})
    assert config.common("it").sink == "redis"
    with pytest.raises(LanewayError, match="cannot connect"):
        config.target("it")
