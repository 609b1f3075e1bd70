from decimal import Decimal

import psycopg
import pytest
from psycopg import sql
from psycopg.conninfo import make_conninfo

from laneway.outbox import PublishError, publish
from laneway.outbox.relays.health import check_capture
from laneway.runtime.errors import LanewayError
from laneway.schemas.events.wire import subject_of
from tests.outbox.source import exact
from tests.support.waiting import until

pytestmark = pytest.mark.quick
ORDER = {"table": "orders", "link_key": "customer:{customer}"}


@pytest.fixture
def orders(source):
    source.sql("CREATE TABLE orders (id int PRIMARY KEY, customer int, note text)")
    source.sql("INSERT INTO orders VALUES (1, 7, 'a')")
    source.install(order=ORDER)
    return source


def order(id, customer, note):
    return "upsert", f"customer:{customer}", {"id": id, "customer": customer, "note": note}


@pytest.mark.matrix
def test_every_kind_of_write(orders):
    merge = "MERGE INTO orders USING (VALUES (5)) v (id) ON orders.id = v.id WHEN MATCHED THEN DELETE"
    for statement, expected in [
        ("INSERT INTO orders VALUES (10, 7), (9, 7)", [order(9, 7, None), order(10, 7, None)]),
        ("UPDATE orders SET customer = 8 WHERE id = 1", [order(1, 8, "a")]),
        ("UPDATE orders SET id = 5 WHERE id = 9", [("delete", "customer:7", {"id": 9}), order(5, 7, None)]),
        ("INSERT INTO orders VALUES (1) ON CONFLICT (id) DO UPDATE SET note = 'b'", [order(1, 8, "b")]),
        ("UPDATE orders SET note = 'c' WHERE false", []),
        (merge, [("delete", "customer:7", {"id": 5})]),
        ("TRUNCATE orders", [("delete", "customer:8", {"id": 1}), ("delete", "customer:7", {"id": 10})]),
    ]:
        orders.sql(statement)
        assert orders.changes() == expected, statement


def test_the_users_own_trigger_changes_the_row_again(orders):
    orders.sql("""
        CREATE FUNCTION again() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN UPDATE orders SET note = 'final' WHERE id = NEW.id; RETURN NULL; END $$;
        CREATE TRIGGER again AFTER UPDATE ON orders FOR EACH ROW WHEN (NEW.note = 'b')
            EXECUTE FUNCTION again();
        UPDATE orders SET note = 'b'
    """)
    assert orders.changes()[-1] == order(1, 7, "final")


def test_a_large_value_survives_an_update_of_another_column(orders):
    orders.sql(
        "UPDATE orders SET note = (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 3200) g)"
    )
    orders.sql("UPDATE orders SET customer = 8")
    assert orders.changes()[-1] == order(1, 8, orders.sql("SELECT note FROM orders"))


def test_only_listed_columns_leave_and_odd_names_stay_text(source):
    source.sql("""CREATE TABLE "Odd 'T' %s $$ {x}" ("r" text, "a""b%I" numeric, fits int, secret text,
        PRIMARY KEY (r, "a""b%I"))""")
    columns = ["r", 'a"b%I', "fits"]
    source.install(Odd={"table": "\"Odd 'T' %s $$ {x}\"", "columns": columns})
    source.sql("""INSERT INTO "Odd 'T' %s $$ {x}" VALUES ('x:''y', 1.50, 2, 'hidden')""")
    key = {"r": "x:'y", 'a"b%I': Decimal("1.50")}
    source.publish(key, "odd")
    captured, published = source.take()
    assert exact(captured.payload) == key | {"fits": 2}
    assert captured.subject == published.subject == subject_of(key)
    assert captured.link_key == published.link_key == "Odd:1.5:x%3A'y"


