"""Joined documents from the application's write to Redis, through worker processes."""

import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from laneway.streams.barriers.barrier import Barrier
from tests.outbox.joined.shop import QUERY, SALE, TABLES
from tests.outbox.source import Relayed, exact
from tests.support.untracked import untracked
from tests.support.waiting import until

HANDLER = """
import os
from tests.support.untracked import untracked

def note(event):
    os.write(1, f"handled {event.data['id']} {event.data['name']}\\n".encode())
"""


def set_up(shop):
    shop.sql(TABLES)
    shop.document["types"]["sale"] = SALE
    return shop.init()


def obstacles(shop, target="cache", timeout=120):
    with closing(Barrier(shop.config, [target])) as barrier:
        return [each.reason for each in barrier.wait(timeout)]


@pytest.mark.matrix
def test_status_wait_and_a_parked_document(relayed_shop):
    shop = set_up(relayed_shop)
    shop.sql("INSERT INTO sales VALUES (1, 1, 1), (2, 1, 0)")
    assert "documents of sale: 2 dirty marks, the oldest for" in shop.cli("status").stdout
    assert "still marked dirty" in obstacles(shop, timeout=0)[0]
    assert "dirty" not in str(obstacles(shop, "reporting", timeout=0))  # It does not take the type.
    assert shop.config.relay.kind == "wal" or obstacles(shop, "reporting", timeout=0) == []

    shop.start("relay", "lanes", targets=["cache"])
    until(lambda: shop.dead() and shop.cached(1, "sale"))
    [(code, error)] = shop.ledger("SELECT error_code, error FROM laneway.dead_letters")
    assert (code, "division by zero" in error) == ("query_failed", True)
    shop.sql("UPDATE sales SET parts = 4 WHERE id = 2; UPDATE customers SET name = 'Eve'")
    assert obstacles(shop) == []
    assert shop.cached(2, "sale") == {"id": 2, "name": "Eve", "share": 25, "titles": []}
    assert shop.dead() == []


def test_writers_and_killed_workers_end_in_the_true_documents(shop):
    set_up(shop).sql("INSERT INTO sales SELECT n, 1 + n % 2 FROM generate_series(1, 20) n")
    stop, writes = threading.Event(), []

    def write(seed):
        rng = random.Random(seed)
        with psycopg.connect(shop.source, autocommit=True) as app:
            while not stop.wait(0.005):
                line, sale, one = seed * 100 + rng.randrange(30), rng.randint(1, 20), rng.randint(1, 2)
                parts = rng.choice([-1, 1, 2])
                statements = [
                    f"INSERT INTO lines VALUES ({line}, {sale}, {one})"
                    f" ON CONFLICT (id) DO UPDATE SET sale_id = {sale}",
                    f"DELETE FROM lines WHERE id = {line}",
                    f"UPDATE sales SET customer_id = {one}, parts = {parts} WHERE id = {sale}",
                    f"UPDATE customers SET name = 'c{len(writes)}' WHERE id = {one}",
                    f"UPDATE products SET title = 'p{len(writes)}' WHERE id = {one}",
                ]
                writes.append(app.execute(rng.choice(statements)).rowcount)

    shop.start("relay", "lanes", targets=["cache"]).logs("relay active")
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, seed) for seed in range(2)]
        try:
            for _ in range(2):
                doomed = shop.start("relay")
                doomed.logs("standing by")
                goal = len(writes) + 200
                until(lambda goal=goal: len(writes) > goal or any(each.done() for each in writers))
                doomed.kill()
        finally:
            stop.set()
    for writer in writers:
        writer.result()
    assert obstacles(shop) == []
    true = dict(
        shop.sql(f"SELECT id, to_json(q) FROM ({QUERY.replace(':keys', '(SELECT id FROM sales)')}) q")
    )
    assert {n: shop.cached(n, "sale") for n in range(1, 21)} == {n: true.get(n) for n in range(1, 21)}
    assert "documents" in shop.cli("check").stdout


def test_the_barrier_waits_for_a_whole_fan_out_but_not_for_later_marks(shop):
    set_up(shop).sql("INSERT INTO sales SELECT generate_series(1, 3), 1; DELETE FROM laneway.dirty")
    shop.sql("UPDATE customers SET name = 'Eve' WHERE id = 1")
    turn = "SELECT laneway.refresh(type, route, 2) FROM laneway.dirty WHERE route <> 'root'"
    with closing(Barrier(shop.config, ["cache"])) as barrier:
        assert "dirty" in barrier.look()[0].reason
        shop.sql("INSERT INTO sales VALUES (4)")
        assert shop.sql(turn) == [(2,)]
        assert "dirty" in barrier.look()[0].reason
        assert shop.sql(turn) == [(1,)]
        assert "in the outbox" in barrier.look()[0].reason


def test_backfill_sends_documents_to_its_target_alone(shop):
    (shop.directory / f"{shop.name}.py").write_text(HANDLER)
    shop.sql(TABLES + "INSERT INTO sales VALUES (1, 1, 1), (2, 1, 0), (3, 2, -1), (4, 2, 4)")
    shop.sql("INSERT INTO lines VALUES (1, 4, 2)")
    shop.document["types"] = {"sale": SALE | {"link_key": "lane:{id}"}}
    shop.document["targets"] = {
        "cache": shop.document["targets"]["cache"],
        "app": {"sink": "python", "handler": f"{shop.name}:note", "types": "*"},
    }
    worker = shop.init().start("relay", "lanes")
    shop.cli("backfill", "--target=cache")
    assert [shop.cached(n, "sale") for n in range(1, 5)] == [
        {"id": 1, "name": "Ada", "share": 100, "titles": []},
        None,
        None,
        {"id": 4, "name": "Bo", "share": 25, "titles": ["milk"]},
    ]
    assert shop.ledger("SELECT error_code FROM laneway.dead_letters") == [("query_failed",)]
    assert "handled" not in worker.log

    shop.sql(untracked("DELETE FROM sales WHERE id IN (2, 3)"))
    shop.cli("backfill", "--target=app")  # It has no fences, so its rows go through the ledger.
    assert sorted(re.findall("handled (.*)", worker.log)) == ["1 Ada", "4 Bo"]


@pytest.fixture
def relayed(name, database, kafka):
    with closing(Relayed(name, database, kafka, None)) as made:
        made.sql(TABLES)
        made.document["types"]["sale"] = SALE
        made.switch("builtin")
        yield made


def test_a_restored_source_makes_its_documents_again(relayed):
    turn = "SELECT laneway.refresh('sale', 'root', 100)"
    relayed.sql("INSERT INTO sales VALUES (1, 1, 2), (2, 1, 1)")
    relayed.sql(turn)
    relayed.start()
    relayed.drained()
    relayed.stop()
    # As a restore leaves it: on another server, without those writes or any note of their events.
    relayed.sql(untracked("DELETE FROM sales WHERE id = 2; UPDATE sales SET parts = 4"))
    relayed.sql("DELETE FROM laneway.relayed; UPDATE laneway.relay SET examined_on = 'another'")
    relayed.start()
    until(lambda: relayed.sql(turn))
    sent = sorted(relayed.drained(), key=lambda record: record.version)[2:]
    assert [exact(record.value) for record in sent] == [
        {"id": 2},
        {"id": 1, "name": "Ada", "share": 25, "titles": []},
    ]
