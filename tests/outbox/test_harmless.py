"""The application's writes end the same with capture as without, and the events add up to the rows."""

import random

import psycopg
import pytest

from laneway.outbox.relays.debezium import slot
from tests.outbox.source import exact

pytestmark = pytest.mark.quick
LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]
COLUMNS = "id bigint PRIMARY KEY {}, n int, parent bigint"
PARTS = """PARTITION BY RANGE (id); CREATE TABLE {0}_low PARTITION OF {0} FOR VALUES FROM (MINVALUE) TO (8);
    CREATE TABLE {0}_high PARTITION OF {0} DEFAULT"""


def create(source, name, parted, key=""):
    source.sql(f"CREATE TABLE {name} ({COLUMNS.format(key)}) {PARTS.format(name) * parted}")


def replay(source, copy):
    for operation, _, payload in source.changes():
        copy.pop(payload["id"], None)
        if operation == "upsert":
            copy[payload["id"]] = payload
    return copy


def rows(source, table="t"):
    return {id: exact(row) for id, row in source.db.execute(f"SELECT id, to_json(r)::text FROM {table} r")}


def workload(seed, clients):
    """Interleaved steps. A client writes only its own keys, so none has to wait, and may read any.

    Under the seed 0 it only inserts. The keys fit one index page, as Postgres's conflicts go by page.
    """
    draw, fresh = random.Random(seed), iter(range(100, 10**6))
    for _ in range(200):
        client = draw.randrange(clients)
        own, new = client + clients * draw.randrange(4), next(fresh) * 10
        yield client, draw.choice([
            *["COMMIT"] * 4,
            *[f"INSERT INTO {{t}} VALUES ({new}, 0)"] * 4,
            f"INSERT INTO {{t}} SELECT generate_series({new}, {new + 5})",
            f"DO $$ BEGIN INSERT INTO {{t}} VALUES ({new}); INSERT INTO {{t}} VALUES ({new + 1}); END $$",
            f"INSERT INTO {{t}} VALUES ({own}, 0) ON CONFLICT (id) DO UPDATE SET n = {new}",
            f"UPDATE {{t}} SET n = {new} WHERE id = {own}",
            f"UPDATE {{t}} SET id = {new} WHERE id = {own}",
            f"DELETE FROM {{t}} WHERE id = {own}",
            f"SELECT FROM {{t}} WHERE id = {draw.randrange(16)}",
        ][: None if seed else 10])  # fmt: skip


@pytest.mark.parametrize("parted", [False, True], ids=["plain", "partitioned"])
def test_workloads_fail_alike_with_and_without_capture(source, parted):
    for name in "t", "bare":
        create(source, name, parted)
    source.install(t={"table": "t"})
    clients = [source.connect(autocommit=True, options="-c enable_seqscan=off") for _ in range(4)]

    def outcomes(table, level, seed):
        """How each transaction ends. One that Postgres has doomed may learn it at an earlier statement."""
        found, failed = [], {}
        for client, statement in [*workload(seed, len(clients)), *enumerate(["COMMIT"] * len(clients))]:
            connection = clients[client]
            try:
                if client not in failed:
                    if connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                        connection.execute(f"BEGIN ISOLATION LEVEL {level}")
                    connection.execute(statement.format(t=table), prepare=False)
            except psycopg.Error as error:
                failed[client] = error.sqlstate
                connection.execute("ROLLBACK")
            if statement == "COMMIT":
                found.append(failed.pop(client, "committed"))
        return found

    copy, failures = {}, 0
    for seed, level in enumerate([LEVELS[-1], *LEVELS, LEVELS[-1]]):
        source.sql("TRUNCATE t, bare")
        expected = outcomes("bare", level, seed)
        assert outcomes("t", level, seed) == expected, level
        assert replay(source, copy) == rows(source) == rows(source, "bare")
        failures += expected.count("40001")
    assert failures  # Some conflicts are the workload's own.
    assert source.look() == {}