def test_json_does_not_depend_on_the_session(source):
    source.sql("""CREATE TABLE t (at timestamptz PRIMARY KEY, f float8, i interval, b bytea, n numeric,
        d daterange, nothing text)""")
    source.install(t={"table": "t"})
    source.sql("""SET timezone = 'Asia/Tokyo'; SET extra_float_digits = -5; SET intervalstyle = sql_standard;
        SET bytea_output = escape; SET datestyle = German;
        INSERT INTO t VALUES ('2030-01-02 09:00', 0.1::float8 + 0.2, '1 day 2 hours', 'a', 'NaN',
            '[2030-01-02,2030-02-01)')""")
    assert source.changes()[0][2] == {
        "at": "2030-01-02T00:00:00+00:00",
        "f": Decimal("0.30000000000000004"),
        "i": "P1DT2H",
        "b": "\\x61",
        "n": "NaN",
        "d": "[2030-01-02,2030-02-01)",
        "nothing": None,
    }


def test_a_change_of_tenant_or_of_a_keys_spelling_is_another_record(source):
    source.sql(
        "CREATE EXTENSION citext; CREATE TABLE t (org text NOT NULL, id citext NOT NULL, UNIQUE (org, id))"
    )
    source.install(t={"table": "t", "key": ["id"], "tenant": "org"})
    source.sql("INSERT INTO t VALUES ('a', 'X'), ('b', 'X')")
    source.take()
    source.sql("UPDATE t SET org = 'c' WHERE org = 'a'; UPDATE t SET id = 'x' WHERE org = 'b'")
    assert [(row.operation, row.tenant, row.link_key) for row in source.take()] == [
        ("delete", "a", "a/t:X"),
        ("upsert", "c", "c/t:X"),
        ("delete", "b", "b/t:X"),
        ("upsert", "b", "b/t:x"),
    ]


def test_awkward_rows_do_not_fail_the_write(source):
    source.sql("CREATE TABLE t (id text PRIMARY KEY, link text, doc json)")
    source.document["max_event_bytes"] = 50_000
    source.install(t={"table": "t", "link_key": "{link}"})
    for values in [
        "'null link', NULL, NULL",
        "'huge link', repeat('l', 40000), NULL",
        "repeat('k', 20000), '', NULL",
        "'large', 'a', to_json(repeat('x', 50000))",
        r"""'nul', 'a', '"\u0000"'""",
    ]:
        source.sql(f"INSERT INTO t VALUES ({values})")
    null_link, huge_link, huge_key, large, nul = source.take()
    assert null_link.link_key == "t:null link"
    assert len(huge_link.link_key) <= 1024
    assert (huge_key.subject, huge_key.link_key[:4]) == ("", "t:kk")
    assert (large.payload, large.oversize, large.subject) == ("", "50034", '{"id":"large"}')
    assert r"\u0000" in nul.payload


@pytest.mark.parametrize(
    ("change", "subject", "lane", "payload"),
    [
        ("ADD extra int DEFAULT 3", '{"id":1}', "customer:7", {"id": 1, "customer": 7}),
        ("DROP customer", '{"id":1}', "order:1", {"id": 1}),
        ("RENAME customer TO client", '{"id":1}', "customer:7", {"id": 1, "customer": 7}),
        ("RENAME id TO nr", '{"id":1}', "customer:7", {"id": 1, "customer": 7}),
        ("ALTER id TYPE text", '{"id":"1"}', "customer:7", {"id": "1", "customer": 7}),
        ("RENAME TO old; CREATE TABLE orders (LIKE old)", '{"id":1}', "customer:7", {"id": 1, "customer": 7}),
        ("DROP id", '{"id":null}', "customer:7", None),
    ],
)
def test_schema_changes_do_not_fail_the_write(orders, change, subject, lane, payload):
    orders.sql("UPDATE orders SET note = 'cached plan'")
    orders.sql(f"ALTER TABLE orders {change}")
    orders.sql(f"UPDATE {'old' if 'old' in change else 'orders'} SET note = 'b'")
    row = orders.take()[-1]
    assert (row.subject, row.link_key) == (subject, lane)
    assert exact(row.payload) == (payload | {"note": "b"} if payload else {"id": None})


