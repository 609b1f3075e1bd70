"""Slow is not dead: on a slow link, and on a busy machine."""

import base64
import os
import random
import subprocess
import sys
import time
from contextlib import ExitStack, closing

import psutil
import pytest
from confluent_kafka import KafkaException

from laneway.outbox.relays.sender import Sender
from laneway.runtime import child as child_process
from laneway.schemas.config import Config
from tests.support.proxy import HOST, Proxy
from tests.support.waiting import until

CHILD = """
import sys, time
print(flush=True)
while sys.argv[1] != "sleeps":
    pass
time.sleep(600)
"""


class SlowKafka(Proxy):
    """Each connection carries `rate` bytes a second. The broker's replies name this proxy in its place."""

    def __init__(self, upstream, rate):
        self.rate = rate
        super().__init__(upstream)

    def _relay(self, client, server, ended):
        names = [HOST.encode() + port.to_bytes(4) for port in (self._upstream[1], self.port)]
        super()._relay(_Slow(client, self), _Slow(server, self, names), ended)


class _Slow:
    def __init__(self, socket, link, names=None):
        self._socket, self._link, self._names, self._free_at = socket, link, names, 0

    def __getattr__(self, name):
        return getattr(self._socket, name)

    def recv(self, size):
        data = self._socket.recv(size)
        self._free_at = max(self._free_at, time.monotonic() - 0.2) + len(data) / self._link.rate
        time.sleep(max(self._free_at - time.monotonic(), 0))
        return data.replace(*self._names) if self._names else data


@pytest.mark.slow
def test_an_event_of_50_mb_crosses_a_slow_link_to_its_target_and_to_the_dlq(shop, kafka):
    text = base64.b64encode(random.Random(0).randbytes(37_500_000)).decode()
    shop.document["max_event_bytes"] = "60MB"
    shop.document["kafka"]["session.timeout.ms"] = 45_000
    del shop.document["targets"]["cache"]
    shop.document["targets"]["reporting"] |= {"timeout": "100s", "retry": {"attempts": 1}}
    shop.init().sql("INSERT INTO orders VALUES (1, 1, %s, -1), (2, 2, 'small', 2)", text)
    with SlowKafka(kafka, 4_000_000) as link:
        shop.document["kafka"]["bootstrap.servers"] = link.url
        worker = shop.start("relay", "lanes")
        sent = "SELECT octet_length(value) FROM laneway.dead_letters WHERE publish_at IS NULL"
        [(size,)] = until(lambda: shop.ledger(sent), 240)
        shop.document["kafka"]["bootstrap.servers"] = kafka
        assert size > len(text) == 50_000_000
        assert text.encode() in shop.read(shop.config.dlq_topic, 1)[0].value()
        until(lambda: shop.report("SELECT id FROM order_view") == [(2,)])
        assert worker.stop() == 0


def test_a_busy_lane_crosses_a_link_that_is_too_slow_for_one_transaction(shop, kafka):
    noise = random.Random(0)
    records = [(b"lane", noise.randbytes(10_000), []) for _ in range(300)]
    shop.init()
    with SlowKafka(kafka, 250_000) as link:
        limits = {"message.timeout.ms": 6000, "socket.timeout.ms": 60_000}
        config = Config(shop.document | {"kafka": {"bootstrap.servers": link.url, **limits}})
        with closing(Sender(config, lambda: None)) as sender:
            sender.send(records)
    assert [each.value() for each in shop.read(config.events_topic, 300)] == [
        value for _, value, _ in records
    ]


def test_the_users_own_limit_ends_the_wait_for_a_link_that_is_dead(shop, kafka):
    shop.init()
    with SlowKafka(kafka, 10**9) as link:
        config = Config(
            shop.document | {"kafka": {"bootstrap.servers": link.url, "delivery.timeout.ms": 2000}}
        )
        with closing(Sender(config, lambda: None, name=None)) as sender:
            link.hang()
            with pytest.raises(KafkaException, match="no acknowledgement in 2 s"):
                sender.send([(b"lane", b"{}", [])])


@pytest.fixture
def make_child(tmp_path, monkeypatch):
    """It gives one sign of life, and then spins or sleeps."""
    (tmp_path / "silent.py").write_text(CHILD)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(child_process, "STOP_SECONDS", 0.1)
    with ExitStack() as cleanup:

        def make(how):
            child = child_process.Child(None, "silent", how)
            cleanup.callback(child.end)
            until(lambda: child.worked_for)
            return child

        yield make


@pytest.mark.parametrize("how", ["sleeps", "spins"])
def test_the_silence_of_a_wedged_child_counts(make_child, how):
    child = make_child(how)
    until(lambda: child.silence() > 1)


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux says which threads wait for a core")
def test_the_silence_of_a_starved_child_hardly_counts(make_child):
    starved, idle = make_child("spins"), make_child("sleeps")
    process = psutil.Process(starved._process.pid)
    process.nice(19)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
        try:
            for pid in (process.pid, rival.pid):
                os.sched_setaffinity(pid, [min(os.sched_getaffinity(0))])
            until(lambda: max(starved.silence(), idle.silence()) > 3)
            assert starved.silence() < idle.silence() / 3
        finally:
            rival.kill()
