import asyncio
import json
import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal
from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from laneway.outbox import InvalidEvent, SpoolBusy, SpoolError
from laneway.outbox.spool import backlog, classes, pages, reading, writer
from tests.outbox.spool.conftest import fill, states
from tests.test_imports import kafka_clients_after

pytestmark = pytest.mark.quick


def due(file, rows=1000):
    return [entry.id for _, entry in backlog.take(file, rows, 2**20)]


def test_a_spool_loads_no_kafka_client():
    assert kafka_clients_after("from laneway.outbox import Spool") == set()


def test_a_row_reads_back_as_it_was_written(node):
    spool, payload = node.open(), {"id": 1, "price": Decimal("19.90"), "text": "'; DROP ✓", "none": None}
    version = spool.publish("NOTE", payload, id="a'b", tenant="acme", metadata={"by": "ann"})
    row = spool.get("a'b")
    assert (row.version, row.state, row.node, row.type) == (version, "pending", "till-7", "note")
    assert (row.payload, row.metadata, row.link_key) == (payload, {"by": "ann"}, "acme/note:1")
    assert spool.get("other") is None
    assert node.path.stat().st_mode & 0o077 == 0


def test_default_ids_are_uuids_in_order_of_time(node):
    spool = node.open()
    [future.result() for future in [spool.submit("note", {"id": 1}) for _ in range(100)]]
    ids = [row.id for row in spool.find()]
    assert ids == sorted({str(uuid.UUID(id)) for id in ids})
    assert (len(ids), uuid.UUID(ids[0]).version) == (100, 7)


def test_the_first_write_of_an_id_wins(node):
    spool = node.open()
    with node.file().writing():  # So that repeats share a group.
        futures = [spool.submit("note", {"id": n}, id=f"id-{n % 70}") for n in range(210)]
    versions = [future.result() for future in futures]
    assert versions == sorted(set(versions)) * 3
    spool.close()
    again = node.open()
    assert again.publish("note", {"id": 99}, id="id-0") == versions[0]
    assert (again.get("id-0").payload, states(again)) == ({"id": 0}, {"pending": 70})


def test_a_full_queue_refuses_at_once_and_closing_drains_it(node, monkeypatch):
    groups, store = [], writer.store
    monkeypatch.setattr(
        writer, "store", lambda file, drafts: groups.append(len(drafts)) or store(file, drafts)
    )
    spool = node.open(max_queued=100, max_queued_bytes="100kB")
    with ThreadPoolExecutor(1) as pool:
        with node.file().writing():  # Nothing can be committed meanwhile.
            futures = [spool.submit("note", {"id": n}) for n in range(99)]
            with pytest.raises(SpoolBusy, match="99 writes"):
                spool.publish("note", {"id": 0, "text": "x" * 99_000})
            futures.append(spool.submit("note", {"id": 99}))
            with pytest.raises(SpoolBusy, match="max_queued"):
                spool.publish("note", {"id": 100})
            closed = pool.submit(spool.close)
            assert not any(future.done() or future.cancel() for future in futures)
        closed.result()
    assert all(future.result(0) for future in futures)
    assert len(groups) <= 2
    with pytest.raises(SpoolError, match="closed"):
        spool.publish("note", {"id": 1})
    assert states(node.open()) == {"pending": 100}


def test_every_commit_is_synced(node):
    node.open()
    assert [node.file().one(f"PRAGMA {it}") for it in ("synchronous", "journal_mode")] == [(2,), ("wal",)]


def test_versions_rise_across_restarts_purges_and_clock_steps(node, monkeypatch):
    versions, start = [], writer.now()
    for n, clock in enumerate([start, 1, start + 10**12, start, 2**60, start]):
        monkeypatch.setattr(writer, "now", lambda clock=clock: clock)
        with node.open() as spool:
            versions += fill(spool, [n])
            backlog.settle(file := node.file(), versions, {})
            assert spool.purge(timedelta(0)) == 1
            file.close()
    assert versions == sorted(set(versions))
    assert start + 10**12 < versions[-1] < start + 10**12 + 100


