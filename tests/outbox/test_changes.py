"""What the triggers say has happened to a row. `wal/test_same_records.py` holds the WAL relay to the same."""

import json

import pytest

from laneway.runtime.errors import ConfigError

pytestmark = pytest.mark.quick
TRACE = f"00-{'a' * 32}-{'b' * 16}-01"
THING = {"table": "t", "tenant": "shop", "except_columns": ["hidden"], "old_values": ["status", "body"]}
NOTHING = {"status": None, "body": None}


@pytest.fixture(params=["plain", "replica", "partitioned", "renamed"])
def things(request, source):
    """A renamed column leaves the triggers to their slower way."""
    parts = "PARTITION BY HASH (id); CREATE TABLE p PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0)"
    source.sql(f"""
        CREATE TABLE t (id int PRIMARY KEY, shop text DEFAULT 'a', status text, n int, body json, hidden int)
        {parts * (request.param == "partitioned")};
        CREATE FUNCTION again() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF NEW.n = -1 THEN UPDATE t SET n = 1 WHERE id = NEW.id;
            ELSIF NEW.n = -2 THEN DELETE FROM t WHERE id = NEW.id;
            END IF;
            RETURN NULL;
        END $$;
        CREATE TRIGGER again AFTER INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION again();
        ALTER TABLE t ENABLE ALWAYS TRIGGER again""")
    source.document["max_event_bytes"] = 1000
    source.install(thing=THING)
    ways = {"replica": "SET session_replication_role = replica", "renamed": "ALTER TABLE t RENAME body TO b"}
    source.sql(ways.get(request.param, "SELECT"))
    return source


def told(source, statement):
    """By key, each event's change, changed fields and old values."""
    source.sql(statement)
    found = {}
    for row in source.take():
        parts = {"p": row.traceparent, "c": row.change, "f": row.changed, "b": row.old_values}
        assert all((letter in row.extras) == (value is not None) for letter, value in parts.items())
        rest = [json.loads(it) for it in (row.changed, row.old_values) if it is not None]
        found.setdefault(json.loads(row.subject)["id"], []).append((row.change, *rest))
    return found


def test_each_kind_of_write_for_one_row_and_for_several(things):
    for ids in [1], [1, 2, 3]:

        def each(statement, *events, ids=ids):
            assert told(things, statement) == {id: [*events] for id in ids}, statement

        insert = f"INSERT INTO t (id, n) SELECT unnest(ARRAY{ids}), "
        each(insert + "0", ("insert",))
        each("UPDATE t SET status = 'new', n = 1", ("update", ["status", "n"], {"status": None}))
        each("UPDATE t SET hidden = 1, status = 'new'", ("update", [], {}))
        each("UPDATE t SET shop = 'b'", ("delete", NOTHING | {"status": "new"}), ("insert",))
        each(insert + "0 ON CONFLICT (id) DO UPDATE SET n = 5", ("update", ["n"], {}))
        # Old values give way to the payload.
        each("UPDATE t SET status = repeat('x', 600)", ("update", ["status"], {"status": "new"}))
        each("UPDATE t SET status = repeat('y', 600)", ("update", ["status"], None))
        each("TRUNCATE t", ("delete", NOTHING | {"status": "y" * 600}))

        # The application's own trigger writes the row again.
        each(insert + "-1", ("update", ["n"], {}), ("insert",))
        inner, outer = ("update", ["n"], {}), ("update", ["status"], {"status": None})
        each("UPDATE t SET status = 'paid', n = -1", inner, outer)
        each("UPDATE t SET n = -2", ("delete", NOTHING | {"status": "paid"}), ("snapshot",))
        each(insert + "0", ("insert",))
        each("DELETE FROM t", ("delete", NOTHING))

    things.sql("INSERT INTO t (id, status) VALUES (1, 'one'), (2, 'two'); DELETE FROM laneway.outbox")
    assert told(things, "UPDATE t SET id = id * id, status = 'both'") == {
        1: [("update", ["status"], {"status": "one"})],
        2: [("delete", NOTHING | {"status": "two"})],
        4: [("insert",)],
    }
    for setting, expected in (TRACE, TRACE), ("00-é", None), (f"{TRACE}\n", None), ("", None):
        for rows in "id = 1", "true":
            things.sql(f"SET LOCAL laneway.traceparent = '{setting}'; UPDATE t SET n = 0 WHERE {rows}")
        assert {(row.traceparent, "p" in row.extras) for row in things.take()} == {(expected, bool(expected))}
    assert "thing uncaptured" not in things.look()


def test_a_new_key_that_a_cascade_comes_back_to_is_an_insert(source):
    source.sql("CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES t ON UPDATE CASCADE)")
    source.sql("INSERT INTO t VALUES (1, 1), (2, 1)")
    source.install(thing={"table": "t", "old_values": True})
    assert told(source, "UPDATE t SET id = 3 WHERE id = 1") == {
        1: [("delete", {"id": 1, "parent": 1})],
        2: [("update", ["parent"], {"parent": 1})],
        3: [("insert",)],
    }


def test_a_virtual_column_that_raised_does_not_hold_up_its_correction(source):
    source.sql("CREATE TABLE t (id int PRIMARY KEY, n int, m int, share int GENERATED ALWAYS AS (100 / n))")
    source.sql("INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)")
    source.install(thing={"table": "t", "old_values": True})
    corrected = [("update", ["n", "share"], {"n": 0})]
    assert told(source, "UPDATE t SET n = 1 WHERE id = 1") == {1: corrected}
    assert told(source, "UPDATE t SET n = 1") == {1: [("update", [], {})], 2: corrected, 3: corrected}


def test_old_values_keep_to_the_rules_for_columns(source):
    source.sql(
        "CREATE TABLE t (id int PRIMARY KEY, status text, hidden int); INSERT INTO t VALUES (1, 'a', 1)"
    )
    thing = {"table": "t", "except_columns": ["hidden"]}
    for listed, problem in ("hidden", "stays in the database"), ("statos", "did you mean 'status'"):
        with pytest.raises(ConfigError, match=f"types.thing.old_values: .*{problem}"):
            source.install(thing=thing | {"old_values": [listed]})
    source.install(thing=thing)
    assert told(source, "UPDATE t SET status = 'b'") == {1: [("update", ["status"])]}
    source.install(thing=thing | {"old_values": ["status"]})
    source.sql("ALTER TABLE t RENAME status TO state")
    source.install(thing=thing | {"old_values": ["status"]})
    assert told(source, "UPDATE t SET state = 'c'") == {1: [("update", ["status"], {"status": "b"})]}
    source.install(thing=thing | {"old_values": True})
    assert told(source, "DELETE FROM t") == {1: [("delete", {"id": 1, "state": "c"})]}
