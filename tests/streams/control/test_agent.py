"""The control agent on real servers, with commands sent as another team's program would send them."""

import json
import os
import signal
import threading
from contextlib import closing

import psutil
import psycopg
import pytest
from confluent_kafka import Consumer, Producer
from structlog.testing import capture_logs

from laneway.ops.topics import create_topics
from laneway.runtime import kafka
from laneway.schemas.commands import Command
from laneway.schemas.commands.wire import is_avro, read_receipt, write_command
from laneway.streams.control import host
from laneway.streams.control.client import send_command
from laneway.streams.ledger.commands import PAGE_IDS
from tests.streams.control.letters import give_up, order
from tests.support.proxy import Proxy
from tests.support.waiting import until


def text(id, command="requeue", **fields):
    return json.dumps({"id": id, "command": command, **(fields or {"all": True})}).encode()


def send(shop, *values):
    shop.produce([(None, value, []) for value in values], shop.config.admin_topic)


def receipts(shop, count):
    return [read_receipt(record.value()) for record in shop.read(shop.config.results_topic, count)]


def answered(shop, id):
    """The receipts so far, once that of `id` is among them."""
    return until(lambda: (found := receipts(shop, 1)) and id in [each.id for each in found] and found)


def ask(shop, id):
    return send_command(shop.config, Command(id=id, command="requeue", all=True), 60)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_every_record_is_answered_in_order_and_in_its_own_encoding(shop, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(home)
    config = shop.init().config
    give_up(config, [order(1), order(2)])
    producer = Producer(config.kafka | {"transactional.id": shop.name})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(config.admin_topic, text("rolled back", "discard"))
    producer.flush(30)
    producer.abort_transaction(30)
    avro = write_command(Command(id="a", command="requeue", all=True))
    bad = [None, b"\xff", text("typo", select={"targt": "cache"}), avro[:2] + bytes(8) + avro[10:]]
    send(shop, *bad, text("a"), avro, text("a", "discard"))
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        producer = Producer(config.kafka | {"compression.type": codec, "linger.ms": 0})
        producer.produce(config.admin_topic, text(codec) + b" " * 5000)
        assert producer.flush(30) == 0

    worker = shop.start("control")  # Only now.
    records = shop.read(config.results_topic, 11)
    found = [read_receipt(record.value()) for record in records]
    assert [(each.id, each.status, each.matched) for each in found] == [
        *[(id, "refused", 0) for id in (None, None, "typo", "a")],
        *[("a", "done", 2), ("a", "done", 2), ("a", "conflict", 0)],
        *[(codec, "done", 0) for codec in ("gzip", "snappy", "lz4", "zstd")],
    ]
    assert [index for index, record in enumerate(records) if is_avro(record.value())] == [3, 5]
    assert [record.key() for record in records[1:4]] == [f"{config.admin_topic}@3".encode(), b"typo", b"a"]
    assert json.loads(records[4].value()) == {"id": "a", "status": "done", "matched": 2}
    until(lambda: shop.committed("_control") == {0: 13})

    [child] = psutil.Process(worker.process.pid).children()
    assert not [each for each in child.net_connections() if each.status == psutil.CONN_LISTEN]
    assert shop.source not in " ".join(child.cmdline())
    assert worker.stop() == 0
    assert is_gone(child)
    assert not list(home.iterdir())
    topics = {topic for topic in kafka.admin(config).list_topics(timeout=30).topics if shop.name in topic}
    assert topics - {config.resolved_topic, config.erasures_topic} == {
        config.events_topic,
        config.dlq_topic,
        config.admin_topic,
        config.results_topic,
    }
    assert {json.loads(line)["level"] for line in worker.log.splitlines()} == {"info"}


def test_a_successor_finishes_the_command_of_a_killed_worker(shop):
    config = shop.init().config
    give_up(config, [order(id) for id in range(PAGE_IDS)], target="cache")
    give_up(config, [order(id) for id in range(10)])
    first = shop.start("control")
    with psycopg.connect(shop.source) as blocker:  # Holds up the second page.
        blocker.execute("SELECT FROM laneway.dead_letters WHERE id = %s FOR UPDATE", [shop.dead()[-1]])
        send(shop, text("big", "discard"))
        until(lambda: len(shop.dead()) == 10)
        [child] = psutil.Process(first.process.pid).children()
        first.send(signal.SIGKILL)
        shop.start("control")
        until(lambda: is_gone(child))
        shop.ledger(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND wait_event_type = 'Lock'"
        )
        give_up(config, [order(-1)], target="cache")
    [receipt] = receipts(shop, 1)
    assert (receipt.status, receipt.matched) == ("done", PAGE_IDS + 10)
    assert [letter["subject"] for letter in shop.json("dlq", "list")] == ['{"id":-1}']


def test_commands_outlast_a_ledger_outage_and_a_rebalance_within_it(shop):
    shop.init()
    with Proxy(shop.source) as proxy:
        shop.document["ledger"] = {"dsn": proxy.url}
        first = shop.start("control")
        first.logs("control agent is active")
        proxy.refuse()
        ids = [f"c{n}" for n in range(40)]  # More than Faust's buffer holds.
        send(shop, *map(text, ids))
        first.logs("a command waits")
        as_faust = {"group.id": shop.config.group("_control"), "enable.auto.commit": False}
        as_faust["bootstrap.servers"] = shop.config.kafka["bootstrap.servers"]
        # A member that joins and leaves makes Faust drop its buffer, and hands the partition back.
        with closing(Consumer(as_faust)) as visitor:
            joined = []
            visitor.subscribe([shop.config.admin_topic], on_assign=lambda *_: joined.append(True))
            until(lambda: (visitor.poll(0.1), joined)[1])
        proxy.restore()
        found = answered(shop, ids[-1])
        assert list(dict.fromkeys(each.id for each in found)) == ids
        until(lambda: shop.committed("_control") == {0: 40})


LOSSY_FAUST = """
import sys
if sys.orig_argv[-1].endswith("control.child"):
    from faust.transport.consumer import Consumer
    fetch = Consumer.getmany
    async def getmany(self, timeout):
        async for partition, message in fetch(self, timeout):
            if message.offset in (2, 5):
                yield partition, message
    Consumer.getmany = getmany
"""


def test_commands_that_faust_drops_are_answered_once_and_in_order(shop, tmp_path):
    """A rebalance makes it drop records now and then. Here it drops the first, the last and some between."""
    (tmp_path / "sitecustomize.py").write_text(LOSSY_FAUST)
    shop.environment["PYTHONPATH"] = str(tmp_path)
    ids = [f"c{n}" for n in range(8)]
    send(shop.init(), *map(text, ids))
    shop.start("control")
    until(lambda: shop.committed("_control") == {0: 8})
    assert [each.id for each in receipts(shop, 8)] == ids


@pytest.fixture
def hosted(shop, monkeypatch):
    """The role on a thread of this process, with little patience. Yields what it logs."""
    monkeypatch.setattr(host, "SILENCE_SECONDS", 5)
    monkeypatch.setattr(host, "STOP_SECONDS", 1)
    shop.document["kafka"]["session.timeout.ms"] = 3000
    stop = threading.Event()
    thread = threading.Thread(target=host.run_control, args=(shop.init().config, stop))
    with capture_logs() as logs:
        thread.start()
        yield logs
        stop.set()
        thread.join()


def test_a_hung_agent_is_replaced_and_new_topics_are_read_from_their_start(shop, hosted):
    assert [ask(shop, id).status for id in "abc"] == ["done"] * 3
    [child] = [  # `as_dict` gives no command line for what an earlier test has left unreaped.
        each
        for each in psutil.Process().children()
        if f"{host.__package__}.child" in (each.as_dict(["cmdline"])["cmdline"] or ())
    ]
    os.kill(child.pid, signal.SIGSTOP)
    assert ask(shop, "d").status == "done"
    assert any("no sign of life" in entry.get("reason", "") for entry in hosted)

    config = shop.config
    admin = kafka.admin(config)
    for answer in admin.delete_topics([config.admin_topic, config.results_topic]).values():
        answer.result()
    until(lambda: kafka.describe_topic(config, admin, config.results_topic) is None)
    create_topics(config)
    assert ask(shop, "e").status == "done"
