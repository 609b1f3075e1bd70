"""A worker's connections to Postgres do not follow the number of its tables and targets."""

import threading
from contextlib import contextmanager

import httpx
import psycopg
import pytest

from laneway.runtime import sharing
from laneway.streams.jobs import Jobs
from tests.streams.effects.rig import http_target
from tests.streams.jobs.steps import old_orders
from tests.support.crm import Crm
from tests.support.proxy import Proxy
from tests.support.waiting import until

TABLES, TARGETS, EFFECTS = 200, 20, 4
OURS = """
    SELECT array(SELECT application_name || ': ' || left(query, 50) FROM pg_stat_activity
                 WHERE datname = current_database() AND application_name LIKE 'laneway%')
"""
HANG = """
    CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF (SELECT name FROM laneway.targets WHERE id = NEW.target_id) LIKE 'hung%' THEN
            PERFORM set_config('lock_timeout', '0', true), pg_advisory_xact_lock_shared(7);
        END IF;
        RETURN NEW;
    END $$;
    CREATE TRIGGER hang BEFORE UPDATE ON laneway.owners FOR EACH ROW EXECUTE FUNCTION hang();
    SELECT pg_advisory_lock(7)
"""
HUNG = """
    SELECT array(SELECT pid FROM pg_stat_activity
                 WHERE datname = current_database() AND wait_event = 'advisory')
"""


@contextmanager
def most_connections(dsn):
    """Yields a list that always has the largest set seen so far."""
    most, stop = [], threading.Event()

    def look():
        with psycopg.connect(dsn, autocommit=True) as connection:
            while not stop.wait(0.05):
                # The server lists a session for a moment after its client has closed it.
                now = min((connection.execute(OURS).fetchone()[0] for _ in range(2)), key=len)
                most[:] = max(most, now, key=len)

    thread = threading.Thread(target=look)
    thread.start()
    try:
        yield most
    finally:
        stop.set()
        thread.join()


@pytest.mark.slow
def test_200_tables_and_20_targets_take_fewer_than_10_connections(shop, redis_url):
    def write(id):
        shop.sql(";".join(f"INSERT INTO t{n} VALUES ({id})" for n in range(TABLES)))

    def types(target):
        return [f"t{n}" for n in range(target, TABLES, TARGETS)]

    def has(id):
        keys = [f"{shop.name}:{name}:{id}" for n in range(EFFECTS, TARGETS) for name in types(n)]
        linked = (shop.sql(f"SELECT remote FROM t{n} WHERE id = {id}")[0][0] for n in range(EFFECTS))
        return shop.redis.exists(*keys) == len(keys) and (id == 1 or all(linked))

    shop.sql(";".join(f"CREATE TABLE t{n} (id int PRIMARY KEY, remote text)" for n in range(TABLES)))
    write(1)  # Every copy begins with a repair. That of the last has no estimate, and so gets a process.
    shop.sql("ANALYZE " + ", ".join(name for n in range(TARGETS - 1) for name in types(n)))
    shop.document["partitions"] = 1
    shop.document["kafka"]["session.timeout.ms"] = 45_000
    shop.document["types"] = {f"t{n}": {"table": f"public.t{n}", "columns": ["id"]} for n in range(TABLES)}
    cache = {"sink": "redis", "url": redis_url, "key": shop.name + ":{type}:{id}"}
    with Crm() as crm:
        shop.document["targets"] = {
            f"target{n}": http_target(crm.url, f"c{n}", types=types(n), write_back={"remote": "remote_id"})
            if n < EFFECTS
            else cache | {"types": types(n)}
            for n in range(TARGETS)
        }
        shop.init()
        with most_connections(shop.source) as most:
            worker = shop.start(options=["--listen=0"])
            until(lambda: has(1), 600)
            write(2)
            until(lambda: has(2))
            until(lambda: "laneway_doubts{" in httpx.get(f"{worker.url}/metrics", timeout=60).text)
            worker.logs("control agent is active")
            worker.logs("job put down")
    print(*most, sep="\n")
    assert 3 < len(most) < 10, most
    assert worker.stop() == 0


def test_ledger_calls_that_hang_stop_only_their_own_targets(shop):
    cache = shop.document["targets"]["cache"]
    for n in range(2):  # As many as the pool has connections.
        shop.document["targets"][f"hung{n}"] = cache | {"key": f"{shop.name}:{n}:{{type}}:{{id}}"}
    shop.init().start("relay", "lanes")
    until(lambda: shop.ledger("SELECT count(*) FROM laneway.owners WHERE state = 'running'") == [(16,)])
    with psycopg.connect(shop.source, autocommit=True) as gate:
        gate.execute(HANG)
        until(lambda: len(shop.sql(HUNG)[0][0]) == 2)
        [(hung,)] = shop.sql(HUNG)
        shop.sql("INSERT INTO orders VALUES (1, 1, 'new', -1)")
        until(lambda: shop.held() == 1 and shop.cached(1))
        assert sorted(shop.sql(HUNG)[0][0]) == sorted(hung)


def test_no_statement_of_another_chore_falls_into_a_transaction(database, monkeypatch):
    monkeypatch.setattr(sharing, "_sharing", threading.Event())
    monkeypatch.setattr(sharing, "_connections", {})
    sharing.begin()
    ours = sharing.connect(database, "test")
    ours.execute("CREATE TABLE notes (n int)")

    def chore():
        with theirs:
            theirs.execute("INSERT INTO notes VALUES (2)")

    theirs, other = sharing.connect(database, "test"), threading.Thread(target=chore)
    with ours.transaction(force_rollback=True):
        ours.execute("INSERT INTO notes VALUES (1)")
        other.start()
        other.join(0.5)
    other.join()
    assert theirs is ours
    assert ours.execute("TABLE notes").fetchall() == [(2,)]

    with psycopg.connect(database) as admin:
        admin.execute("SELECT pg_terminate_backend(%s, 10000)", [ours.info.backend_pid])
    renewed = sharing.connect(database, "test")
    assert renewed.execute("TABLE notes").fetchall() == [(2,)]
    renewed.abandon()


def test_a_read_only_server_costs_only_its_own_shared_connection(make_database, monkeypatch):
    monkeypatch.setattr(sharing, "_sharing", threading.Event())
    monkeypatch.setattr(sharing, "_connections", {})
    sharing.begin()
    source, ledger = (sharing.connect(make_database(), "test") for _ in range(2))
    ledger.execute("SET default_transaction_read_only = on")
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction), source.transaction():
        ledger.execute("CREATE TABLE notes ()")
    assert (source.closed, ledger.closed) == (False, True)
    source.abandon()


def test_jobs_that_wait_for_their_targets_give_way_to_one_that_can_run(shop, redis_url):
    cache = shop.document["targets"].pop("cache") | {"types": ["order"]}
    with Proxy(redis_url) as down:
        down.refuse()
        shop.document["targets"] = {
            f"down{n}": cache | {"url": down.url, "key": f"{shop.name}:{n}:{{id}}"} for n in range(2)
        } | {"cache": cache}
        shop.init()
        old_orders(shop, 3)
        worker = shop.start("relay", "control")
        shop.start("lanes", targets=["cache"])
        with Jobs(shop.config) as jobs:
            for target in shop.document["targets"]:  # The first two fill the room.
                jobs.start(target, {"kind": "backfill", "target": target})
            until(lambda: jobs.get("cache").state == "completed")
            assert all(jobs.get(f"down{n}").reason for n in range(2))
    assert shop.cached(3)
    assert worker.log.index("job put down") < worker.log.index('"job": "cache"')
