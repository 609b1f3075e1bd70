"""What changes rows without firing a trigger leaves evidence, and what changes none leaves none."""

import psycopg
import pytest

from laneway.outbox.capture import catalog, install
from laneway.outbox.relays.health import check_capture
from laneway.runtime import postgres
from laneway.runtime.errors import LanewayError
from tests.outbox.joined.shop import SALE, TABLES
from tests.support.untracked import untracked
from tests.support.waiting import until

pytestmark = pytest.mark.quick
ITEM = {"table": "items"}
ITEMS = "CREATE TABLE items (id int PRIMARY KEY, n int, body text, mood mood[], other text)"
PARTED = """CREATE TABLE items (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
    CREATE TABLE items_0 PARTITION OF items FOR VALUES FROM (0) TO (100)"""


@pytest.fixture
def items(source):
    source.sql(f"CREATE TYPE mood AS ENUM ('glad', 'sad'); {ITEMS}")
    source.install(item=ITEM | {"except_columns": "other"})
    source.sql("INSERT INTO items VALUES (1, 1, ''), (2, 2, '')")
    assert source.look() == {}
    source.take()
    return source


def as_role(source, role):
    source.sql(f"""GRANT SELECT ON items TO {role}; GRANT TRIGGER ON ALL TABLES IN SCHEMA public TO {role};
        CREATE SCHEMA laneway AUTHORIZATION {role}""")
    source.document["postgres"]["dsn"] = psycopg.conninfo.make_conninfo(source.dsn, options=f"-c role={role}")


def after(source, *statements, mend=True):
    for statement in statements:
        source.sql(statement)
    return {key.split()[1]: state for key, state in source.look(mend).items()}


def ids(source):
    return [(operation, payload["id"]) for operation, _, payload in source.changes()]


def departed(source):
    """For each departure since the last call, which of some keys it may have taken."""
    rows = source.db.execute("DELETE FROM laneway.departures RETURNING coalesce(region, 'true')").fetchall()
    keys = "SELECT array_agg(id) FROM unnest('{5,105,205,905}'::int[]) AS id WHERE "
    return [source.sql(keys + region) for (region,) in rows]


def part(n):
    return f"FOR VALUES FROM ({n}00) TO ({n + 1}00)"


