"""`manage = true`: the tables that Laneway makes, and the migrations that they follow."""

import psycopg
import pytest

from laneway.runtime.errors import ConfigError
from laneway.sinks.base import APPLIED, STALE, Blocked
from tests.sinks.managed import EVERY_KIND, EVERY_VALUE, Managed
from tests.support.deployment import query

pytestmark = pytest.mark.quick

COLUMNS = """
    SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum)
    FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped
"""


@pytest.fixture
def copy(source, make_database):
    dsn = make_database()
    copy = Managed(source, sink="postgres", dsn=dsn, table="reports.{type}")
    copy.dsn, copy.sql = dsn, lambda *statement: query(dsn, *statement)
    copy.columns = lambda table="t": copy.sql(COLUMNS, f"reports.{table}")[0][0]
    source.sql(
        "CREATE TABLE t (id int PRIMARY KEY, a varchar(3), b numeric(4,2));"
        " CREATE TABLE u (k text PRIMARY KEY)"
    )
    return copy


def test_every_kind_of_column_arrives(copy):
    copy.source.sql(EVERY_KIND + 'CREATE TABLE "User" (id int PRIMARY KEY)')
    copy.init().write(f'{EVERY_VALUE}; INSERT INTO "User" VALUES (1)')
    assert copy.columns("things") == (
        "id integer, Part No text, mood text, moods text[], price numeric(8,2), tags character varying(5)[], "
        "spot jsonb, spots jsonb, doc jsonb, at timestamp(3) with time zone, day date, ratio real, "
        "any_number numeric, flag boolean, uid uuid, span interval, raw bytea, days daterange"
    )
    rows = "SELECT to_jsonb(t) FROM {}things t ORDER BY id"
    assert copy.sql(rows.format("reports.")) == query(copy.source.dsn, rows.format(""))
    assert copy.sql('TABLE reports."User"') == [(1,)]


@pytest.mark.parametrize(
    ("migration", "columns", "row"),
    [
        ("ADD c date", "a character varying(3), b numeric(4,2), c date", ("x", 1, None)),
        ("RENAME a TO z", "z character varying(3), b numeric(4,2)", ("x", 1)),
        (
            "RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b",
            "b character varying(3), a numeric(4,2)",
            ("x", 1),
        ),
        (
            "RENAME a TO z; ALTER TABLE t ADD a int",
            "z character varying(3), b numeric(4,2), a integer",
            ("x", 1, None),
        ),
        ("DROP a", "a character varying(3), b numeric(4,2)", ("x", 1)),
        ("ALTER a TYPE text, ALTER b TYPE numeric(4,3)", "a text, b numeric", ("x", 1)),
        (
            "ALTER a TYPE varchar(2), ALTER b TYPE numeric(3,1)",
            "a character varying(3), b numeric(4,2)",
            ("x", 1),
        ),
        ("ALTER b TYPE text", "a character varying(3), b text", ("x", "1.00")),
    ],
)
def test_a_migration_is_followed_and_costs_no_data(copy, migration, columns, row):
    copy.init().write("INSERT INTO t VALUES (1, 'x', 1)")
    assert copy.migrate(f"ALTER TABLE t {migration}") == {}
    assert (copy.columns(), copy.sql("TABLE reports.t")) == (f"id integer, {columns}", [(1, *row)])


def test_a_value_that_needs_a_wider_column_is_no_dead_letter(copy):
    copy.init().source.sql("ALTER TABLE t ALTER id TYPE bigint, ALTER a TYPE varchar(9)")
    events = copy.events("INSERT INTO t VALUES (3000000000, 'much more')")
    assert [type(each) for each in copy.sink.write(events)] == [Blocked]
    assert copy.sink.write(events) == [APPLIED]


def test_what_cannot_be_followed_names_the_way_out_and_stops_no_other_type(copy):
    copy.init()
    assert (
        "`laneway rebuild --target it --type t`"
        in copy.migrate("ALTER TABLE t ALTER a TYPE int USING 1")["t"]
    )
    assert copy.migrate("ALTER TABLE t ALTER a TYPE varchar(3)") == {}

    copy.sql("CREATE VIEW mine AS SELECT a FROM reports.t")
    assert "view mine" in copy.migrate("ALTER TABLE t ALTER a TYPE text, ADD c int")["t"]
    copy.sql("DROP VIEW mine")
    with psycopg.connect(copy.dsn) as reader:
        reader.execute("TABLE reports.t")
        assert "end the transaction" in copy.obstacles()["t"]
    assert (copy.obstacles(), copy.columns()) == ({}, "id integer, a text, b numeric(4,2), c integer")

    copy.write("INSERT INTO t VALUES (1)")
    copy.sql("ALTER TABLE reports.t ADD note text; UPDATE reports.t SET note = 'mine'")
    obstacle = copy.migrate("ALTER TABLE t ADD note text")["t"]
    events = copy.events("UPDATE t SET note = 'theirs'; INSERT INTO u VALUES ('k')")
    assert [type(it) if it is not APPLIED else it for it in copy.sink.write(events)] == [Blocked, APPLIED]
    assert copy.sql("SELECT note FROM reports.t") == [("mine",)]
    copy.sql(obstacle.partition("hand it over run ")[2])
    assert (copy.obstacles(), copy.sink.write(events[:1])) == ({}, [APPLIED])

    migration = "UPDATE t SET c = 1; ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, c)"
    assert "restart" in copy.migrate(migration)["t"]
    assert "has another key" in copy.init().obstacles()["t"]
    assert copy.sink.write(events[:1]) == [STALE], "it has the former key"


def test_a_table_that_laneway_did_not_create_is_never_altered(copy):
    copy.sql("CREATE SCHEMA reports; CREATE TABLE reports.t (id int PRIMARY KEY, a varchar(1))")
    statement = copy.init().obstacles()["t"].partition("; run ")[2]
    assert copy.columns() == "id integer, a character varying(1)"
    copy.sql(statement)
    assert copy.obstacles() == {}
    copy.write("INSERT INTO t VALUES (1, 'x', 1)")

    copy.sql("DROP TABLE reports.t; ALTER TABLE reports.u RENAME TO t")
    assert "was made for the type 'u'" in copy.init().obstacles()["t"]


def test_fields_tenants_and_joined_documents(copy):
    copy.source.sql("CREATE TABLE v (org text, id int, n int, secret_sauce text, PRIMARY KEY (org, id))")
    del copy.source.document["capture"]
    target = copy.source.document["targets"]["it"]
    query = "SELECT t.id, t.b, length(t.a)::bigint AS us FROM t WHERE t.id IN :keys"
    copy.source.document["types"] = {
        "v": {"table": "v", "key": ["id"], "tenant": "org", "except_columns": ["secret_sauce"]},
        "doc": {"table": "t", "query": query},
    }
    target["fields"] = {"number": "id", "n": "n", "b": "b", "us": "us"}
    copy.init().write("INSERT INTO v VALUES ('x', 1, 1), ('y', 1, 2)")
    assert copy.sql("SELECT org, number, n FROM reports.v ORDER BY 1") == [("x", 1, 1), ("y", 1, 2)]
    assert copy.columns("doc") == "number integer, b numeric(4,2), us bigint"


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"table": "one"}, r"would both go to one; put \{type\} into it"),
        ({"transform": "json:loads"}, "columns of a transform are not known"),
        ({"tenant_column": "org"}, "remove this"),
    ],
)
def test_settings_that_cannot_work_are_refused(copy, change, problem):
    copy.source.document["targets"]["it"] |= change
    with pytest.raises(ConfigError, match=problem):
        copy.init()