def test_a_listed_column_is_dropped_or_renamed(orders):
    orders.install(order={"table": "orders", "columns": ["id", "customer", "note"]})
    orders.sql(
        "ALTER TABLE orders DROP note; ALTER TABLE orders RENAME customer TO c; UPDATE orders SET c = 8"
    )
    assert orders.changes() == [("upsert", "order:1", {"id": 1, "customer": 8})]
    with pytest.raises(LanewayError, match="orders has no column 'note'"):
        check_capture(orders.config)


@pytest.mark.matrix
def test_partitions(source):
    source.sql("""CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
        CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20)""")
    source.install(t={"table": "t"})

    def effect(statement):
        source.sql(statement)
        return sorted((operation, payload["id"]) for operation, _, payload in source.changes())

    assert effect("INSERT INTO t VALUES (1); INSERT INTO low VALUES (2)") == [("upsert", 1), ("upsert", 2)]
    assert effect("UPDATE t SET id = 11 WHERE id = 1") == [("delete", 1), ("upsert", 11)]
    assert effect("TRUNCATE low") == [("delete", 2)]
    assert effect("CREATE TABLE late PARTITION OF t DEFAULT; INSERT INTO t VALUES (21)") == [("upsert", 21)]
    assert effect("INSERT INTO late VALUES (23); DELETE FROM late WHERE id = 23") == [
        ("delete", 23),
        ("upsert", 23),
    ]
    check_capture(source.config)
    assert effect("TRUNCATE t") == [("delete", 11), ("delete", 21)]
    assert effect("ALTER TABLE t DETACH PARTITION low; INSERT INTO low VALUES (3)") == []
    source.install(t={"table": "t"})
    check_capture(source.config)
    assert effect("INSERT INTO late VALUES (22)") == [("upsert", 22)]


def test_an_application_role_needs_no_rights_on_our_tables(orders, role):
    orders.sql(f"GRANT INSERT ON orders TO {role}; SET ROLE {role}; INSERT INTO orders VALUES (2, 7, 'a')")
    orders.sql(f"RESET ROLE; GRANT USAGE ON SCHEMA laneway TO {role}; SET ROLE {role}")
    version = orders.sql("SELECT laneway.last_version()")
    with pytest.raises(PublishError, match=r"EXECUTE ON FUNCTION laneway\.publish"):
        orders.publish({"id": 1})
    definers = """SELECT array_agg(proname::text) FROM pg_proc WHERE pronamespace = 'laneway'::regnamespace
        AND prosecdef AND has_function_privilege(oid, 'EXECUTE')"""
    assert sorted(orders.sql(definers)) == ["last_version", "other_schema", "trace"]  # None leaves an event.
    orders.sql(f"RESET ROLE; GRANT EXECUTE ON FUNCTION laneway.publish TO {role}; SET ROLE {role}")
    with orders.db.transaction():
        published = publish(orders.db, "note", {"id": 1})
    orders.sql("RESET ROLE")
    assert [row.version for row in orders.take()] == [version, published]


@pytest.mark.parametrize(
    "closing", ["ALTER TABLE orders ENABLE ROW LEVEL SECURITY", "REVOKE SELECT ON orders FROM {role}"]
)
def test_a_row_that_capture_may_not_read_is_not_taken_for_deleted(source, role, closing):
    source.sql(f"""CREATE TABLE orders (id int PRIMARY KEY); GRANT SELECT, TRIGGER ON orders TO {role};
        CREATE SCHEMA laneway AUTHORIZATION {role}""")
    source.document["postgres"]["dsn"] = psycopg.conninfo.make_conninfo(source.dsn, options=f"-c role={role}")
    source.install(order={"table": "orders"})
    source.sql(f"INSERT INTO orders VALUES (1); {closing.format(role=role)}; INSERT INTO orders VALUES (2)")
    assert [(row.operation, row.payload) for row in source.take()] == [("upsert", '{"id":1}'), ("upsert", "")]
    with pytest.raises(LanewayError, match=r"BYPASSRLS|GRANT SELECT"):
        check_capture(source.config)