@pytest.mark.parametrize("layout", ["plain", "replica", "partitioned"])
def test_a_row_that_changes_again_within_its_statement(source, layout):
    create(source, "t", layout == "partitioned", "DEFERRABLE" * (layout != "replica"))
    source.sql("""
        CREATE FUNCTION run(statement text) RETURNS int LANGUAGE plpgsql AS
            $$ BEGIN EXECUTE statement; RETURN 0; END $$;
        CREATE FUNCTION again() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF NEW.n = -1 THEN UPDATE t SET n = 1 WHERE id = NEW.id;
            ELSIF NEW.n = -2 THEN DELETE FROM t WHERE id = NEW.id;
            ELSIF NEW.n = -3 THEN UPDATE t SET id = id + 5000, n = 3 WHERE id = NEW.id;
            ELSIF TG_OP = 'DELETE' AND OLD.n = 4 THEN INSERT INTO t VALUES (OLD.id, 5);
            END IF;
            RETURN NULL;
        END $$;
        CREATE TRIGGER again AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION again();
        ALTER TABLE t ENABLE ALWAYS TRIGGER again""")
    source.install(t={"table": "t"})
    source.sql("SET session_replication_role = replica" if layout == "replica" else "SELECT")
    statements = [
        *(f"INSERT INTO t VALUES ({id}, {n})" for id, n in [(1, -1), (2, -2), (3, -3), (4, 4)]),
        "DELETE FROM t WHERE id = 4",
        "INSERT INTO t VALUES (5, -1), (6, -2), (7, -3), (8, 4), (9, 4), (10, 0)",
        "DELETE FROM t WHERE id IN (8, 9, 10)",
        *(f"UPDATE t SET n = {n} WHERE id {some}" for n in (-1, -3) for some in ("= 1", "IN (4, 5)")),
        "UPDATE t SET n = 6 WHERE id = 8 RETURNING run('UPDATE t SET n = 7 WHERE id = 8')",
        "WITH d AS (DELETE FROM t WHERE id = 8 RETURNING id) INSERT INTO t SELECT id, 8 FROM d",
        "WITH d AS (DELETE FROM t WHERE id IN (8, 9) RETURNING id) INSERT INTO t SELECT id, 9 FROM d",
        "INSERT INTO t SELECT g, CASE g % 500 WHEN 0 THEN -1 ELSE 0 END FROM generate_series(20, 1300) g",
        "UPDATE t SET n = CASE id % 400 WHEN 0 THEN -2 ELSE 4 END WHERE id BETWEEN 20 AND 1300",
        "DELETE FROM t WHERE id BETWEEN 20 AND 30",
    ]
    if layout != "replica":
        statements += [
            "UPDATE t SET id = id + 1, n = id WHERE id < 2000",
            "UPDATE t SET id = 19 - id WHERE id IN (9, 10)",
            "BEGIN; SET CONSTRAINTS ALL DEFERRED",
            "INSERT INTO t VALUES (9, 99)",
            "DELETE FROM t WHERE id = 9 AND n <> 99",
            "COMMIT",
        ]
    copy = {}
    for statement in statements:
        source.sql(statement)
        if source.db.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            assert replay(source, copy) == rows(source), statement
    assert source.look() == {}


def test_cascades_that_come_back_to_a_row(source):
    source.sql("""CREATE TABLE owners (id int PRIMARY KEY); INSERT INTO owners VALUES (1), (2);
        CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES t ON UPDATE CASCADE ON DELETE SET NULL,
            a int REFERENCES owners ON DELETE SET NULL, b int REFERENCES owners ON DELETE CASCADE)""")
    source.install(t={"table": "t"})
    copy = {}
    for statement in [
        "INSERT INTO t VALUES (1, 1, 1, 1), (2, 1, 1, 2), (3, 2, 2, 1), (4, 4, 2, 2)",
        "UPDATE t SET id = 14 WHERE id = 4",
        "UPDATE t SET id = id + 100",
        "DELETE FROM owners WHERE id = 1",
    ]:
        source.sql(statement)
        assert replay(source, copy) == rows(source), statement


def test_the_owner_can_add_a_partition_without_a_right_of_ours(source, role):
    source.sql("CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY LIST (id)")
    source.sql(f"GRANT ALL ON SCHEMA public TO {role}")
    source.install(part={"table": "parts"})
    source.sql(f"ALTER TABLE parts OWNER TO {role}")
    source.look()
    source.sql(f"SET ROLE {role}; CREATE TABLE part PARTITION OF parts DEFAULT; INSERT INTO parts VALUES (1)")
    source.sql("RESET ROLE")
    assert source.changes() == [("upsert", "part:1", {"id": 1})]


def test_the_tripwire_keeps_its_language_which_a_writer_may_have_looked_up(source):
    source.install()
    languages = set()
    for change in slot.publish, slot.unpublish:
        change(source.db, source.config)
        languages.add(source.sql("SELECT prolang FROM pg_proc WHERE oid = 'laneway.tripwire'::regproc"))
    assert len(languages) == 1


