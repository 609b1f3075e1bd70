"""Rows that go through their lanes' owners: sinks without fences, embedded ones, and replays."""

import json

import pytest
from confluent_kafka import TopicPartition, murmur2

from laneway.runtime.kafka import admin
from laneway.schemas.config import load_config
from laneway.streams.jobs import Jobs, Waiting
from laneway.streams.jobs.repair.delivery import Delivery
from tests.sinks.backends.qdrant import QdrantBackend
from tests.streams.jobs.steps import cache, finish, old_orders, step
from tests.support.crm import Crm
from tests.support.waiting import until

HANDLER = """
import json, pathlib

def note(event):
    with pathlib.Path(__file__).with_name("seen").open("a") as seen:
        print(json.dumps([event.type, event.key["id"], event.version, event.data.get("status")]), file=seen)
"""


def seen(shop, type="order"):
    """By record, the statuses that the handler was given."""
    file, found = shop.directory / "seen", {}
    for line in file.read_text().split("\n")[:-1] if file.exists() else ():
        kind, id, _, status = json.loads(line)
        if kind == type:
            found.setdefault(id, []).append(status)
    return found


@pytest.fixture
def handled(shop):
    (shop.directory / f"{shop.name}.py").write_text(HANDLER)
    shop.document["targets"] = {
        "app": {"sink": "python", "handler": f"{shop.name}:note", "types": "*", "max_parked": 20}
    }
    shop.save()
    return shop


def config_of(shop):
    return load_config(shop.directory / "laneway.toml")


@pytest.mark.also_wal
def test_a_sink_without_fences_gets_each_row_once_and_never_after_a_later_event(handled):
    shop = handled
    old_orders(shop.init(), 40, customers=40)
    shop.start("relay", "lanes")
    shop.ledger("""
        CREATE TABLE peaks (held bigint);
        CREATE FUNCTION peak() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO public.peaks SELECT count(*) FROM laneway.held; RETURN NULL; END $$;
        CREATE TRIGGER peak AFTER INSERT ON laneway.held EXECUTE FUNCTION peak();
        -- The owner is slow to get to the first row, so that a live event has every chance to pass it.
        CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            NEW.due_at := NULL; RETURN NEW; END $$;
        CREATE TRIGGER slow BEFORE UPDATE ON laneway.lanes
            FOR EACH ROW WHEN (NEW.link_key = 'customer:1') EXECUTE FUNCTION slow();
    """)
    with Jobs(config_of(shop)) as jobs:
        jobs.start("fill", {"kind": "backfill", "target": "app", "type": "order"})
        step(jobs, "fill", limit=1)
        shop.sql("UPDATE orders SET status = 'watched' WHERE id = 1")
        shop.caught_up()
        assert (seen(shop), shop.held()) == ({}, 2)

        # When the watch has ended, the filter must know the lane.
        shop.ledger("UPDATE laneway.owners SET watch_until = now()")
        until(lambda: shop.ledger("SELECT bool_or(watching), now() FROM laneway.owners")[0][0] is False)
        [(ended,)] = shop.ledger("SELECT max(seen_at) FROM laneway.owners")
        until(lambda: shop.ledger("SELECT min(seen_at) > %s FROM laneway.owners", ended) == [(True,)])
        shop.sql("UPDATE orders SET status = 'filtered' WHERE id = 1")
        shop.caught_up()
        assert (seen(shop), shop.held()) == ({}, 3)
        shop.ledger("DROP TRIGGER slow ON laneway.lanes; UPDATE laneway.lanes SET due_at = now()")

        # Written twice after its version was taken, and to the same state as before.
        def overtake(reason):
            if 2 not in seen(shop):
                shop.sql("UPDATE orders SET status = 'between' WHERE id = 2")
                shop.sql("UPDATE orders SET status = 'new' WHERE id = 2")
                shop.caught_up()

        assert step(jobs, "fill", limit=1, wait=overtake).counts == {"superseded": 1}

        # The step dies after some of its rows are in the ledger.
        def die(reason):
            if 3 in seen(shop):
                raise Waiting("killed")

        with pytest.raises(Waiting, match="killed"):
            step(jobs, "fill", wait=die)
        jobs.put_down()
        assert finish(jobs, "fill", limit=7).progress.notes == ()
    once = {id: ["new"] for id in range(3, 41)}
    assert seen(shop) == {1: ["new", "watched", "filtered"], 2: ["between", "new"], **once}
    assert shop.ledger("SELECT max(held) FROM peaks") == [(10,)]
    assert shop.ledger("TABLE laneway.handed") == []


