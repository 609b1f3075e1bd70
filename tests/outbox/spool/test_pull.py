import json
import os
import queue
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from laneway.outbox.spool import backlog, listener, pages, puller
from laneway.outbox.spool.listener import read_token
from laneway.runtime.errors import ConfigError, LanewayError
from laneway.runtime.listening import Address
from tests.outbox.spool.conftest import alter, fill, states
from tests.outbox.spool.test_forward import drain, lanes
from tests.support.waiting import until

TOKEN = "a-token-of-some-length"


@contextmanager
def listening(node, token=None):
    stop, bound = threading.Event(), queue.SimpleQueue()
    with ThreadPoolExecutor(1) as pool:
        serving = pool.submit(listener.listen, node.config, Address.parse("0"), token, stop, bound.put)
        try:
            address = bound.get(timeout=60)
            assert address.host == "127.0.0.1"
            yield f"http://{address}"
        finally:
            stop.set()
        serving.result()


def serve(file, cursor=None, limit=100):
    page = pages.serve(file, pages.Ask("", cursor, limit))
    return page, [entry.id for _, entry in puller._verified(page)]


def reconcile(file, cursor, rejected=()):
    done = pages.reconcile(file, pages.Confirm("", cursor, dict(rejected)))
    return done.reconciled, done.rejected


@pytest.mark.quick
def test_a_cursor_retires_only_what_was_served(node):
    spool = node.open()
    file = node.file()
    versions = fill(spool, range(6))
    first, ids = serve(file, limit=2)
    assert (ids, first.more) == (["note-0", "note-1"], True)
    fill(spool, [0], "alarm")  # Late, and first in the order of a pull.
    second, ids = serve(file, first.cursor, limit=2)  # This page never arrives.
    assert ids == ["alarm-0", "note-2"]
    assert reconcile(file, first.cursor, {versions[2]: "not served", versions[5]: "nor this"}) == (2, 0)
    assert reconcile(file, first.cursor) == (0, 0)
    assert [row.id for row in spool.find(state="reconciled")] == ["note-0", "note-1"]

    uid, pull, generation, *_ = second.cursor.split(".")
    assert reconcile(file, f"{uid}.{pull}.{generation}.{2**53}.{2**53}") == (2, 0)
    with pytest.raises(pages.BadRequest, match="did not give out"):
        reconcile(file, second.cursor.replace(uid, "0" * 16))
    last, ids = serve(file, second.cursor)
    assert (ids, last.more) == (["note-3", "note-4", "note-5"], False)


@pytest.mark.quick
def test_a_pull_leaves_out_the_lane_of_a_damaged_row_and_comes_back_for_it_in_order(node):
    with node.open() as spool:
        fill(spool, [1], text="pay 100", link_key="lane")
        fill(spool, [2], link_key="lane")
        fill(spool, [3])
    alter(node, b"pay 100", b"pay 900")
    file, spool = node.file(), node.open()
    page, ids = serve(file)
    assert (ids, page.more, page.damaged) == ([], True, 1)
    page, ids = serve(file, page.cursor)
    assert (ids, reconcile(file, page.cursor)) == (["note-3"], (1, 0))
    fill(spool, [4], link_key="lane")
    backlog.reject(file, ["note-1"], "lost")
    assert serve(file, page.cursor)[1] == ["note-2", "note-4"]


