"""Commands and pruning in the ledger."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from laneway.schemas.commands import Command, Refusal
from laneway.schemas.config import Config
from laneway.schemas.events.wire import make_event
from laneway.streams import ledger
from laneway.streams.control import pruning
from laneway.streams.ledger.commands import PAGE_IDS, execute
from tests.streams.control.letters import give_up, order


def run(config, id, command="discard", sent_at=None, **fields):
    with closing(ledger.connect(config)) as connection:
        return execute(
            config, connection, Command(id=id, command=command, **(fields or {"all": True})), sent_at
        )


def test_filters_narrow_and_stay_text(books):
    config, odd, long = books.config, "%'; --{x}", "k" * 3000
    give_up(config, [order(1, tenant="a"), order(2, link_key=odd), order(3, link_key=long)])
    give_up(
        config, [make_event("Note", {"id": 1}, 1), order(4, link_key=long + "2")], target="cache", code="big"
    )
    books.ledger("UPDATE laneway.dead_letters SET created_at = '2020-01-01Z' WHERE id = 1")
    for index, (select, matched) in enumerate(
        [
            ({"target": "CACHE"}, 2),
            ({"type": "nOTE"}, 1),
            ({"tenant": "a"}, 1),
            ({"tenant": "A"}, 0),
            ({"link_key": odd}, 1),
            ({"link_key": "%"}, 0),
            ({"link_key": long}, 1),
            ({"error_code": "big", "type": "order"}, 1),
            ({"ids": [1, 2, 99]}, 2),
            ({"before": "2021-01-01T00:00Z"}, 1),
            ({"after": "2021-01-01T00:00Z"}, 4),
        ]
    ):
        assert run(config, str(index), select=select, dry_run=True).matched == matched, select
    assert len(books.dead()) == 5


def test_a_repeat_gets_its_first_receipt_and_touches_nothing_new(books):
    config = books.config
    give_up(config, [order(1)], [order(1, 2)])
    first = run(config, "a", "requeue")
    give_up(config, [order(2)])
    assert run(config, "a", "requeue") == first
    assert run(config, "a", "discard").status == "conflict"
    assert (first.matched, books.dead()) == (1, [2])


def test_a_command_that_waited_leaves_later_dead_letters_unless_it_names_them(books):
    config, sent_at = books.config, datetime.now(UTC) - timedelta(days=1)
    give_up(config, [order(1), order(2)])
    books.ledger("UPDATE laneway.dead_letters SET created_at = now() - interval '2 days' WHERE id = 1")
    receipt = run(config, "a", sent_at=sent_at)
    assert (receipt.matched, receipt.skipped, books.dead()) == (1, 1, [2])
    assert run(config, "b", sent_at=sent_at, select={"ids": [2]}).matched == 1


def test_agents_that_overlap_do_the_work_once(books):
    config, total = books.config, 3 * PAGE_IDS + 1
    give_up(config, [order(id) for id in range(total)])
    with ThreadPoolExecutor(4) as pool:
        assert [receipt.matched for receipt in pool.map(run, [config] * 4, "aaaa")] == [total] * 4
    assert books.ledger("SELECT changed, finished_at IS NOT NULL FROM laneway.commands") == [(total, True)]
    assert books.held() == 0


def test_deployments_that_share_a_ledger_stay_apart_and_a_removed_target_stays_known(books):
    config, other = books.config, Config(books.document | {"name": "other", "targets": {}})
    give_up(config, [order(1)])
    assert run(other, "a").matched == 0
    with pytest.raises(Refusal, match="no target 'reporting'"):
        run(other, "b", select={"target": "reporting"})
    assert run(Config(books.document | {"targets": {}}), "a", select={"target": "reporting"}).matched == 1


def test_pruning_keeps_whatever_is_still_needed(books, connection, monkeypatch):
    monkeypatch.setattr(pruning, "PAGE_ROWS", 1)
    config = books.config
    give_up(config, [order(id) for id in range(1, 8)])
    run(config, "old", "requeue", select={"ids": [1, 2]})
    run(config, "new", select={"ids": [3, 4, 5, 6]})
    books.ledger("""
        SET search_path = laneway;
        UPDATE commands SET finished_at = now() - interval '31 days' WHERE command_id = 'old';
        UPDATE dead_letters SET publish_at = NULL, notice_at = NULL WHERE id <> 2;
        UPDATE dead_letters SET notice_at = NULL WHERE id = 2;
        UPDATE dead_letters SET resolved_at = now() - interval '31 days' WHERE id <= 5;
        UPDATE dead_letters SET kafka_offset = 10 WHERE id = 5;
    """)

    def left_after(change, pruner=config, oldest=None):
        connection.execute(f"UPDATE owners SET {change}")
        pruning.prune(
            pruner, connection, threading.Event(), {"reporting": time.time()} if oldest is None else oldest
        )
        return [id for (id,) in connection.execute("SELECT id FROM dead_letters ORDER BY 1")]

    assert len(left_after("next_offset = NULL", Config(books.document | {"name": "other"}))) == 7
    assert left_after("next_offset = NULL") == [2, 3, 4, 5, 6, 7]
    assert left_after("next_offset = 10, seen_at = now() - interval '30 days'") == [2, 3, 4, 5, 6, 7]
    assert left_after("seen_at = now(), state = 'paused'") == [2, 3, 4, 5, 6, 7]
    for oldest in ({}, {"reporting": time.time() - 32 * 86_400}):  # The topic may still have those events.
        assert left_after("state = 'running'", oldest=oldest) == [2, 3, 4, 5, 6, 7]
    assert left_after("state = 'running'") == [2, 5, 6, 7]
    assert books.ledger("SELECT command_id FROM laneway.commands") == [("new",)]