def test_a_type_without_a_table_is_replayed_and_retention_is_named(shop, handled, redis_url):
    shop.document["targets"]["cache"] = {
        "sink": "redis",
        "url": redis_url,
        "key": shop.name + ":{type}:{id}",
    }
    shop.init().hold_repairs().start("relay", "lanes")
    publish = "SELECT laneway.publish('note', jsonb_build_object('id', n, 'status', %s::text), op => %s)"
    shop.sql(f"{publish} FROM generate_series(1, 40) n", "first", "upsert")
    shop.sql(f"{publish} FROM generate_series(40, 40) n", None, "delete")
    shop.caught_up()
    records = shop.read(shop.config.events_topic, 41)
    assert [murmur2(each.key(), 4) for each in records] == [each.partition() for each in records]

    shop.redis.delete(*shop.redis.keys(f"*{shop.name}*"))
    with Jobs(config_of(shop)) as jobs:
        jobs.start("range", {"kind": "backfill", "target": "cache", "type": "note", "first": 9, "last": 11})
        finish(jobs, "range")
        assert set(cache(shop, "note")) == {9, 10, 11}
        jobs.start("all", {"kind": "backfill", "target": "cache"})
        assert finish(jobs, "all").progress.notes == ()
        assert set(cache(shop, "note")) == set(range(1, 40))

        # Without fences, a live event that the replay has overtaken is sent again after it.
        jobs.start("app", {"kind": "backfill", "target": "app", "type": "note", "keys": [1]})
        step(jobs, "app")
        shop.sql(f"{publish} FROM generate_series(1, 1) n", "second", "upsert")
        shop.caught_up()
        finish(jobs, "app")
        assert seen(shop, "note")[1] == ["first", "second", "first", "second"]

    client = admin(shop.config)
    for answer in client.delete_records([TopicPartition(shop.config.events_topic, 0, 2)]).values():
        answer.result()
    assert "cut short: retention" in shop.cli("backfill", "--target", "cache").stderr


@pytest.mark.also_wal
def test_a_document_that_never_reads_the_same_is_still_handed_over(handled):
    old_orders(handled, 2)
    query = "SELECT id, clock_timestamp() AS status FROM orders WHERE id IN :keys"
    handled.document["types"] = {"order": {"table": "orders", "query": query}}
    handled.init().start("relay", "lanes")
    with Jobs(config_of(handled)) as jobs:
        jobs.start("fill", {"kind": "backfill", "target": "app"})
        finish(jobs, "fill")
    assert {id: len(states) for id, states in seen(handled).items()} == {1: 1, 2: 1}


def test_an_embedded_engine_is_filled_through_the_worker_that_holds_it(shop):
    backend = QdrantBackend(shop.directory / "points")
    shop.document["targets"] = {"search": {"sink": "qdrant", "types": "order", **backend.create(None, False)}}
    old_orders(shop.init(), 5)
    shop.start("relay", "lanes")
    with Jobs(shop.config) as jobs:
        jobs.start("fill", {"kind": "backfill", "target": "search"})
        assert finish(jobs, "fill").progress.counts == {"handed_over": 5}
    assert len(backend.records()) == 5


def test_a_row_is_not_left_to_a_live_event_that_the_target_skips(handled, monkeypatch):
    shop, deliver, writes = handled, Delivery.deliver, []

    def overtaken(self, origin, chunk):
        if chunk.events and writes:
            shop.sql(writes.pop())
        return deliver(self, origin, chunk)

    monkeypatch.setattr(Delivery, "deliver", overtaken)
    shop.document["targets"]["app"] |= {"types": "order", "on": ["insert", "snapshot"]}
    old_orders(shop.init(), 1, customers=1)
    shop.start("relay", "lanes")
    with Crm() as crm:
        hook = {"url": f"{crm.url}/hooks", "secret": "c2VjcmV0" * 4}
        shop.document["targets"]["hook"] = {"sink": "http", "types": "order", "start": "now", "webhook": hook}
        shop.init().start("lanes", targets=["hook"])
        for target in "app", "hook":
            writes.append("UPDATE orders SET status = status")
            with Jobs(config_of(shop)) as jobs:
                jobs.start(target, {"kind": "backfill", "target": target})
                finish(jobs, target)
            assert not writes
        assert seen(shop) == {1: ["new"]}
        assert [call.data["change"] for call in crm.calls] == ["snapshot"]
