"""The failures that `laneway check` can name and `test_check.py` does not cause, each seen to come and go."""

import copy
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
import pytest

from laneway.ops.stack.postgres import SETTINGS
from laneway.outbox.capture import install
from laneway.outbox.relays.debezium import slot
from tests.ops.test_check import failures
from tests.ops.test_managed import DOCUMENT, LINES, as_role
from tests.support.deployment import ORDERS, query
from tests.support.waiting import until


@pytest.fixture
def names(laneway):
    def check(subject, *words):
        found = {it["subject"]: it for it in laneway("check", "--json", expect=None).json}[subject]
        assert found["verdict"] == "failed", found
        assert all(word in found["messages"][0] for word in words), found

    return check


@contextmanager
def edited(shop):
    kept = copy.deepcopy(shop.document)
    try:
        yield shop.document
    finally:
        shop.document = kept


def test_a_source_that_does_not_fit(shop, names, laneway, servers, monkeypatch):
    shop.init()
    with monkeypatch.context() as patch:
        patch.setattr(install, "MIN_POSTGRES", 99)
        names("source", "Postgres 99 or later", "upgrade")
    with edited(shop) as document:
        document["name"] += "x"
        names("source", f"serves the deployment '{shop.name}'", "postgres.schema")
    for setting, value, words in [
        ("table", "public.ordrs", ("no table", "did you mean")),
        ("link_key", "customer:{custmer_id}", ("no column 'custmer_id'", "did you mean")),
        ("key", ["customer_id"], ("may be null", "NOT NULL")),
    ]:
        with edited(shop) as document:
            document["types"]["order"][setting] = value
            names("source", *words)

    query(servers.postgres, f"CREATE DATABASE {shop.name} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    query(servers.postgres, f"CREATE ROLE {shop.name} LOGIN PASSWORD 'change-me'")
    try:
        with edited(shop) as document:
            document["postgres"]["dsn"] = urlsplit(shop.source)._replace(path=f"/{shop.name}").geturl()
            names("source", "LATIN1", "UTF8")
            document["postgres"]["dsn"] = as_role(shop.source, shop.name)
            names("source", "may not read", "connect as the owner")
            document["postgres"]["dsn"] = as_role(shop.source, "nobody")
            names("source", "password authentication failed")
    finally:
        query(servers.postgres, f"DROP DATABASE {shop.name} WITH (FORCE)")
        query(servers.postgres, f"DROP ROLE {shop.name}")
    assert failures(laneway, expect=0) == {}


def test_what_init_repairs(shop, names, laneway):
    shop.init()
    with edited(shop) as document:
        document["types"]["note"]["link_key"] = "all"
        document["max_event_bytes"] = 5000
        names("outbox", "differ in types.note, max_event_bytes", "laneway init")
    [(trigger,), *_] = shop.sql("SELECT tgname FROM pg_trigger WHERE tgrelid = 'orders'::regclass")
    slot_name = slot.slot_name(shop.config)
    for damage, subject, cause in [
        (f'DROP TRIGGER "{trigger}" ON orders', "capture", "orders has no"),
        (f"DROP TABLE orders; {ORDERS}", "capture", "not the one that was installed"),
        ("DELETE FROM laneway.deployment", "outbox", "partly installed"),
        ("UPDATE laneway.relay SET kind = 'debezium'", "replication", "set up for 'debezium'"),
        (f"SELECT pg_create_logical_replication_slot('{slot_name}', 'pgoutput')", "replication", "unused"),
    ]:
        shop.sql(damage)
        names(subject, cause, "laneway init")
        shop.init()
        assert failures(laneway, expect=0) == {}


def test_a_ledger_that_is_read_only(shop, names, make_database):
    shop.document["ledger"] = {"dsn": (dsn := make_database())}
    shop.init()
    query(dsn, f"ALTER DATABASE {urlsplit(dsn).path[1:]} SET default_transaction_read_only = on")
    names("ledger", "read-only", "primary")


def test_documents_that_are_not_being_made(shop, names):
    shop.document["types"]["document"] = DOCUMENT
    shop.sql(LINES)
    shop.init().sql("INSERT INTO orders VALUES (1, 1, 'new', 1)")
    shop.sql("UPDATE laneway.dirty SET since = now() - interval '1 hour'")
    names("documents", "1 dirty marks", "--role relay")
    shop.sql("UPDATE laneway.routes SET error = 'a cause'")
    names("documents", "cannot be refreshed: a cause", "laneway init")


def test_what_debezium_needs(shop, names, laneway, connect_url, make_database):
    shop.document["relay"] = {"kind": "debezium", "connect_url": connect_url}
    shop.init()
    name, connector = slot.slot_name(shop.config), f"{connect_url}/connectors/{shop.name}.outbox"
    assert failures(laneway, expect=0) == {}
    httpx.put(f"{connector}/stop", timeout=120).raise_for_status()
    until(lambda: "STOPPED" in failures(laneway, expect=None).get("connector", ""))
    until(lambda: shop.sql("SELECT NOT active FROM pg_replication_slots WHERE slot_name = %s", name)[0][0])
    shop.sql("SELECT pg_drop_replication_slot(%s)", name)
    names("replication", f"slot {name} is missing", "laneway init")
    shop.sql(f"DROP PUBLICATION {name}")
    names("replication", f"publication {name} is missing", "laneway init")
    shop.sql("UPDATE laneway.relay SET skipped_version = 7")
    names("replication", "passed version 7", "laneway init")
    query(make_database(), "SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", name)
    names("replication", "belongs to the database", "another name")


def test_a_server_that_cannot_serve_debezium(shop, names, own_stack, monkeypatch):
    stack = own_stack("postgres")
    dsn = shop.document["postgres"]["dsn"] = stack.env()["DATABASE_URL"]
    query(dsn, ORDERS)
    shop.init().document["relay"] = {"kind": "debezium", "managed": False}
    query(
        dsn,
        "SELECT pg_create_physical_replication_slot('taken' || n)"
        " FROM generate_series(1, current_setting('max_replication_slots')::int) n",
    )
    names("replication", "every replication slot is taken", "max_replication_slots")
    monkeypatch.setitem(SETTINGS, "wal_level", "replica")
    stack.stop("postgres")
    stack.start("postgres")
    names("replication", "wal_level is 'replica'", "built-in relay")