def test_a_centre_pulls_what_is_owed_and_parks_what_kafka_refuses(linked, shop, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_BYTES", 2000)
    linked.document["max_event_bytes"] = "4MB"
    spool = linked.open()
    fill(spool, [0], link_key="lane")
    fill(spool, [1], text=os.urandom(800_000).hex(), link_key="lane")
    fill(spool, [2], link_key="lane")
    drain(linked)
    fill(spool, range(3, 40), link_key="other")
    with listening(linked, TOKEN) as url:
        with pytest.raises(LanewayError, match="has 4 partitions"):
            puller.pull(type(shop.config)(shop.document | {"partitions": 3}), url, TOKEN)
        assert states(spool) == {"forwarded": 1, "push_abandoned": 1, "pending": 38}
        assert puller.pull(shop.config, url, TOKEN) == puller.Pulled(reconciled=38, rejected=1)
        assert puller.pull(shop.config, url, TOKEN) == puller.Pulled()
    assert states(spool) == {"forwarded": 1, "rejected": 1, "reconciled": 38}
    assert len(spool.get("note-1").payload["text"]) == 1_600_000
    assert lanes(shop, 40) == {
        "lane": ["note-0", "note-1", "note-2"],
        "other": [f"note-{n}" for n in range(3, 40)],
    }
    shop.start("lanes", targets=["cache"])
    until(lambda: shop.dead() and shop.cached(39, "note"))
    assert shop.ledger("SELECT error_code FROM laneway.dead_letters") == [("oversized",)]
    assert shop.cached(2, "note") is None


@pytest.mark.quick
def test_the_listener_refuses_what_it_should(node, monkeypatch):
    spool, ask = node.open(), {"deployment": node.config.name}
    fill(spool, [1])
    with pytest.raises(ConfigError, match="set LANEWAY_SPOOL_TOKEN"):
        listener.listen(node.config, Address("0.0.0.0", 0), None, threading.Event(), print)
    with pytest.raises(ConfigError, match="HOST:PORT"):
        Address.parse("70000")
    monkeypatch.setenv("LANEWAY_SPOOL_TOKEN", "short")
    with pytest.raises(ConfigError, match="16 to 1024"):
        read_token()

    with httpx.Client(trust_env=False, timeout=60) as client, listening(node) as url:
        for path, request, status in [
            ("v1/pull", {"json": ask}, 200),
            ("v1/pull", {"json": ask, "headers": {"Origin": "null"}}, 401),
            ("v1/pull", {"json": ask, "headers": {"Host": "page.invalid"}}, 401),
            ("v1/pull", {"json": ask | {"limit": 0}}, 400),
            ("v1/pull", {"json": {"deployment": "other"}}, 400),
            ("v1/pull", {"content": b"\xff"}, 400),
            ("v1/reconcile", {"json": ask | {"cursor": "1"}}, 400),
            ("v2/pull", {"json": ask}, 404),
        ]:
            assert client.post(f"{url}/{path}", **request).status_code == status, request
    with listening(node, TOKEN) as url:
        for token in None, TOKEN + "x":
            with pytest.raises(LanewayError, match="401: the token is missing or wrong"):
                puller.pull(node.config, url, token)
    assert states(spool) == {"pending": 1}


@pytest.mark.quick
def test_the_listener_bounds_its_requests_and_its_peers(node, monkeypatch):
    monkeypatch.setattr("laneway.runtime.listening.SILENCE_SECONDS", 2)
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 2)
    node.document["max_event_bytes"] = "16MB"
    fill(node.open(), [1], text="x" * 12_000_000)
    ask = json.dumps({"deployment": node.config.name}).encode()
    with listening(node) as url, ExitStack() as peers:

        def connect(length=None, body=b""):
            peer = peers.enter_context(socket.create_connection(Address.parse(url.partition("//")[2]), 60))
            if length is not None:
                peer.sendall(
                    b"POST /v1/pull HTTP/1.0\r\nContent-Length: %d\r\nHost: localhost\r\n\r\n" % length + body
                )
            return peer

        def pulled():
            largest = ask.ljust(listener.MAX_REQUEST_BYTES)
            return httpx.post(f"{url}/v1/pull", content=largest, trust_env=False, timeout=60).json()["rows"]

        assert b" 413 " in connect(listener.MAX_REQUEST_BYTES + 1).recv(100)
        silent = [connect(), connect()]
        assert pulled()
        assert select.select(silent, [], [], 0)[0], "it got its turn only once another was dropped"
        for _ in range(2):  # These never take their replies.
            assert connect(len(ask), ask).recv(1)
        assert pulled()