def test_only_the_partition_that_is_written_is_locked(source):
    create(source, "t", parted=True)
    source.sql("CREATE TABLE t_other PARTITION OF t FOR VALUES FROM (8) TO (9)")
    source.install(t={"table": "t"}, d={"table": "t", "query": "SELECT * FROM t WHERE id IN :keys"})
    app = source.connect()
    twice = "INSERT INTO t VALUES ({0}); DELETE FROM t_low WHERE id = {0}; INSERT INTO t_low VALUES ({0})"
    for id in range(-8, 0):  # More than the calls after which Postgres keeps one plan for all.
        app.execute(twice.format(id))
    locked = """SELECT array_agg(DISTINCT relname::text) FROM pg_locks JOIN pg_class c ON c.oid = relation
        WHERE pid = pg_backend_pid() AND relkind IN ('r', 'p') AND relname ~ '^t($|_[loh])'"""
    assert app.execute(locked).fetchone() == (["t", "t_low"],)
    app.commit()
    app.execute("INSERT INTO t_low VALUES (1)")
    assert app.execute(locked).fetchone() == (["t_low"],)
    app.commit()
    source.sql("ALTER TABLE t RENAME n TO m; DELETE FROM laneway.outbox")
    app.execute("UPDATE t SET m = 1 WHERE id = 1; UPDATE t SET id = 2 WHERE id = 1")
    assert app.execute(locked).fetchone() == (["t", "t_low"],)
    app.commit()
    assert [(operation, row["id"]) for operation, _, row in source.changes()] == [
        ("upsert", 1),
        ("delete", 1),
        ("upsert", 2),
    ]


@pytest.mark.parametrize("parted", [False, True], ids=["plain", "partitioned"])
def test_migrations_and_virtual_columns_fail_no_write(source, parted):
    create(source, "t", parted)
    source.sql(
        "ALTER TABLE t ADD share int GENERATED ALWAYS AS (100 / n), ADD v int GENERATED ALWAYS AS (n * 2)"
    )
    query = "SELECT id, parent FROM t WHERE id IN :keys"
    document = {"table": "t", "query": query}
    source.install(t={"table": "t", "link_key": "v:{v}"}, d=document | {"link_key": "{v}"}, e=document)
    source.sql("INSERT INTO t VALUES (1, 1), (9, 2)")
    assert source.sql("SELECT array_agg(lane ORDER BY lane) FROM laneway.dirty WHERE type = 'd'") == [
        "2",
        "4",
    ]
    source.sql("UPDATE t SET n = 4 WHERE id = 1")
    assert [(lane, row["share"]) for _, lane, row in source.changes()] == [
        ("v:2", 100),
        ("v:4", 50),
        ("v:8", 25),
    ]
    source.sql("INSERT INTO t VALUES (2, 0), (3, 5)")
    assert [row.payload[:7] for row in source.take()] == ["", '{"id":3']
    source.sql("DELETE FROM t WHERE id > 1")
    assert sorted(lane for _, lane, _ in source.changes()) == ["v:0", "v:10", "v:4"]
    for n, change in enumerate(["ALTER parent TYPE text", "RENAME parent TO owner", "ADD later int"], 5):
        source.sql(f"ALTER TABLE t {change}")
        for _ in range(2):
            source.sql(f"UPDATE t SET n = {n}")
            assert replay(source, {})[1] == {"id": 1, "n": n, "parent": None, "share": 100 // n, "v": n * 2}
            assert not [key for key in source.look() if "uncaptured" in key]

    source.install(t={"table": "t", "link_key": "{share}"})
    source.look()
    source.sql("UPDATE t SET n = 0")
    assert (source.take(), source.look()) == ([], {"t uncaptured": "noted"})


def test_truncate_above_read_committed(source):
    create(source, "t", parted=False)
    source.install(t={"table": "t"})
    source.sql("INSERT INTO t VALUES (1)")
    app = source.connect()
    app.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    source.sql("INSERT INTO t VALUES (2)")
    app.execute("TRUNCATE t")
    app.commit()
    assert (list(replay(source, {})), source.look()) == ([2], {"t uncaptured": "noted"})


def test_a_row_too_large_for_json_parks_its_lane(source):
    source.sql("CREATE TABLE t (id int PRIMARY KEY, n int, body bytea COMPRESSION lz4)")
    source.sql("INSERT INTO t VALUES (1, 0, repeat('x', 540000000)::bytea), (2, 0, '')")
    source.install(t={"table": "t"})
    source.sql("UPDATE t SET n = 1")
    assert [(row.operation, row.payload[:7]) for row in source.take()] == [
        ("upsert", ""),
        ("upsert", '{"id":2'),
    ]
