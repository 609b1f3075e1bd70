"""`manage = true` for ClickHouse."""

from decimal import Decimal

from tests.sinks.backends.clickhouse import ClickHouseBackend
from tests.sinks.managed import EVERY_KIND, EVERY_VALUE, Managed


def test_tables_are_made_and_follow(source, tmp_path):
    engine = ClickHouseBackend(tmp_path)
    source.sql(EVERY_KIND + "CREATE TABLE t (id int PRIMARY KEY, a text, b numeric(4,2), n int)")
    copy = Managed(source, sink="clickhouse", path=engine.folder, table="reports.{type}").init()
    copy.write(f"{EVERY_VALUE}; INSERT INTO t VALUES (1, 'x', 1.5, 7)")
    assert engine.rows(
        "SELECT `Part No`, moods, price, spot, toString(at) FROM reports.things WHERE id = 1"
    ) == [("a'b", ["calm", None], Decimal("19.90"), '{"x":1,"y":null}', "2026-01-02 03:04:05.678000")]

    migration = """
        ALTER TABLE t RENAME a TO z; ALTER TABLE t ADD a date;
        ALTER TABLE t ALTER id TYPE bigint, ALTER b TYPE numeric(9,4), ALTER n TYPE numeric"""
    assert copy.migrate(migration) == {}
    copy.write("INSERT INTO t VALUES (3000000000, 'y', 12345.6789, 0.5, '2026-01-02')")
    assert engine.rows("SELECT id, z, b, n, toString(a) FROM reports.t FINAL ORDER BY id") == [
        (1, "x", Decimal("1.5"), 7, None),
        (3000000000, "y", Decimal("12345.6789"), Decimal("0.5"), "2026-01-02"),
    ]
    assert copy.migrate("ALTER TABLE t DROP z") == {}
    copy.write("UPDATE t SET n = 1")
    assert engine.rows("SELECT z FROM reports.t FINAL ORDER BY id") == [("x",), ("y",)]
    assert "`laneway rebuild --target it --type t`" in copy.migrate("ALTER TABLE t ALTER id TYPE text")["t"]
