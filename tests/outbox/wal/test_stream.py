"""The WAL relay's order, its checkpoints and its gaps."""

import itertools
import json
import random
import threading
from contextlib import closing

import pytest

from laneway.ops import removal
from laneway.outbox import publish
from laneway.outbox.relays import health, slots
from laneway.outbox.relays.wal import relay, replication, setup, stamps
from laneway.runtime.errors import Halt, LanewayError
from tests.outbox.source import first_copies
from tests.support.waiting import until

pytestmark = pytest.mark.matrix


def payloads(records):
    return [json.loads(it.value) for it in sorted({it.version: it for it in records}.values(), key=version)]


def version(record):
    return record.version


def test_writers_of_one_lane_wait_for_nothing_and_arrive_in_commit_order(make_streamed):
    lane = {"link_key": "all"}
    source = make_streamed(thing={"table": "things", "columns": ["id"], **lane}, note={"key": ["id"], **lane})
    assert source.sql("SELECT array_agg(tgname) FROM pg_trigger WHERE tgrelid = 'things'::regclass")[1:] == []
    first, second = source.connect(), source.connect()
    first.execute("INSERT INTO things VALUES (1)")
    publish(first, "note", {"id": 2})
    second.execute("SET lock_timeout = '1s'")
    publish(second, "note", {"id": 3})
    second.execute("INSERT INTO things VALUES (4)")
    second.commit()
    first.commit()
    source.sql("TRUNCATE things")
    source.start()
    records = source.drained()
    assert [json.loads(it.value)["id"] for it in records] == [3, 4, 1, 2, 1, 4]
    assert [it.headers["ce_operation"] for it in records[3:]] == [b"upsert", b"delete", b"delete"]
    assert sorted({it.version for it in records}) == [it.version for it in records]


