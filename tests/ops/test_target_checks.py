"""Targets, held against the columns that their types have."""

import pytest

from tests.ops.test_check import failures
from tests.ops.test_check_failures import edited
from tests.ops.test_managed import DOCUMENT, LINES

API = {"sink": "http", "types": ["order"], "start": "now"}
PUT = {"url": "http://127.0.0.1:9/orders/{id}"}
POINTS = {"sink": "qdrant", "types": ["order"], "path": "points", "collection": "orders"}


def findings(laneway):
    return {each["subject"]: each for each in laneway("check", "--json", expect=None).json}


def test_a_name_that_no_column_has_is_refused_everywhere(shop, laneway):
    shop.sql(LINES)
    shop.document["types"]["document"] = DOCUMENT
    cache = shop.document["targets"]["cache"] | {"types": ["order"]}
    cases = [
        (cache | {"where": "totl > 0"}, "where", "did you mean 'total'"),
        (cache | {"where": "line > 0", "types": ["document"]}, "where", "did you mean 'lines'"),
        (cache | {"where": "total > 0", "types": ["order", "document"]}, "where", "write total?"),
        (cache | {"fields": {"a": "statsu.x"}}, "fields", "did you mean 'status'"),
        (cache | {"key": "order:{idd}", "transform": "not_installed:run"}, "key", "did you mean 'id'"),
        (API | {"upsert": {"url": PUT["url"] + "/{statsu}"}}, "upsert.url", "did you mean 'status'"),
        (API | {"upsert": PUT | {"body": {"a": "{totl}"}}}, "upsert.body", "did you mean 'total'"),
        (API | {"upsert": PUT, "needs": {"c": {"key": ["customerid"]}}}, "needs.c.key", "'customer_id'"),
        (POINTS | {"vector": "totl"}, "vector", "did you mean 'total'"),
    ]
    for target, option, hint in cases:
        with edited(shop) as document:
            document["targets"]["it"] = target
            said = laneway("init", expect=2).stderr
            assert f"targets.it.{option}: " in said
            assert hint in said
            assert said == laneway("init", "--print", expect=2).stderr
    assert shop.sql("SELECT to_regnamespace('laneway')") == [(None,)]

    shop.document["targets"]["it"] = cache | {"where": "total? > 0", "types": ["order", "document", "note"]}
    shop.document["targets"]["elsewhere"] = cache | {"url": "${A_VARIABLE_THAT_IS_NOT_SET}"}
    laneway("init")
    del shop.document["targets"]["elsewhere"]
    shop.document["targets"]["it"] = cases[0][0]
    assert list(failures(laneway, expect=2)) == ["target it"]
    assert "did you mean 'total'" in shop.cli("run", expect=2).stderr

    shop.sql("ALTER TABLE orders ADD totl int")
    assert "waits for `laneway init`" in failures(laneway)["target it"]


@pytest.mark.durable
def test_check_names_a_column_without_a_field_and_a_field_without_a_column(shop, laneway):
    shop.init().start("relay", "lanes", targets=["reporting"])
    shop.sql("INSERT INTO orders VALUES (1, 1, 'new', 5)")
    shop.caught_up("reporting")
    assert findings(laneway)["target reporting"]["verdict"] == "ok"

    shop.sql("ALTER TABLE orders RENAME total TO amount")
    shop.init().sql("UPDATE orders SET status = 'paid'")
    shop.caught_up("reporting")
    assert shop.report("TABLE order_view") == [(1, 1, "paid", 5)]
    lost, homeless = findings(laneway)["target reporting"]["messages"]
    assert "the column 'total' has lost its field" in lost
    assert "if that is now 'amount', rename the column" in lost
    assert "no column for the field 'amount'" in homeless

    shop.report(lost.partition(" run ")[2])
    shop.report("ALTER TABLE order_view ADD amount numeric")
    assert findings(laneway)["target reporting"]["verdict"] == "ok"


def test_a_broken_type_hides_nothing_else(shop, laneway):
    shop.sql(LINES + "; CREATE TABLE items (id int PRIMARY KEY)")
    shop.document["types"] = {"document": DOCUMENT, **shop.document["types"], "item": {"table": "items"}}
    shop.init()
    shop.sql("ALTER TABLE lines RENAME order_id TO gone; ALTER TABLE items DISABLE TRIGGER USER")
    shop.report("DROP TABLE order_view")
    found = findings(laneway)
    assert "types.document" in found["source"]["messages"][0]
    assert "items" in found["capture"]["messages"][0]
    assert "order_view" in found["target reporting"]["messages"][0]
    assert [subject for subject, each in found.items() if each["verdict"] == "skipped"] == []

    shop.document["types"]["new"] = {"table": "no_such_table"}
    found = findings(laneway)
    assert found["target cache"]["messages"] == ["needs source"]  # It receives every type.
    assert [found[each]["verdict"] for each in ("relay", "target reporting")] == ["ok", "failed"]
