"""The user's table: its name, rights, constraints and tenants, and what its fences outlive."""

import subprocess

import pytest
from psycopg.conninfo import make_conninfo

from laneway.ops.stack.postgres import Postgres
from laneway.schemas.events.wire import make_event
from laneway.sinks.base import APPLIED, STALE, Blocked, OptionError, Reject, Retry, SinkContext, Unavailable
from laneway.sinks.postgres.sink import PostgresSink
from laneway.testing.contract import delete, put

pytestmark = pytest.mark.quick


def command_in(error):
    """The SQL that an error tells the operator to run."""
    return str(error.value).partition(" run ")[2].partition(", or ")[0]


@pytest.fixture
def role(db, database, name):
    db.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'secret'")
    yield make_conninfo(database, user=name, password="secret")
    db.execute(f"DROP OWNED BY {name} CASCADE; DROP ROLE {name}")


def test_a_table_is_found_as_sql_would_and_else_as_written(db, database, open_sink):
    for table in ('"OrderView"', '"order view"', "orders"):
        db.execute(f"CREATE TABLE {table} (id int PRIMARY KEY)")
    for id, written in enumerate(['public."OrderView"', "public.OrderView", "order view", "PUBLIC.Orders"]):
        open_sink(PostgresSink, dsn=database, table=written).write([put(id, 1)])
    assert db.execute('TABLE "OrderView" ORDER BY id').fetchall() == [(0,), (1,)]
    assert db.execute('TABLE "order view" UNION ALL TABLE orders').fetchall() == [(2,), (3,)]
    for written in ("nowhere.orders", "a.b.c", "a.b.c.d", 'orders"; --'):
        with pytest.raises(Unavailable, match="there is no table"):
            open_sink(PostgresSink, dsn=database, table=written)


def test_a_missing_key_column_or_index_names_its_fix(db, database, table, open_sink):
    with pytest.raises(Unavailable, match='no writable column "id"'):
        table("n int")
    db.execute("ALTER TABLE t ADD id int UNIQUE DEFERRABLE, ADD UNIQUE (id, n)")
    db.execute("CREATE UNIQUE INDEX ON t (id) WHERE n > 0")
    with pytest.raises(Unavailable, match=r"t_id_key .* is deferrable"):
        open_sink(PostgresSink, dsn=database, table="t")
    db.execute("ALTER TABLE t DROP CONSTRAINT t_id_key")
    with pytest.raises(Unavailable, match="no unique index") as raised:
        open_sink(PostgresSink, dsn=database, table="t")
    db.execute(command_in(raised) + " INCLUDE (n)")
    assert open_sink(PostgresSink, dsn=database, table="t").write([put(1, 1)]) == [APPLIED]


def test_missing_rights_name_their_fix(db, role, name, open_sink):
    db.execute("CREATE TABLE t (id int PRIMARY KEY)")
    for fix in ("GRANT SELECT, INSERT, UPDATE, DELETE", "CREATE SCHEMA"):
        with pytest.raises(Unavailable, match=fix) as raised:
            open_sink(PostgresSink, dsn=role, table="t")
        db.execute(command_in(raised))
    sink = open_sink(PostgresSink, dsn=role, table="t")
    assert sink.write([put(1, 1)]) == [APPLIED]
    db.execute(f"REVOKE INSERT ON t FROM {name}")
    with pytest.raises(Unavailable, match="permission denied"):
        sink.write([put(2, 1)])


def test_lost_or_newer_fences_are_refused_by_name(db, database, table, open_sink):
    table("id int PRIMARY KEY", fence_schema="mine")
    db.execute("DROP TABLE mine.fences")
    with pytest.raises(Unavailable, match="restore it") as raised:
        open_sink(PostgresSink, dsn=database, table="t", fence_schema="mine")
    db.execute(command_in(raised))
    open_sink(PostgresSink, dsn=database, table="t", fence_schema="mine")
    db.execute("INSERT INTO mine.migrations VALUES ('postgres sink', 99)")
    with pytest.raises(Unavailable, match=r"format version 99.*upgrade"):
        open_sink(PostgresSink, dsn=database, table="t", fence_schema="mine")


@pytest.mark.durable
def test_fences_stay_with_their_table(db, database, table, open_sink):
    sink = table("id int PRIMARY KEY")
    sink.write([put(1, 5)])
    db.execute("TRUNCATE t")
    assert sink.write([put(1, 5)]) == [STALE]
    db.execute("ALTER TABLE t RENAME TO old; CREATE TABLE t (id int PRIMARY KEY)")
    assert sink.write([put(1, 4)]) == [APPLIED]
    assert open_sink(PostgresSink, dsn=database, table="old").versions([put(1, 1)]) == [5]

    assert sink.advice() == []
    db.execute("DROP TABLE old; ALTER TABLE t SET UNLOGGED")
    for line in sink.advice():
        db.execute(line.partition(" run ")[2])
    assert sink.advice() == []
    assert db.execute("SELECT relation::text, version FROM laneway.fences").fetchall() == [("t", 4)]
    assert db.execute("SELECT relpersistence FROM pg_class WHERE relname = 't'").fetchone() == ("p",)


def test_a_broken_constraint_is_named_without_the_row(db, table, rows):
    sink = table(
        "id int PRIMARY KEY, n int NOT NULL CONSTRAINT small CHECK (n < 10), text text,"
        " code text CONSTRAINT one_code UNIQUE DEFERRABLE INITIALLY DEFERRED"
    )
    sink.write([put(0, 1, {"n": 1, "code": "secret"})])
    cases = [
        ({"n": 10}, "check_violation", "small"),
        ({"n": None}, "not_null_violation", '"n"'),
        ({"n": 1, "code": "secret"}, "unique_violation", "one_code"),
    ]
    for id, (data, code, named) in enumerate(cases, 1):
        refused, other = sink.write([put(-1, 1, {"text": "secret", **data}), put(id, 1)])
        kind = Blocked if code == "unique_violation" else Reject
        assert (type(refused), refused.code, other) == (kind, code, APPLIED)
        assert named in str(refused)
        assert "secret" not in str(refused)
    assert rows("id") == [(0,), (1,), (2,), (3,)]


