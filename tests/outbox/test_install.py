import pytest

from laneway.outbox.capture import install
from laneway.outbox.relays.health import backlog, check_capture, check_flow
from laneway.runtime.errors import ConfigError, LanewayError

pytestmark = pytest.mark.quick
ORDER = {"table": "orders"}
TRIGGERS = "SELECT count(*) FROM pg_trigger WHERE tgrelid = 'orders'::regclass"


@pytest.fixture(autouse=True)
def tables(source):
    source.sql(
        "CREATE TABLE orders (id int PRIMARY KEY, sku text UNIQUE, n int NOT NULL DEFAULT 0, tags int[])"
    )


def test_install_follows_the_configuration(source):
    with pytest.raises(LanewayError, match="not installed; run `laneway init`"):
        install.verify(source.config)
    source.install(Order=ORDER)
    source.install(Order=ORDER)
    install.verify(source.config)
    assert install.type_keys(source.config) == {"note": ("id",), "Order": ("id",)}
    assert source.sql(TRIGGERS) == 5

    source.document["types"]["Order"] = ORDER | {"link_key": "sku:{sku}"}
    source.document["max_event_bytes"] = 5000
    with pytest.raises(LanewayError, match=r"differ in types.Order, max_event_bytes; run `laneway init`"):
        install.verify(source.config)

    source.sql("CREATE TABLE others (id int PRIMARY KEY)")
    source.install(Order={"table": "others"})
    assert source.sql(TRIGGERS) == 0
    source.install()
    source.sql("INSERT INTO others VALUES (1)")
    assert source.waiting() == 0
    install.verify(source.config)


def test_a_disabled_trigger_is_reported_and_enabled(source):
    source.install(order=ORDER)
    source.sql("ALTER TABLE orders DISABLE TRIGGER USER")
    with pytest.raises(LanewayError, match=r"insert trigger of public\.orders is disabled"):
        check_capture(source.config)
    source.install(order=ORDER)
    source.sql("INSERT INTO orders VALUES (1)")
    assert source.waiting() == 1


def test_a_type_is_born_where_the_topic_ended_when_it_was_first_declared(source):
    source.install()
    source.sql("INSERT INTO laneway.relayed VALUES ('topic', 3, 70)")
    source.install(order=ORDER)
    source.sql("UPDATE laneway.relayed SET next_offset = 80")
    source.install()
    source.install(order=ORDER)
    births = source.db.execute("SELECT * FROM laneway.births WHERE topic_id <> ''").fetchall()
    assert births == [("order", "topic", 3, 70)]


def test_one_schema_serves_one_deployment(source, name):
    source.install(order=ORDER)
    source.document["name"] = "other"
    for attempt in (install.install, install.verify):
        with pytest.raises(LanewayError, match=f"serves the deployment '{name}'"):
            attempt(source.config)
    source.document["postgres"]["schema"] = "user"
    source.install(order=ORDER)
    source.sql("INSERT INTO orders VALUES (1)")
    source.publish({"id": 1}, schema="user")
    assert (source.waiting(), source.sql('SELECT count(*) FROM "user".outbox')) == (1, 2)


def test_a_table_that_cannot_be_captured_is_refused_before_any_change(source):
    source.sql("""CREATE VIEW seen AS TABLE orders; CREATE TABLE heap (a int);
        CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child () INHERITS (parent)""")
    for settings, message in [
        ({"table": "public.ordres"}, "table: no table public.ordres; did you mean 'public.orders'"),
        ({"table": "a.b.c.d"}, "name it as SQL does"),
        ({"table": "my orders"}, "name it as SQL does|no table"),
        ({"table": "seen"}, "is not a table"),
        ({"table": "parent"}, "uses inheritance"),
        ({"table": "heap"}, "key: heap has no primary key"),
        (ORDER | {"columns": ["id", "skuu"]}, "columns: orders has no column 'skuu'; did you mean 'sku'"),
        (ORDER | {"columns": ["sku"]}, "add 'id'"),
        (ORDER | {"columns": ["id"], "link_key": "{sku}"}, "add 'sku'"),
        (ORDER | {"link_key": "{nope}"}, "link_key: orders has no column 'nope'"),
        (ORDER | {"key": ["sku"]}, "'sku' may be null"),
        (ORDER | {"key": ["n"]}, r"add a unique index on \(n\)"),
        (ORDER | {"key": ["tags"]}, "not a string, a number or a boolean"),
    ]:
        with pytest.raises(ConfigError, match=message):
            source.install(order=settings)
    assert source.sql("SELECT to_regnamespace('laneway')") is None


def test_install_gives_way_to_a_long_transaction(source, monkeypatch):
    monkeypatch.setattr(install, "LOCK_ATTEMPTS", 1)
    app = source.connect()
    app.execute("INSERT INTO orders VALUES (1)")
    with pytest.raises(LanewayError, match=f"'order': an open transaction .* id {app.info.backend_pid}"):
        source.install(order=ORDER)
    app.commit()
    source.install(order=ORDER)
    app.execute("INSERT INTO orders VALUES (2)")
    source.install(order=ORDER | {"link_key": "n:{n}"})  # The triggers exist, so it needs no lock.


def test_a_newer_schema_is_refused(source):
    source.install()
    source.sql("INSERT INTO laneway.migrations VALUES ('outbox', 999)")
    for attempt in (install.install, install.verify):
        with pytest.raises(LanewayError, match=r"format version 999.*upgrade Laneway"):
            attempt(source.config)


def test_an_old_row_is_reported(source):
    source.document["relay"] = {"kind": "builtin"}
    source.install()
    assert (backlog(source.config).count, backlog(source.config).oldest_age_seconds) == (0, None)
    source.publish({"id": 1})
    check_flow(source.config)
    source.sql("UPDATE laneway.outbox SET time = '2020-01-01T00:00:00Z'")
    with pytest.raises(LanewayError, match=r"1 events wait .* start `laneway run --role relay`"):
        check_flow(source.config)
