"""Which tables are read from the WAL, and what a migration does to them."""

import pytest

from laneway.outbox.capture.fields import summary
from laneway.outbox.relays import health
from tests.outbox.wal.test_stream import payloads

pytestmark = pytest.mark.matrix
UNFIT = {
    "parted": (
        "CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY LIST (id);"
        " CREATE TABLE part PARTITION OF parted DEFAULT",
        "it is partitioned",
    ),
    "unlogged": ("CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY)", "it is unlogged"),
    "deferred": ("CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE)", "deferrable"),
    "made": ("CREATE TABLE made (id int PRIMARY KEY, g int GENERATED ALWAYS AS (id) STORED)", "generated"),
    "listed": (
        "CREATE TABLE listed (id int PRIMARY KEY, x int); CREATE PUBLICATION theirs FOR TABLE listed (id)",
        "a publication lists its columns",
    ),
}


def streams(source):
    return source.sql("SELECT streamed FROM laneway.watched WHERE type = 'thing'")


def test_a_table_that_the_wal_cannot_serve_gets_triggers_and_the_reason(make_streamed):
    source = make_streamed("; ".join(sql for sql, _ in UNFIT.values()), **{it: {"table": it} for it in UNFIT})
    said = list(summary(source.config))
    assert len(health.check_capture(source.config)) == len(UNFIT)
    for name, (_, reason) in UNFIT.items():
        assert any(it.startswith(f"{name} is captured by triggers") and reason in it for it in said), said
        source.sql(f"INSERT INTO {name} VALUES (1); UPDATE {name} SET id = 2")
    source.start()
    assert len(payloads(source.drained())) == 3 * len(UNFIT)
    assert source.look() == {}


def test_no_migration_makes_an_update_fail(streamed):
    streamed.sql("INSERT INTO things VALUES (1)")
    streamed.start()
    streamed.sql("ALTER TABLE things DROP CONSTRAINT things_pkey; UPDATE things SET name = 'keyless'")
    streamed.sql("ALTER TABLE things ADD PRIMARY KEY (id)")
    assert payloads(streamed.drained())[-1]["name"] == "keyless"
    kind = "VIRTUAL" if streamed.db.info.server_version >= 180000 else "STORED"
    streamed.sql(
        f"ALTER TABLE things ADD g int GENERATED ALWAYS AS (id) {kind}; UPDATE things SET name = 'g'"
    )
    assert (streamed.look().get("thing triggers"), streams(streamed)) == ("noted", False)
    streamed.sql("UPDATE things SET name = 'after'")
    assert payloads(streamed.drained())[-1] == {"id": 1, "name": "after"}


def test_a_table_that_was_published_before_the_schema_was_made_is_spared_too(streamed):
    """A dump without Laneway's schema still has the publication, and the table's identity."""
    streamed.sql("DROP SCHEMA laneway CASCADE")
    streamed.switch("wal")
    assert streams(streamed)
    streamed.sql("ALTER TABLE things ADD g int GENERATED ALWAYS AS (id) STORED; UPDATE things SET name = 'g'")
    assert streamed.sql("SELECT count(*) FROM pg_publication_tables WHERE schemaname = 'public'") == 0


@pytest.mark.parametrize(
    "damage",
    [
        "ALTER PUBLICATION {0} DROP TABLE things",
        "ALTER PUBLICATION {0} DROP TABLE things; ALTER PUBLICATION {0} ADD TABLE things",
        "ALTER TABLE things REPLICA IDENTITY DEFAULT",
        "ALTER TABLE things RENAME TO old; CREATE TABLE things (LIKE old INCLUDING ALL)",
    ],
)
def test_a_table_that_left_the_stream_is_put_back_with_evidence(streamed, damage):
    streamed.sql(damage.format(streamed.sql("SELECT name FROM laneway.stream")))
    found = streamed.look()
    assert set(found.values()) == {"noted"}, found
    streamed.sql("INSERT INTO things VALUES (1, 'a'); DELETE FROM things")
    streamed.start()
    assert payloads(streamed.drained()) == [{"id": 1, "name": "a"}, {"id": 1}]
    assert (streams(streamed), streamed.look()) == (True, {})
    assert streamed.sql("SELECT count(*) FROM pg_publication_tables WHERE schemaname = 'public'") == 1


STEPS = {
    "names swapped": (
        "ALTER TABLE things RENAME name TO x; ALTER TABLE things RENAME secret TO name",
        "INSERT INTO things VALUES (2, 'b', 'hidden')",
        "ALTER TABLE things RENAME id TO key; ALTER TABLE things DROP x",
        {"id": 2, "name": "b"},
    ),
    "the secret takes a dropped column's name, and is dropped too": (
        "ALTER TABLE things DROP name; ALTER TABLE things RENAME secret TO name",
        "INSERT INTO things VALUES (2, 'hidden')",
        "ALTER TABLE things DROP name",
        {"id": 2},
    ),
    "a column comes and goes": (
        "ALTER TABLE things ADD extra text",
        "INSERT INTO things VALUES (2, 'b', 'hidden', 'hidden')",
        "ALTER TABLE things DROP extra, DROP secret, ADD more text",
        {"id": 2, "name": "b"},
    ),
    "the table is dropped": (
        "ALTER TABLE things ALTER id TYPE text",
        "INSERT INTO things VALUES (2, 'b', 'hidden')",
        "DROP TABLE things",
        {"id": "2", "name": "b"},
    ),
}


@pytest.mark.parametrize("steps", STEPS.values(), ids=list(STEPS))
def test_a_relay_that_is_behind_the_migrations_follows_columns_and_leaks_none(streamed, steps):
    *statements, expected = steps
    for statement in "INSERT INTO things VALUES (1, 'a', 'hidden')", *statements:
        streamed.sql(statement)
    streamed.start()
    assert payloads(streamed.drained()) == [{"id": 1, "name": "a"}, expected]


def test_each_change_has_the_fields_that_its_type_had_then(streamed):
    streamed.sql("INSERT INTO things VALUES (1, 'a', 'b')")
    streamed.install(thing={"table": "things", "columns": ["id", "secret"]})
    streamed.sql("INSERT INTO things VALUES (2, 'a', 'b')")
    streamed.install()
    streamed.sql("INSERT INTO things VALUES (3, 'a', 'b')")
    streamed.start()
    assert payloads(streamed.drained()) == [{"id": 1, "name": "a"}, {"id": 2, "secret": "b"}]
    assert streamed.sql("SELECT relreplident FROM pg_class WHERE relname = 'things'") == "d"


def test_a_value_whose_type_has_changed_since_parks_only_its_row(make_streamed):
    source = make_streamed(
        "CREATE TYPE mood AS ENUM ('a', 'b'); CREATE TABLE things (id int PRIMARY KEY, moods mood[])",
        thing={"table": "things"},
    )
    source.sql("INSERT INTO things VALUES (1, '{a}'), (2, '{b}'); ALTER TYPE mood RENAME VALUE 'a' TO 'c'")
    source.start()
    assert sorted(it.value for it in source.drained()) == [b"", b'{"id":2,"moods":["b"]}']
    assert source.evidence() == {"thing uncaptured": "noted"}