def test_threads_tasks_and_two_spools_share_a_file(node):
    one, two = node.open(), node.open()

    async def tasks():
        cancelled = asyncio.ensure_future(two.apublish("note", {"id": -1}))
        await asyncio.sleep(0)
        cancelled.cancel()
        return await asyncio.gather(*(two.apublish("note", {"id": n}) for n in range(200)))

    with ThreadPoolExecutor(16) as pool:
        threads = pool.map(lambda n: one.publish("note", {"id": n}), range(200))
        versions = {*asyncio.run(tasks()), *threads}
    assert len(versions) == 400
    assert states(one) == {"pending": 401}


def test_a_callback_cannot_stop_the_writer(node):
    spool, errors = node.open(), []

    def callback(_):
        try:
            spool.publish("note", {"id": 2})
        except SpoolError as error:
            errors.append(str(error))
        sys.exit()

    with node.file().writing():
        spool.submit("note", {"id": 1}).add_done_callback(callback)
    fill(spool, [3])
    assert "use submit" in errors[0]


def test_exit_drains_the_queue_and_a_forked_child_is_refused(node):
    node.save()
    program = """if True:
        import os
        from laneway.outbox import Spool, SpoolError
        spool = Spool()
        if not os.fork():
            for attempt in Spool, spool.status, lambda: spool.publish("note", {"id": 1}):
                try:
                    attempt()
                except SpoolError as error:
                    print(error, flush=True)
            os._exit(0)
        os.wait()
        for n in range(3000):
            spool.submit("note", {"id": n})
    """
    printed = subprocess.check_output(
        [sys.executable, "-c", program], env=node.environment, text=True, timeout=120
    )
    assert ["fork" in line for line in printed.splitlines()] == [True] * 3
    assert states(node.open()) == {"pending": 3000}


@pytest.mark.parametrize(
    ("type", "payload", "options", "message"),
    [
        ("nots", {"id": 1}, {}, "did you mean 'note'"),
        ("order", {"id": 1}, {}, "captured from a table"),
        ("note", {"id": 1, "x": [float("nan")]}, {}, r"payload.x\[0\] is nan"),
        ("note", {"id": 1, "x": Decimal("inf")}, {}, "payload.x is Infinity"),
        ("note", {"id": 1, "x": object()}, {}, "cannot be written as JSON"),
        ("note", {"id": Decimal("1e999999999")}, {}, "too many digits"),
        ("note", {"id": 1}, {"id": 7}, "id must be text"),
        ("note", {"id": 1}, {"parent_id": "\ud800"}, "parent_id holds U"),
        ("note", {"id": 1}, {"correlation_id": "é" * 129}, "at most 256 bytes"),
    ],
)
def test_a_bad_event_is_refused_before_it_is_queued(node, type, payload, options, message):
    node.document["types"]["order"] = {"table": "orders", "key": ["id"]}
    with pytest.raises(InvalidEvent, match=message):
        node.open().submit(type, payload, **options)


def test_a_payload_that_breaks_its_schema_is_refused(node, tmp_path):
    fields = [{"name": "id", "type": "long"}, {"name": "text", "type": "string"}]
    (tmp_path / "note.avsc").write_text(json.dumps({"type": "record", "name": "Note", "fields": fields}))
    node.document["types"]["note"]["schema"] = "note.avsc"
    node.save()
    spool = node.open()
    with pytest.raises(InvalidEvent, match=r"schema of 'note'.*text"):
        spool.publish("note", {"id": 1, "text": 7})
    spool.publish("note", {"id": 1, "text": "hi"})
    spool.publish("note", {"id": 1}, op="delete")
    assert states(spool) == {"pending": 2}


def test_reads_by_execution_and_by_parent_go_in_pages(node, monkeypatch):
    monkeypatch.setattr(reading, "PAGE_ROWS", 3)
    spool = node.open()
    fill(spool, [0], correlation_id="run")
    fill(spool, range(1, 8), correlation_id="run", parent_id="note-0")
    fill(spool, [8], correlation_id="other", parent_id="note-0")
    assert [row.payload["id"] for row in spool.find(correlation_id="run")] == list(range(8))
    assert [row.payload["id"] for row in spool.find(parent_id="note-0")] == list(range(1, 9))
    assert [row.id for row in spool.find(parent_id="note-0", correlation_id="other", state="Pending")] == [
        "note-8"
    ]
    with pytest.raises(ValueError, match="did you mean 'rejected'"):
        list(spool.find(state="rejectd"))


