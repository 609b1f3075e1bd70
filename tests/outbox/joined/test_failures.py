"""Queries that fail, tables that change, and configurations that are wrong."""

import pytest

from laneway.outbox.capture import refresher
from laneway.outbox.capture.install import verify
from laneway.outbox.relays import health
from laneway.runtime.errors import ConfigError, LanewayError
from tests.outbox.joined.shop import QUERY, SALE
from tests.outbox.source import exact
from tests.support.waiting import until

pytestmark = pytest.mark.quick
TRIGGERS = "SELECT array_agg(DISTINCT tgrelid::regclass::text) FROM pg_trigger WHERE NOT tgisinternal"
TRIGGERS += " AND tgrelid <> 'laneway.types'::regclass"


def test_bad_documents_go_out_without_a_payload_and_init_tries_them_again(sales):
    sales.document["max_event_bytes"] = 2000
    sales.install(
        sale=SALE | {"query": QUERY.replace("sales s", "sales s LEFT JOIN lines ON sale_id = s.id")}
    )
    sales.sql("""INSERT INTO lines VALUES (2, 1, 2); UPDATE sales SET parts = 0 WHERE id = 2;
        UPDATE customers SET name = repeat('x', 3000) WHERE id = 2; INSERT INTO sales VALUES (4, 1)""")
    twice, failed, large, good = (row for _, row in sorted(sales.latest().items()))
    assert (twice.payload, twice.extras, failed.payload, failed.extras) == ("", "m", "", "m")
    assert "gave 2 rows for one key" in twice.metadata
    assert "division by zero" in failed.metadata
    assert (large.payload, large.oversize, large.extras) == ("", "3042", "o")
    assert exact(good.payload)["share"] == 100

    sales.document["max_event_bytes"] = 5000
    sales.install(sale=SALE | {"query": QUERY.replace("/ s.parts", "/ greatest(s.parts, 1)")})
    assert sales.documents("share") == {1: 100, 2: 100, 3: 100}
    assert sales.sql("SELECT count(*) FROM laneway.unsent") == 0


def test_a_document_that_takes_too_long_is_singled_out(sales, monkeypatch):
    monkeypatch.setattr(refresher, "QUERY_SECONDS", 1)
    monkeypatch.setattr(refresher, "PAGE_DOCUMENTS", 32)
    query = "SELECT id, pg_sleep(CASE id WHEN 1 THEN 600 ELSE 0 END)::text FROM sales WHERE id IN :keys"
    sales.install(sale={"table": "sales", "query": query})
    sales.sql("UPDATE sales SET parts = 2")
    slow, *others = sales.latest().values()
    assert "statement timeout" in slow.metadata
    assert [exact(row.payload)["id"] for row in others] == [2, 3]


def test_a_query_that_fails_as_a_whole_is_loud_and_loses_nothing(sales):
    sales.install(
        sale=SALE, person={"table": "customers", "query": "SELECT id FROM customers WHERE id IN :keys"}
    )
    sales.sql("ALTER TABLE customers RENAME name TO title; UPDATE customers SET title = 'Eve' WHERE id = 2")
    sales.refresher().round()
    assert [row.type for row in sales.take()] == ["person"]
    dirty = health.backlog(sales.config).dirty
    assert (list(dirty), dirty["sale"].marks, dirty["sale"].error) == (
        ["sale"],
        1,
        "column c.name does not exist",
    )
    with pytest.raises(LanewayError, match=r"'sale' cannot be refreshed: column c\.name"):
        health.check_documents(sales.config)
    sales.sql("ALTER TABLE customers RENAME title TO name")
    assert sales.documents("name") == {3: "Eve"}
    assert sales.sql("SELECT count(error) FROM laneway.routes") == 0