def test_a_trigger_can_reject_an_event_but_a_broken_one_blames_none(db, table):
    sink = table("id int PRIMARY KEY, n int")
    db.execute("""
        CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF NEW.n = 2 THEN RAISE 'the period is closed'; END IF;
            IF NEW.n = 3 THEN EXECUTE 'not sql'; END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER guard BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION guard()
    """)
    other, refused = sink.write([put(1, 1), put(2, 2)])
    assert (other, refused.code, str(refused)) == (
        APPLIED,
        "raise_exception",
        "public.t: the period is closed",
    )
    with pytest.raises(Unavailable, match="syntax error"):
        sink.write([put(3, 3)])


def test_a_foreign_key_is_waited_for(table):
    sink = table("id int PRIMARY KEY, parent int REFERENCES t")
    (early,) = sink.write([put(2, 2, {"parent": 1})])
    assert (type(early), early.code) == (Blocked, "foreign_key_violation")
    assert sink.write([put(1, 1), put(2, 2, {"parent": 1})]) == [APPLIED, APPLIED]
    assert isinstance(sink.write([delete(1, 3)])[0], Retry)
    # In this order each is valid, though the delete would not be if it came first.
    assert sink.write([put(2, 4, {}, link_key="lane"), delete(1, 5, link_key="lane")]) == [APPLIED, APPLIED]


def test_a_run_of_rejections_is_settled_in_one_call(table, rows):
    sink = table("id int PRIMARY KEY, n int CHECK (n > 1)")
    outcomes = sink.write([put(i, 2 if i % 500 == 0 else 1) for i in range(2000)])
    assert [i for i, outcome in enumerate(outcomes) if not isinstance(outcome, Reject)] == [
        0,
        500,
        1000,
        1500,
    ]
    assert len(rows()) == 4


def test_a_partitioned_table_is_written(db, database, open_sink, rows):
    db.execute("CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id)")
    db.execute("CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)")
    inside, outside = open_sink(PostgresSink, dsn=database, table="t").write([put(1, 1), put(10, 1)])
    assert (inside, type(outside), rows()) == (APPLIED, Reject, [(1, 1)])


def test_a_collision_is_repaired_by_the_index_and_the_fences_hold(db, table, rows):
    sink = table("org int, id int CONSTRAINT by_id UNIQUE, n int", tenant_column="org")
    first, second = put(1, 5, {"n": 5, "org": 99}, tenant="1"), put(1, 6, tenant="2")
    applied, refused = sink.write([first, second])
    assert (applied, refused.code) == (APPLIED, "collision")
    assert "tenant_column" in str(refused)
    db.execute("ALTER TABLE t DROP CONSTRAINT by_id, ADD UNIQUE (org, id)")
    assert sink.write([put(1, 4, tenant="01"), second]) == [STALE, APPLIED]
    assert sink.write([put(2, 1)])[0].code == "missing_tenant"
    assert "field 'org'" in str(sink.write([put(2, 1, tenant="acme")])[0])
    assert sink.write([put(1, 9, tenant="1", type="invoice")])[0].code == "collision"
    assert rows() == [(1, 1, 5), (2, 1, 6)]


def test_an_event_with_other_key_fields_is_rejected(table, rows):
    sink = table("id int UNIQUE, n int")
    events = [make_event("order", key, 1) for key in ({"n": 1}, {"id": 1, "n": 1})]
    assert [outcome.code for outcome in sink.write(events)] == ["missing_key"] * 2
    assert rows() == []


def test_types_with_different_keys_cannot_share_a_table():
    options = PostgresSink.Options(dsn="dbname=unused", table="t")
    with pytest.raises(OptionError, match="same key fields"):
        PostgresSink(options, SinkContext("shop", "target", {"a": ["id"], "b": ["sku"]}, 1))


@pytest.mark.parametrize("count", [30, 900])
def test_triggers_see_each_lane_in_order(db, table, count):
    sink = table("id int PRIMARY KEY, n int")
    sink.write([put(id, 1) for id in range(count)])
    db.execute("""
        ANALYZE t;
        CREATE TABLE seen (position serial, id int);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN INSERT INTO seen (id) VALUES (OLD.id); RETURN NULL; END';
        CREATE TRIGGER note AFTER UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION note()
    """)
    ids = range(count)[::-1]
    events = [(put if id % 10 < 4 else delete)(id, 2, link_key=str(id % 2)) for id in ids]
    assert sink.write(events) == [APPLIED] * count
    seen = [id for (id,) in db.execute("SELECT id FROM seen ORDER BY id % 2, position")]
    assert seen == sorted(ids, key=lambda id: id % 2)


def test_fences_follow_their_table_through_dump_and_restore(table, database, make_database, open_sink):
    table("id int PRIMARY KEY, n int").write([delete(1, 2)])
    programs, copy = Postgres().install() / "bin", make_database()
    dump = subprocess.run([programs / "pg_dump", "-Fc", database], check=True, capture_output=True).stdout
    subprocess.run([programs / "pg_restore", "-d", copy], input=dump, check=True)
    assert open_sink(PostgresSink, dsn=copy, table="t").write([put(1, 1)]) == [STALE]