@pytest.mark.matrix
def test_changes_to_columns(items):
    for statement, expected in [
        ("VACUUM FULL items", None),
        ("CLUSTER items USING items_pkey", None),
        ("ALTER TABLE items ALTER n SET DEFAULT 1, ALTER n SET NOT NULL; CREATE INDEX ON items (n)", None),
        ("ALTER TABLE items ALTER body TYPE varchar", None),
        ("ALTER TABLE items RENAME body TO text; ALTER TABLE items RENAME TO things", None),
        ("ALTER TABLE things RENAME TO items; ALTER TYPE mood ADD VALUE 'calm'", None),
        ("ALTER TABLE items ADD tier text DEFAULT 'gold', ALTER other TYPE int USING 1", None),
        ("ALTER TABLE items DROP other; TRUNCATE items", None),
        ("ALTER TABLE items ALTER n TYPE int USING n * 100", "noted"),
        ("ALTER TABLE items ALTER n TYPE bigint", "noted"),
        ("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "noted"),
        ("ALTER TABLE items DROP text", "noted"),
    ]:
        assert after(items, statement) == ({"columns": expected} if expected else {}), statement
        assert items.look() == {}
    assert after(items, untracked("INSERT INTO items VALUES (3)")) == {}

    items.install(item=ITEM | {"columns": "*"})
    assert items.evidence() == {"item columns": "noted"}
    assert after(items, "ALTER TABLE items ADD empty int") == {"altered": "weak"}
    assert after(items, "ALTER TABLE items ADD password text DEFAULT 'x'") == {}
    assert after(items, "ALTER TABLE items ADD size int DEFAULT 3") == {"columns": "noted"}
    assert after(items, "VACUUM FULL items") == {"altered": "weak"}
    assert after(items, "ALTER TABLE items RENAME size TO width") == {}
    items.take()
    items.restore()
    assert items.look() == {"item restored": "noted"}
    items.sql("UPDATE items SET n = 7")
    row = {"id": 3, "n": 7, "mood": None, "tier": "gold", "empty": None, "size": 3}
    assert items.changes() == [("upsert", "item:3", row)]

    assert after(items, "ALTER TABLE items DROP CONSTRAINT items_pkey") == {"key": "held"}
    assert after(items, "ALTER TABLE items ADD PRIMARY KEY (id)") == {"key": "weak"}
    assert after(items, "ALTER TABLE items DROP id") == {"columns": "noted", "key": "held"}


def test_triggers_that_are_or_were_off(items):
    off, on = (f"ALTER TABLE items {word} TRIGGER USER" for word in ("DISABLE", "ENABLE"))
    assert after(items, off, mend=False) == {"triggers": "held", "replica_role": "held"}
    assert after(items) == {"triggers": "noted", "replica_role": "weak"}
    assert after(items, off, on)["triggers"] == "noted"
    for role in "replica", "origin":
        items.sql(f"SET session_replication_role = {role}; UPDATE items SET n = 9")
        assert ids(items) == [("upsert", 1), ("upsert", 2)]

    items.sql(f"{off}; {on}; ALTER TABLE items ALTER n TYPE bigint")
    items.install(item=ITEM | {"except_columns": "other"})
    assert items.evidence().keys() >= {"item triggers", "item columns"}

    function = items.sql("SELECT tgfoid::regproc::text FROM pg_trigger WHERE tgrelid = 'items'::regclass")
    assert after(items, f"DROP FUNCTION {function} CASCADE")["triggers"] == "noted"
    items.sql("SET session_replication_role = replica; TRUNCATE items; RESET session_replication_role")
    assert ids(items) == [("delete", 1), ("delete", 2)]

    install.remove_triggers(items.config)
    assert items.look() == {"item triggers": "held"}
    items.install(item=ITEM | {"except_columns": "other"})
    assert items.evidence() == {"item triggers": "noted"}


def test_a_table_is_dropped_or_replaced(items):
    assert after(items, "DROP TABLE items") == {"table": "held", "departed": "noted"}
    assert after(items, ITEMS.replace("n int", "secret text, n int"), mend=False) == {"table": "held"}
    assert (after(items), departed(items)) == ({"table": "noted"}, [[5, 105, 205, 905]])
    items.sql("INSERT INTO items VALUES (3, 'x', 3)")
    assert items.changes() == [("upsert", "item:3", {"id": 3, "n": 3, "body": None, "mood": None})]

    swap = "ALTER TABLE items RENAME TO items_0; CREATE TABLE items (LIKE items_0 INCLUDING ALL)"
    attach = f"ALTER TABLE items ATTACH PARTITION items_0 {part(0)}"
    assert after(items, f"{swap} PARTITION BY RANGE (id)", attach) == {"table": "noted", "departed": "noted"}
    items.sql("INSERT INTO items VALUES (4); INSERT INTO items_0 VALUES (5)")
    assert (ids(items), items.look()) == ([("upsert", 4), ("upsert", 5)], {})

    items.sql(f"DROP TABLE items; {ITEMS}")
    items.install(item=ITEM | {"except_columns": "other"})
    assert items.evidence() == {"item table": "noted", "item departed": "noted"}


@pytest.mark.parametrize("owner", [True, False], ids=["owner", "least privilege"])
def test_partitions(source, role, owner):
    source.sql(f"{PARTED}; INSERT INTO items VALUES (1)")
    if not owner:
        as_role(source, role)
    source.install(item=ITEM)
    assert source.evidence() == {"item earlier_rows": "noted"} | (
        {} if owner else {"item replica_role": "held"}
    )
    if not owner:
        with pytest.raises(
            LanewayError, match=r"have its owner run: ALTER TABLE public\.items ENABLE ALWAYS"
        ):
            check_capture(source.config)
        assert after(source, *install.left_to_owners(source.config)) == {
            "altered": "weak",
            "replica_role": "weak",
        }

    def new(n):
        return f"CREATE TABLE items_{n} PARTITION OF items {part(n)}"

    def loose(n):
        return f"CREATE TABLE items_{n} (LIKE items INCLUDING ALL)"

    def attach(n):
        return f"ALTER TABLE items ATTACH PARTITION items_{n} {part(n)}"

    replica = "SET LOCAL session_replication_role = replica"
    assert after(source, new(1), f"{replica}; INSERT INTO items_1 VALUES (101)") == {}
    assert after(source, f"{loose(2)}; {attach(2)}; INSERT INTO items VALUES (201), (202)") == {}
    assert ids(source) == [("upsert", 101), ("upsert", 201), ("upsert", 202)]
    filled = f"{loose(3)}; INSERT INTO items_3 VALUES (301); {attach(3)}; INSERT INTO items VALUES (302)"
    assert after(source, filled) == {"partitions": "noted"}
    assert source.sql("SELECT count(*) FROM laneway.remarks") == 0

    assert after(source, "ALTER TABLE items DETACH PARTITION items_2", attach(2)) == {"partitions": "noted"}
    assert after(source, "VACUUM FULL items_2") == ({} if owner else {"altered": "weak"})
    source.take()
    assert after(source, "TRUNCATE items_1") == ({} if owner else {"uncaptured": "noted"})
    assert ids(source) == [("delete", 101)] * owner
    assert after(source, "ALTER TABLE items ALTER n TYPE int USING 1")["columns"] == "noted"

    assert after(source, "CREATE TABLE rest PARTITION OF items DEFAULT") == {}
    for statement, keys in [
        ("DROP TABLE rest", [905]),
        ("DROP TABLE items_0", [5]),
        ("ALTER TABLE items DETACH PARTITION items_2 CONCURRENTLY", [205]),
        (f"{new(4)}; INSERT INTO items VALUES (401); DROP TABLE items_4", [5, 105, 205, 905]),
    ]:
        assert (after(source, statement), departed(source)) == ({"departed": "noted"}, [keys]), statement
    source.take()
    assert (after(source, "INSERT INTO items_2 VALUES (203)", "TRUNCATE items_2"), ids(source)) == ({}, [])
    off = "ALTER TABLE items_1 DISABLE TRIGGER USER"
    assert after(source, off) == {"triggers": "noted" if owner else "held"}
    assert after(source, *install.left_to_owners(source.config)) == ({} if owner else {"triggers": "noted"})
    check_capture(source.config)


def test_a_role_that_loses_its_rights(source, role):
    source.sql("CREATE TABLE items (id int PRIMARY KEY)")
    as_role(source, role)
    source.install(item=ITEM)
    after(source, *install.left_to_owners(source.config))
    assert after(source, "INSERT INTO items VALUES (1)", f"REVOKE SELECT ON items FROM {role}") == {
        "table": "held"
    }
    assert after(source, "TRUNCATE items") == {"table": "held", "uncaptured": "noted"}
    assert after(source, f"GRANT SELECT ON items TO {role}") == {"table": "noted"}
    assert after(source, "DROP TABLE items; CREATE TABLE items (id int PRIMARY KEY)")["table"] == "held"
    assert after(source, f"GRANT SELECT, TRIGGER ON items TO {role}") == {
        "table": "noted",
        "replica_role": "held",
    }


def test_the_tables_and_views_of_a_query(source):
    source.sql(f"{TABLES}; CREATE VIEW named AS SELECT id, name FROM customers")
    source.install(sale=SALE | {"query": SALE["query"].replace("customers", "named")})
    assert source.look() == {}
    again = """DROP TABLE products CASCADE; CREATE TABLE products (title text, id int PRIMARY KEY)"""
    for statement, expected in [
        ("ALTER TABLE products ALTER title TYPE text USING upper(title)", {"columns": "noted"}),
        ("ALTER TABLE customers DROP seen", {"altered": "weak"}),
        (
            "CREATE OR REPLACE VIEW named AS SELECT id, upper(name) AS name FROM customers",
            {"columns": "noted"},
        ),
        ("ALTER TABLE lines DISABLE TRIGGER USER", {"triggers": "noted", "replica_role": "weak"}),
        (again, {"table": "noted"}),
    ]:
        assert after(source, statement) == expected, statement
    source.sql("INSERT INTO products VALUES ('tea', 7)")
    source.sql("SET session_replication_role = replica; INSERT INTO sales VALUES (1)")
    assert source.sql("SELECT array_agg(key::text ORDER BY id) FROM laneway.dirty") == ["[7]", '{"id": 1}']
    source.restore()
    assert source.look() == {"sale restored": "noted"}
    view = "CREATE OR REPLACE VIEW named AS SELECT id, name FROM customers"
    assert (
        after(source, f"CREATE TABLE others (LIKE customers); {view} UNION TABLE others")["table"] == "held"
    )
    assert after(source, view)["table"] == "noted"


def test_a_dump_without_our_schema(items):
    items.restore("--exclude-schema=laneway")
    items.install(item=ITEM)
    assert items.evidence() == {"item earlier_rows": "noted"}


def test_a_look_keeps_out_of_the_way(source, monkeypatch):
    monkeypatch.setattr(catalog, "READ_TIMEOUT_MS", 20)
    monkeypatch.setattr(catalog, "MEND_PAUSE_SECONDS", 0)
    source.sql(PARTED)
    source.install(item=ITEM)
    app = source.connect()
    app.execute("LOCK items")
    with postgres.connect(source.dsn, "test") as connection, connection.transaction():
        catalog.look(connection, source.config, mend=True)
        assert connection.execute("SELECT pg_current_xact_id_if_assigned()").fetchone() == (None,)
    app.rollback()

    source.sql(f"CREATE TABLE items_1 PARTITION OF items {part(1)}")
    app.execute("LOCK items")
    assert after(source) == {"catalog_busy": "held"}
    app.rollback()
    assert after(source) == {"catalog_busy": "weak"}

    source.sql("ALTER TABLE items DISABLE TRIGGER USER")
    app.execute("INSERT INTO items VALUES (1)")
    assert after(source) == {"triggers": "held"}
    app.rollback()
    restoring = source.connect(application_name="pg_restore")
    assert after(source) == {"triggers": "held", "catalog_busy": "held"}
    restoring.close()
    until(lambda: after(source).get("triggers") == "noted")

    source.sql("DROP TABLE items_0")
    looks = [source.pool.submit(source.look) for _ in range(4)]
    assert {"item departed": "noted"} in [each.result() for each in looks]
    assert departed(source) == [[5]]