def test_no_change_to_a_table_fails_a_write(sales):
    sales.sql("UPDATE lines SET id = id; UPDATE sales SET id = id")  # Their plans are now cached.
    sales.sql("ALTER TABLE lines ALTER sale_id TYPE int; ALTER TABLE products ALTER id TYPE bigint")
    sales.sql("INSERT INTO products VALUES (5000000000, 'big'); INSERT INTO lines VALUES (2, 2, 2)")
    assert sales.documents("titles") == {1: ["tea"], 2: ["milk"], 3: []}
    health.check_capture(sales.config)

    sales.sql("ALTER TABLE lines RENAME sale_id TO sale; ALTER TABLE lines RENAME TO parts")
    sales.sql("ALTER TABLE sales RENAME id TO number; INSERT INTO parts VALUES (3, 3, 1)")
    sales.sql("DELETE FROM parts WHERE sale = 2; DELETE FROM sales WHERE number = 2")
    sales.sql("ALTER TABLE sales RENAME number TO id")
    with pytest.raises(LanewayError, match='"lines" does not exist'):
        health.check_capture(sales.config)
    query = QUERY.replace("lines", "parts").replace("sale_id", "sale")
    sales.install(sale=SALE | {"query": query, "refresh_on": ["parts", "customers", "products"]})
    assert sales.documents("titles") == {1: ["tea"], 2: None, 3: ["tea"]}

    sales.sql("ALTER TABLE parts DROP sale; ALTER TABLE sales DROP id")
    sales.sql("INSERT INTO parts VALUES (9, 1); UPDATE sales SET parts = 3; TRUNCATE parts, sales")
    assert sales.sql("SELECT array_agg(DISTINCT route) FROM laneway.dirty") == ["all"]


def test_a_worker_gives_way_to_a_migration(sales):
    sales.sql("UPDATE sales SET parts = 2")
    migration = sales.connect()
    migration.execute("LOCK lines")
    assert sales.refresher().round()
    assert (sales.marks(), sales.waiting()) == (3, 0)
    migration.execute("LOCK sales")
    migration.commit()
    assert sales.documents("share") == {1: 50, 2: 50, 3: 50}


def test_init_follows_the_configuration(sales):
    assert sales.sql(TRIGGERS) == ["customers", "lines", "products", "sales"]
    assert health.check_documents(sales.config) == []
    app = sales.connect()
    app.execute("UPDATE lines SET id = id; UPDATE sales SET id = id")
    sales.install(sale=SALE)  # Repeating it locks no table.
    app.rollback()

    sales.sql("ALTER TABLE lines DISABLE TRIGGER USER")
    with pytest.raises(LanewayError, match=r"trigger of public\.lines is disabled"):
        health.check_capture(sales.config)
    sales.document["types"]["sale"] = SALE | {"refresh_on": ["lines"]}
    with pytest.raises(LanewayError, match=r"differ in types\.sale"):
        verify(sales.config)
    with pytest.raises(ConfigError, match=r'nothing watches.* add "public.customers", "public.products"'):
        sales.install(sale=SALE | {"refresh_on": ["lines"]})
    query = """SELECT id, (SELECT count(*) FROM lines), (SELECT json_agg(l) FROM (SELECT id FROM lines) l)
        FROM sales WHERE id IN :keys AND NOT EXISTS (SELECT * FROM lines WHERE id < 0)"""
    sales.install(sale=SALE | {"query": query, "refresh_on": [{"on": "lines", "all": True}]})
    health.check_capture(sales.config)
    assert sales.sql(TRIGGERS) == ["lines", "sales"]
    sales.sql("DELETE FROM lines")
    assert sales.documents("count") == {1: 0, 2: 0, 3: 0}

    sales.install(sale={"table": "sales"})
    sales.sql("UPDATE sales SET parts = 2 WHERE id = 1")
    assert (sales.sql(TRIGGERS), sales.marks(), len(sales.take())) == (["sales"], 0, 1)
    sales.install(sale=SALE)
    sales.sql("UPDATE sales SET parts = 2 WHERE id = 1")
    assert (sales.marks(), sales.waiting()) == (1, 0)
    sales.install()
    assert (sales.sql(TRIGGERS), sales.marks()) == (None, 0)