def test_a_transaction_resumes_in_its_middle_with_the_same_versions_and_ids(streamed, monkeypatch):
    monkeypatch.setattr(stamps, "BATCH_ROWS", 7)
    monkeypatch.setattr(relay, "SETTLE_SECONDS", 0)
    note, notes = relay._Progress.note, []

    def failing(self, batch, ends):
        notes.extend([batch] * bool(ends))
        if ends and len(notes) % 3 == 0:
            raise LanewayError("it dies between sending and its checkpoint")
        note(self, batch, ends)

    monkeypatch.setattr(relay._Progress, "note", failing)
    with streamed.db.transaction():
        streamed.sql("SELECT laneway.trace(%s)", [f"00-{'a' * 32}-{'b' * 16}-01"])
        streamed.sql("INSERT INTO things SELECT generate_series(1, 25)")
        streamed.sql(
            "SELECT count(laneway.publish('note', jsonb_build_object('id', n))) FROM generate_series(1, 9) n"
        )
        streamed.sql("UPDATE things SET id = -id WHERE id < 9")
    streamed.start()
    records = streamed.drained()
    distinct = {(it.key, it.value, *it.headers.items()) for it in records}
    assert len(distinct) == len({it.version for it in records}) == 25 + 9 + 16 < len(records)
    assert len(records) <= len(distinct) + 14 * (len(notes) // 3)
    assert all(("traceparent" in it.headers) == (it.headers["ce_type"] == b"thing") for it in records)


def test_nothing_is_sent_while_a_commit_waits_for_its_standby(make_streamed, own_stack):
    dsn = own_stack("postgres").env()["DATABASE_URL"]
    source = make_streamed(settings={"dsn": dsn})
    source.sql("ALTER DATABASE app SET synchronous_commit = local")  # The relay itself waits for nobody.
    source.sql("SET synchronous_commit = local")
    source.start()
    source.drained()
    source.sql("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
    source.sql("SELECT pg_reload_conf()")
    writer = source.connect(autocommit=True)
    writer.execute("SET synchronous_commit = on")
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE 'INSERT%'"
    for id in range(1000):  # Until the setting has reached every process.
        insert = source.pool.submit(writer.execute, f"INSERT INTO things VALUES ({id})")
        until(lambda insert=insert: insert.done() or source.sql(waiting))
        if not insert.done():
            break
    lsn = source.sql("SELECT pg_current_wal_flush_lsn()::text")
    until(lambda: source.sql("SELECT sent_lsn >= %s::pg_lsn FROM pg_stat_replication", [lsn]))
    assert id not in [it["id"] for it in payloads(source.records())]
    source.sql("ALTER SYSTEM RESET synchronous_standby_names")
    source.sql("SELECT pg_reload_conf()")
    assert payloads(source.drained())[-1]["id"] == id


def test_an_idle_database_retains_no_wal(streamed):
    streamed.start()
    streamed.sql("CREATE TABLE busy AS SELECT generate_series(1, 1000)")
    written = streamed.sql("SELECT (pg_current_wal_lsn() - '0/0')::bigint")
    until(lambda: slots.find(streamed.db, setup.slot_name(streamed.config)).confirmed >= written)
    found = health.backlog(streamed.config)
    assert (found.wal_gap, found.retained_wal_bytes is None, found.wal_behind_seconds is None) == (
        None,
        False,
        False,
    )
    streamed.stop()
    streamed.sql("UPDATE laneway.stream SET reached_at = now() - interval '5 min'")
    with pytest.raises(LanewayError, match=r"30\d s behind the WAL; start `laneway run"):
        health.check_flow(streamed.config)


def test_a_slot_waits_for_an_open_transaction_longer_than_for_any_reply(source):
    writer, waits = source.connect(), itertools.count()
    writer.execute("CREATE TABLE unfinished ()")
    with closing(replication.Replication(source.dsn)) as connection:
        connection._connection.silence.limit = 0.25
        assert connection.create_slot(source.config.name, lambda: next(waits) == 8 and writer.commit())


DAMAGES = {
    "slot dropped": ("SELECT pg_drop_replication_slot('{}')", "SELECT"),
    "slot made anew": (
        "SELECT pg_drop_replication_slot('{}')",
        "SELECT pg_create_logical_replication_slot('{}', 'pgoutput')",
    ),
    "slot advanced": ("SELECT", "SELECT pg_replication_slot_advance('{}', pg_current_wal_lsn())"),
    "publication dropped": ("DROP PUBLICATION {}", "SELECT"),
    "publication for all": ("DROP PUBLICATION {}", "CREATE PUBLICATION {} FOR ALL TABLES"),
    "inserts off": (
        "ALTER PUBLICATION {} SET (publish = 'update')",
        "ALTER PUBLICATION {} SET (publish = 'insert, update, delete')",
    ),
    "outbox out": (
        "ALTER PUBLICATION {} DROP TABLE laneway.outbox",
        "ALTER PUBLICATION {} ADD TABLE laneway.outbox",
    ),
}


def test_each_gap_is_evidence_and_loses_no_published_event(streamed):
    name, receipts = setup.slot_name(streamed.config), []
    for id, (damage, (before, after)) in enumerate(DAMAGES.items()):
        streamed.sql(before.format(name))
        receipts.append(streamed.publish({"id": 1}))
        streamed.sql(after.format(name))
        receipts.append(streamed.publish({"id": 1}))
        with pytest.raises(LanewayError, match="puts the copies in doubt"):
            health.check_replication(streamed.config)
        streamed.start()
        assert first_copies(streamed.drained())["note:1"] == receipts, damage
        assert streamed.look()["thing wal_gap"] == "noted", damage
        streamed.sql("INSERT INTO things VALUES (%s)", [id])
        assert payloads(streamed.drained())[-1] == {"id": id, "name": None}, damage
        streamed.stop()
        until(lambda: not slots.find(streamed.db, name).reader)


def test_an_event_that_was_sent_just_before_a_gap_gets_no_second_version(streamed, monkeypatch):
    streamed.start()
    streamed.drained()
    with monkeypatch.context() as patch:
        patch.setattr(relay._Progress, "settle", lambda *_, **__: None)
        patch.setattr(relay._Progress, "_beat", lambda _: None)
        receipts = [streamed.publish({"id": 1})]
        until(streamed.records)
        streamed.stop()
    slots.drop(streamed.db, setup.slot_name(streamed.config))
    receipts.append(streamed.publish({"id": 1}))
    streamed.start()
    assert first_copies(streamed.drained()) == {"note:1": receipts}


@pytest.mark.parametrize("lost", [False, True], ids=["crashed", "restored"])
def test_after_a_restart_only_what_the_stream_cannot_give_again_is_lost(streamed, monkeypatch, lost):
    streamed.start()
    streamed.drained()
    with monkeypatch.context() as patch:
        patch.setattr(relay._Progress, "settle", lambda *_, **__: None)
        patch.setattr(relay._Progress, "_beat", lambda _: None)
        streamed.sql("INSERT INTO things VALUES (1)")
        streamed.publish({"id": 1})
        until(lambda: len(streamed.records()) == 2)
        streamed.stop()
    if lost:  # As if the files had been put back, with the slot among them.
        streamed.sql(
            "UPDATE laneway.stream SET lsn = pg_current_wal_lsn() - '0/0'; DELETE FROM laneway.outbox"
        )
    streamed.sql("DELETE FROM laneway.examined")
    streamed.start()
    if lost:
        until(lambda: streamed.sql("SELECT count(*) FROM laneway.evidence") == 2)
        assert streamed.evidence() == {"thing went_back": "noted", "note forgotten": "held"}
    else:
        assert len({it.version for it in streamed.drained()}) == 2
        assert streamed.evidence() == {}


def test_switching_under_load_loses_nothing_and_moves_nothing_back(make_relayed):
    source = make_relayed("builtin")
    source.sql("CREATE TABLE things (id int PRIMARY KEY, n int); INSERT INTO things VALUES (0, 0), (1, 0)")
    source.install(thing={"table": "things", "link_key": "{id}"}, note={"key": ["id"], "link_key": "{id}"})
    source.evidence()
    stop = threading.Event()

    def write(seed):
        app, rng = source.connect(), random.Random(seed)
        while not stop.wait(0.005):
            id = rng.randrange(2)
            [(n,)] = app.execute("UPDATE things SET n = n + 1 WHERE id = %s RETURNING n", [id])
            publish(app, "note", {"id": id, "n": n})
            app.commit()

    writers = [source.pool.submit(write, seed) for seed in range(2)]
    try:
        running = source.start()
        for kind, alone in ("wal", False), ("debezium", False), ("wal", False), ("builtin", True):
            if alone:  # With no worker, `init` sends the rest itself.
                source.stop()
            source.switch(kind)
            if not alone:
                with pytest.raises(Halt, match="last set up"):
                    running.result(60)
                source._relays.clear()
            running, marker = source.start(), source.publish({"id": 9})
            until(lambda m=marker: not source.sql("SELECT 1 FROM laneway.outbox WHERE version = %s", [m]))
    finally:
        stop.set()
    for writer in writers:
        writer.result()
    records = source.drained()
    first_copies(records)
    for id, last in source.db.execute("TABLE things"):
        sent = [it["n"] for it in payloads(it for it in records if it.key == b"%d" % id)]
        assert sent == [n for n in range(1, last + 1) for _ in range(2)]
    assert source.look() == {}
    assert health.own_slots(source.db, source.config) == {}
    left = (
        "SELECT (SELECT count(*) FROM pg_publication), (SELECT count(*) FROM pg_event_trigger), relreplident"
    )
    assert source.db.execute(f"{left} FROM pg_class WHERE relname = 'things'").fetchone() == (0, 0, "d")


@pytest.mark.parametrize("waiting", [0, 2])
def test_it_is_installed_again_after_an_uninstall_with_what_was_published(streamed, waiting):
    receipts = [streamed.publish({"id": 1}) for _ in range(waiting)]
    assert "changes go with the slot" in " ".join(removal.preview_uninstall(streamed.config))
    removal.uninstall(streamed.config)
    assert streamed.sql("SELECT count(*) FROM laneway.stream") == bool(waiting)
    receipts.append(streamed.publish({"id": 1}))
    streamed.switch("wal")
    health.check_replication(streamed.config)
    assert health.check_capture(streamed.config) == []
    receipts.append(streamed.publish({"id": 1}))
    streamed.start()
    assert first_copies(streamed.drained()) == {"note:1": receipts}


def test_it_hands_over_even_without_its_slot(streamed):
    slots.drop(streamed.db, setup.slot_name(streamed.config))
    receipts = [streamed.publish({"id": 1}) for _ in range(2)]
    streamed.switch("builtin")
    receipts.append(streamed.publish({"id": 1}))
    streamed.start()
    assert first_copies(streamed.drained()) == {"note:1": receipts}
    assert streamed.evidence() == {"thing wal_gap": "noted"}
