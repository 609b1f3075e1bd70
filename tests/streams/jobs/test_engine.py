"""The engine's contract, on mutations. They need Postgres alone."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from laneway.streams.jobs import Conflict, Jobs, Refusal, StaleSequence, run_job
from tests.streams.jobs.steps import finish, old_orders, step

PAY = {"kind": "mutate", "type": "order", "all": True, "set": {"status": "paid"}}


def paid(shop):
    return [id for (id,) in shop.sql("SELECT id FROM orders WHERE status = 'paid' ORDER BY id")]


def test_ids_sequences_and_receipts(shop, install):
    old_orders(shop, 12)
    jobs = install()
    job = jobs.start("pay", PAY)
    assert jobs.start("pay", PAY | {"type": "ORDER", "where": []}).uid == job.uid
    with pytest.raises(Conflict):
        jobs.start("pay", PAY | {"set": {"status": "void"}})

    first = jobs.advance("pay", 0, "k" * 256, limit=9)
    assert (first.sequence, first.state, first.keys, paid(shop)) == (1, "active", 9, list(range(1, 10)))
    with pytest.raises(StaleSequence):
        jobs.advance("pay", 0, "another")
    with pytest.raises(Conflict):
        jobs.advance("pay", 1, "k" * 256)
    for refused in (
        lambda: jobs.advance("pay", 1, "é" * 129),
        lambda: jobs.advance("pay", 1, "large", limit=4097),
        lambda: jobs.acknowledge("pay"),
        lambda: jobs.cancel("pay"),
        lambda: jobs.pause("pay") and jobs.advance("pay", 1, "paused"),
    ):
        with pytest.raises(Refusal):
            refused()
    assert jobs.advance("pay", 0, "k" * 256) == first
    assert (jobs.get("pay").sequence, len(paid(shop))) == (1, 9)

    jobs.resume("pay")
    together = threading.Barrier(4)

    def same_call(_):
        with Jobs(shop.config) as other:
            together.wait()
            return other.advance("pay", 1, "raced", limit=2)

    with ThreadPoolExecutor(4) as pool:
        assert [receipt.sequence for receipt in pool.map(same_call, range(4))] == [2] * 4
    assert len(paid(shop)) == 11
    assert finish(jobs, "pay").progress.counts == {"changed": 12}
    assert jobs.advance("pay", 0, "k" * 256) == first
    jobs.acknowledge("pay")
    assert jobs.ids() == []

    jobs.start("pay", PAY | {"set": {"status": "void"}})
    jobs.cancel("pay")
    with pytest.raises(Refusal, match="has ended: cancelled"):
        step(jobs, "pay")
    assert len(paid(shop)) == 12


def test_a_changed_table_and_a_damaged_record_are_never_guessed_at(shop, install):
    old_orders(shop, 5)
    jobs = install()
    for id in ("altered", "corrupt", "newer"):
        jobs.start(id, PAY)
    shop.sql("UPDATE laneway.jobs SET intent = replace(intent, 'paid', 'pair') WHERE id = 'corrupt'")
    shop.sql("UPDATE laneway.jobs SET format = 2 WHERE id = 'newer'")
    with pytest.raises(Refusal, match="is corrupt"):
        jobs.advance("corrupt", 0, "key")
    for refused in (lambda: jobs.advance("newer", 0, "key"), lambda: jobs.cancel("newer")):
        with pytest.raises(Refusal, match=r"format version 2.*upgrade"):
            refused()
    assert [each["state"] for each in shop.json("jobs", "list")] == ["active", "unreadable", "unreadable"]
    jobs.cancel("corrupt")
    jobs.acknowledge("corrupt")

    shop.sql("ALTER TABLE orders ALTER status TYPE varchar(20)")
    receipt = step(jobs, "altered")
    assert (receipt.state, "has changed" in receipt.reason) == ("restart_required", True)
    assert shop.sql("SELECT DISTINCT status FROM orders") == [("new",)]


def test_a_throttle_bounds_each_step_and_spaces_them(shop, install):
    old_orders(shop, 30)
    install().start("pay", PAY, rate=10)
    stop, waits = threading.Event(), []

    def wait(seconds):
        waits.append(seconds)
        stop.set()

    stop.wait = wait
    job = run_job(shop.config, "pay", stop)
    assert (job.state, len(waits)) == ("active", 1)
    assert shop.sql("SELECT max(keys) FROM laneway.job_steps") == [(10,)]