@pytest.mark.parametrize(
    "settings",
    [{}, {"tenant": "tenant"}, {"link_key": "{lane}", "columns": ["subject", "id", "lane", "payload"]}],
    ids=["plain", "tenant", "link key"],
)
@pytest.mark.parametrize("kind", ["numeric", "text", "float8"])
def test_a_statement_of_one_row_makes_the_same_event_as_one_of_many(source, kind, settings):
    columns = f"id {kind}, subject text, tenant text, lane text, payload text"
    source.sql(f"CREATE TABLE t ({columns}, PRIMARY KEY (id, subject))")
    source.document["max_event_bytes"] = 20_000
    source.install(thing={"table": "t", **settings})
    rows = [
        "('1.50', 'a:b/%', 'x/y', 'lane', 'é')",
        "('2', '\"', '', '', NULL)",
        "('3', repeat('k', 2000), NULL, NULL, '')",
        "('4', '', repeat('t', 300), repeat('l', 2000), '')",
        "('5', repeat('k', 9000), 't', 'lane', '')",
        "('6', '', 't', 'lane', repeat('p', 20000))",
    ]

    def events(statements):
        for statement in statements:
            source.sql(statement)
        return [row._replace(version=None, id=None, time=None) for row in source.take()]

    together = events([f"INSERT INTO t VALUES {', '.join(rows)}"])
    assert len(together) == len(events(["DELETE FROM t"])) == len(rows)
    assert events(f"INSERT INTO t VALUES {row}" for row in rows) == together
    updated = events(["UPDATE t SET lane = lane"])
    assert [
        row._replace(change="insert", changed=None, extras=row.extras[:-1]) for row in updated
    ] == together
    assert events(f"UPDATE t SET lane = lane WHERE id::text ^@ '{n}'" for n in range(1, 7)) == updated
    source.sql("TRUNCATE t; DELETE FROM laneway.outbox; SET session_replication_role = replica")
    assert events([f"INSERT INTO t VALUES {', '.join(rows)}"]) == together


def test_the_changes_that_a_subscription_applies(orders, make_database, name):
    upstream = make_database()
    with psycopg.connect(upstream, autocommit=True) as publisher:
        publisher.execute("CREATE TABLE orders (id int PRIMARY KEY, customer int, note text)")
        publisher.execute(
            "INSERT INTO orders VALUES (2, 7, 'copied'); CREATE PUBLICATION everything FOR ALL TABLES"
        )
        publisher.execute("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [name])
        inside = make_conninfo(upstream, port=orders.sql("SHOW port"))
        orders.sql(
            f"CREATE SUBSCRIPTION {name} CONNECTION {sql.quote(inside)} PUBLICATION everything"
            " WITH (create_slot = false)"
        )
        try:
            until(orders.waiting)
            publisher.execute("UPDATE orders SET id = 3; DELETE FROM orders")
            until(lambda: orders.waiting() >= 4)
        finally:
            orders.sql(f"DROP SUBSCRIPTION {name}")
    gone = [("delete", "customer:7", {"id": id}) for id in (2, 3)]
    assert orders.changes() == [order(2, 7, "copied"), gone[0], order(3, 7, "copied"), gone[1]]


def test_money_in_a_currency_without_cents(source):
    """A server need not have such a locale, so this stores what `init` would find under one."""
    source.sql("CREATE DOMAIN fee AS money; CREATE TABLE t (id int PRIMARY KEY, m money, f fee, ms money[])")
    source.install(t={"table": "t"})
    source.sql("INSERT INTO t VALUES (1, 10, NULL, '{{-12345.67, NULL}, {0, 1}}'), (2, 0, 0.05, '{}')")
    assert source.changes()[0][2]["m"] == "$10.00"
    source.sql("UPDATE laneway.deployment SET money_digits = 0")
    source.connect(autocommit=True).execute("UPDATE t SET id = id")
    assert [payload for _, _, payload in source.changes()] == [
        {"id": 1, "m": 1000, "f": None, "ms": [[-1234567, None], [0, 100]]},
        {"id": 2, "m": 0, "f": 5, "ms": []},
    ]
    source.install(t={"table": "t"})
    assert source.evidence() == {"t columns": "noted"}
