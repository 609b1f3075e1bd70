import os
import time
import uuid
from contextlib import closing

import pytest

from laneway.outbox import SpoolFull
from laneway.outbox.spool import backlog
from laneway.outbox.spool.forwarder import Forwarder
from laneway.runtime.errors import LanewayError
from laneway.schemas.events.wire import Decoder, make_event
from tests.outbox.spool.conftest import fill, states
from tests.support.proxy import Proxy
from tests.support.waiting import until

TRACE = f"00-{'a' * 32}-{'b' * 16}-01"


def drain(node):
    with closing(Forwarder(node.config)) as forwarder:
        forwarder.drain()


def lanes(shop, count):
    """The ids on the topic, by lane. Only first copies count."""
    found = {}
    for message in shop.read(shop.config.events_topic, count):
        found.setdefault(message.key().decode(), {})[dict(message.headers())["laneway_spool_id"].decode()] = 0
    return {lane: list(ids) for lane, ids in found.items()}


def test_events_have_the_format_of_the_relay(linked, shop):
    options = {"op": "delete", "tenant": "acme", "metadata": {"by": "ann"}, "traceparent": TRACE}
    version = linked.open().publish(
        "note", {"id": 7}, id="r-1", correlation_id="run", parent_id="r-0", **options
    )
    drain(linked)
    shop.sql(
        """SELECT laneway.publish('note', '{"id": 7}', 'delete', NULL, NULL, 'acme', '{"by": "ann"}', %s)""",
        TRACE,
    )
    shop.start("relay")
    ours, relayed = shop.read(shop.config.events_topic, 2)
    assert (ours.key(), ours.partition()) == (relayed.key(), relayed.partition())
    headers, usual = dict(ours.headers()), dict(relayed.headers())
    assert {name for name in usual if headers[name] != usual[name]} == {"ce_id", "ce_time", "ce_sequence"}
    assert len(headers["ce_time"]) == len(usual["ce_time"])
    assert uuid.UUID(headers["ce_id"].decode())
    assert {name: headers[name] for name in headers.keys() - usual} == {
        "laneway_node": b"till-7",
        "laneway_spool_id": b"r-1",
        "laneway_correlation_id": b"run",
        "laneway_parent_id": b"r-0",
    }
    event = Decoder(["note"], 1000).decode(ours.key(), ours.value(), ours.headers(), 0, 0)
    assert (event.version, event.deleted, event.data) == (version, True, {"id": 7})


@pytest.mark.parametrize("transactions", [True, False])
def test_a_refused_row_is_set_aside_and_nothing_of_its_lane_passes_it(
    linked, shop, transactions, monkeypatch
):
    monkeypatch.setattr("laneway.outbox.spool.forwarder.FIRST_BATCH_BYTES", 2**22)  # All in one batch.
    linked.document["max_event_bytes"] = "4MB"  # More than the centre's topic takes.
    spool = linked.open(transactions=transactions)
    fill(spool, range(5), link_key="lane")
    fill(spool, [5], text=(large := os.urandom(800_000).hex()), link_key="lane")
    fill(spool, range(6, 10), link_key="lane")
    fill(spool, range(10, 15), link_key="other")
    drain(linked)
    assert states(spool) == {"forwarded": 10, "push_abandoned": 1, "pending": 4}
    row = spool.get("note-5")
    assert ("too large" in row.reason, row.payload["text"]) == (True, large)
    fill(spool, [15], link_key="lane")
    drain(linked)
    assert lanes(shop, 10)["lane"] == [f"note-{n}" for n in range(5)]

    shop.document["max_event_bytes"] = "4MB"
    shop.init()
    until(lambda: (backlog.retry(linked.file(), None), drain(linked), states(spool) == {"forwarded": 16})[2])
    until(lambda: lanes(shop, 16)["lane"] == [f"note-{n}" for n in (*range(10), 15)], 20)


def test_an_outage_sets_nothing_aside(linked, shop, kafka, monkeypatch):
    monkeypatch.setattr("laneway.runtime.kafka.REQUEST_TIMEOUT_SECONDS", 1)
    spool, sound = linked.open(), dict(linked.document)
    fill(spool, range(3))
    with Proxy(kafka) as proxy:
        proxy.refuse()
        linked.document = sound | {"kafka": {"bootstrap.servers": proxy.url}}
        with pytest.raises(LanewayError, match="no answer from Kafka"):
            drain(linked)
    monkeypatch.undo()
    linked.document = sound | {"partitions": 5}
    with pytest.raises(LanewayError, match="has 4 partitions"):
        drain(linked)
    linked.document = sound
    shop.delete_topics(shop.name)
    with pytest.raises(LanewayError, match="does not exist"):
        drain(linked)
    assert states(spool) == {"pending": 3}
    shop.init()
    drain(linked)
    assert states(spool) == {"forwarded": 3}


def test_a_batch_that_cannot_be_marked_is_not_sent_again(linked, shop, monkeypatch):
    def full(*_):
        raise SpoolFull("no room")

    spool = linked.open()
    fill(spool, range(3))
    with closing(Forwarder(linked.config)) as forwarder:
        monkeypatch.setattr(backlog, "settle", full)
        for _ in range(3):
            with pytest.raises(SpoolFull):
                forwarder.step()
        monkeypatch.undo()
        forwarder.drain()
    assert (states(spool), shop.lag("cache")) == ({"forwarded": 3}, 3)


def test_of_two_nodes_the_later_write_wins_whichever_arrives_last(linked, shop):
    linked.open().publish("note", {"id": 1, "by": "early"}, id="1")
    linked.open(path="second.spool", node="till-8").publish("note", {"id": 1, "by": "late"}, id="1")
    drain(linked)
    linked.document["spool"]["path"] = "laneway.spool"
    drain(linked)
    assert len({dict(each.headers())["ce_id"] for each in shop.read(shop.config.events_topic, 2)}) == 2
    shop.start("lanes", targets=["cache"])
    shop.caught_up("cache")
    assert shop.cached(1, "note")["by"] == "late"


@pytest.mark.matrix
def test_a_later_publish_of_a_spooled_record_wins(shop):
    del shop.document["targets"]["reporting"]
    shop.init().start("relay", "lanes")
    shop.sql("""SELECT laneway.publish('note', '{"id": 1}')""")
    spooled = time.time_ns() // 1000
    shop.produce([make_event("note", {"id": 7}, spooled, {"by": "node"})])
    until(lambda: shop.cached(7, "note"))
    until(lambda: shop.sql("SELECT last_value FROM laneway.versions")[0][0] > spooled, 30)
    shop.sql("""SELECT laneway.publish('note', '{"id": 7, "by": "office"}')""")
    until(lambda: shop.cached(7, "note")["by"] == "office")
    assert shop.sql(
        "SELECT last_value < extract(epoch FROM clock_timestamp()) * 1e6 FROM laneway.versions"
    ) == [(True,)]