def test_a_mark_that_outlasts_its_route_is_not_lost(sales):
    app = sales.connect()
    app.execute("UPDATE customers SET name = 'Eve' WHERE id = 2")
    joins = ["lines", "products", "customers.seen = sales.parts"]
    sales.install(sale=SALE | {"refresh_on": joins})
    app.commit()
    until(sales.marks)
    assert sales.documents("name")[3] == "Eve"


def test_what_init_refuses(sales):
    sales.sql("""CREATE TABLE loose (id text); CREATE VIEW seen AS TABLE lines;
        CREATE MATERIALIZED VIEW kept AS TABLE lines;
        CREATE TABLE swaps (old bigint REFERENCES sales, new bigint REFERENCES sales)""")
    keyed = "FROM sales WHERE id IN :keys"
    for change, message in [
        ({"table": None, "key": "id"}, "a query needs a table"),
        ({"query": None}, "refresh_on needs a query"),
        ({"columns": ["id"]}, "remove columns"),
        ({"query": "SELECT id, ':keys' FROM sales -- :keys"}, "say where the wanted keys go"),
        ({"query": f"SELECT id {keyed}; DROP TABLE lines"}, "one SELECT"),
        ({"query": f"SELECT id {keyed} LIMIT 1"}, "remove the last LIMIT"),
        ({"query": f"DELETE {keyed} RETURNING id"}, "query: syntax error"),
        ({"query": f"SELECT id {keyed} FOR UPDATE"}, "read-only"),
        ({"query": f"SELECT id, nmae {keyed}"}, 'query: column "nmae" does not exist'),
        ({"query": "SELECT id FROM sales WHERE (id, parts) IN :keys"}, r":keys has \(id\)"),
        ({"query": f"SELECT parts {keyed}"}, "select 'id' of public.sales"),
        ({"query": f"SELECT id::text {keyed}"}, "select 'id' of public.sales"),
        ({"query": f"SELECT id, * {keyed}"}, "returns 'id' twice"),
        ({"query": f"SELECT id, (SELECT 1 FROM seen) {keyed}", "refresh_on": None}, 'add "public.lines"'),
        (
            {"query": f"SELECT id, (SELECT 1 FROM kept) {keyed}"},
            "reads public.kept, whose changes no trigger",
        ),
        ({"refresh_on": [{"on": "lines.sale_id = sales.id", "all": True}]}, "with no join"),
        ({"query": f"SELECT id, (SELECT json_agg(l) FROM lines l) {keyed}"}, "whole rows of lines"),
        ({"query": f"SELECT id, (SELECT json_agg(l) FROM (SELECT * FROM lines) l) {keyed}"}, "whole rows"),
        ({"refresh_on": ["line"]}, "no table line; .*lines"),
        ({"refresh_on": ["seen"]}, "is not a table"),
        ({"refresh_on": ["products"]}, "no foreign key joins public.products"),
        ({"refresh_on": ["swaps"]}, "several foreign keys.*public.swaps.new = public.sales.id"),
        ({"refresh_on": ["sales"]}, "watched already"),
        ({"refresh_on": ["lines.sale = sales.id"]}, "no column 'sale'"),
        ({"refresh_on": ["lines.sale_id > sales.id"]}, "write a table, or its join"),
        ({"refresh_on": ["products.id = lines.product_id"]}, "list it before"),
        ({"refresh_on": ["loose.id = sales.id"]}, "cannot follow public.loose"),
        ({"refresh_on": [{"on": "lines", "column": ["id"]}]}, "an entry is"),
        ({"refresh_on": [{"on": "lines", "columns": ["di"]}]}, "no column 'di'"),
    ]:
        with pytest.raises(ConfigError, match=message):
            sales.install(sale={key: value for key, value in (SALE | change).items() if value})


def test_a_failed_query_does_not_quote_a_value_that_is_not_sent(sales):
    query = "SELECT id, name::int > 0 AS numbered FROM customers WHERE id IN :keys"
    sales.install(person={"table": "customers", "query": query})
    sales.sql("UPDATE customers SET name = 'hunter2' WHERE id = 2")
    [failed] = sales.latest().values()
    assert "invalid input syntax" in failed.metadata
    assert "hunter2" not in failed.metadata