def test_urgent_rows_pass_a_backlog_but_never_their_own_lane(node):
    spool = node.open()
    file = node.file()
    fill(spool, range(50))
    fill(spool, [100], "alarm", link_key="note:0")
    fill(spool, range(30), "alarm")
    assert due(file, 10) == [f"alarm-{n}" for n in range(9)] + ["note-0"]

    node.open(urgent=["note:0"])  # The first Spool still runs, with the old configuration.
    fill(spool, [101], link_key="note:0")
    assert due(file)[:4] == ["note-0", "alarm-100", "note-101", "note-1"]
    assert (spool.status().urgent.count, spool.status().bulk.count) == (3, 79)


@given(st.text("ab*.", min_size=1, max_size=7), st.text("ab.\n", max_size=7))
@settings(deadline=None)
def test_a_star_is_any_text(pattern, key):
    assert bool(classes.matcher(f'["{pattern}"]')(key)) == fnmatchcase(key, pattern)


def test_only_the_star_is_special_in_a_pattern():
    matches = classes.matcher('["a?[b]*", "[!c"]')
    assert [key for key in ("a?[b]\n", "axb", "a?b", "[!c", "d") if matches(key)] == ["a?[b]\n", "[!c"]


def test_purging_goes_in_pages_and_spares_what_is_owed(node, monkeypatch):
    monkeypatch.setattr(backlog, "PURGE_ROWS", 4)
    spool = node.open()
    file = node.file()
    versions = fill(spool, range(10)) + fill(spool, range(10, 14), link_key="lane") + fill(spool, [14, 15])
    backlog.settle(file, versions[:10], {versions[10]: "too large", versions[14]: "too large"})
    backlog.reject(file, ["note-14"], "given up")
    assert due(file) == ["note-15"]
    before = spool.status()
    assert (before.owed.count, before.held) == (5, 3)
    assert before.owed.bytes == file.one("SELECT sum(length(event)) FROM events WHERE state < 4")[0]
    later = int(spool.get("note-10").time.timestamp() * 1e6) + 60 * 10**6
    monkeypatch.setattr(reading, "now", lambda: later)
    assert reading.status(file).owed.oldest_age_seconds == pytest.approx(60)

    assert spool.purge() == 0
    assert backlog.purge_page(file, 2**62) == 4
    assert spool.purge(timedelta(0)) == 6
    assert spool.get("note-14").reason == "given up; before that: too large"
    assert spool.purge(timedelta(0), rejected=True) == 1
    assert states(spool) == {"pending": 4, "push_abandoned": 1}
    assert [row.payload["id"] for row in spool.find()] == [10, 11, 12, 13, 15]


def test_no_step_of_a_drain_a_pull_or_a_purge_does_more_work_in_a_larger_spool(node):
    """Counted in SQLite's instructions."""
    spool, counts = node.open(), []
    file = node.file()
    file.db.set_progress_handler(lambda: counts.append(counts.pop() + 1), 10)
    for size in 100, 5000:
        backlog_of = fill(spool, range(size, 3 * size), correlation_id=os.urandom(4).hex())
        counts.append(0)
        backlog.settle(file, backlog_of[: size // 2], {})
        counts[-1] = 0
        backlog.settle(file, [version for version, _ in backlog.take(file, 20, 2**20)], {})
        page = pages.serve(file, pages.Ask("", limit=20))
        pages.reconcile(file, pages.Confirm("", page.cursor))
        assert backlog.purge_page(file, 0) == 0
        reading.status(file)
        assert reading.page(file, 0, None, correlation_id="none") == reading.page(
            file, 0, None, parent_id="no"
        )
    assert counts[1] < counts[0] * 1.1
