import threading
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from laneway.ops import checks
from laneway.ops.cli.setup import report
from laneway.runtime import kafka
from laneway.sinks.redis.sink import RedisSink
from tests.ops.steps import NOTE, own_partitions
from tests.support.proxy import Proxy
from tests.support.waiting import until


def failures(laneway, expect=1):
    lines = laneway("check", expect=expect).stdout.splitlines()
    return dict(line.removeprefix("failed").strip().split(": ", 1) for line in lines if line[:6] == "failed")


def set_topic(shop, key, value):
    admin, entry = (
        kafka.admin(shop.config),
        ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET),
    )
    resource = ConfigResource(ResourceType.TOPIC, shop.config.events_topic, incremental_configs=[entry])
    admin.incremental_alter_configs([resource])[resource].result()


def test_check_installs_nothing_and_passes_after_init(relayed_shop, laneway):
    shop = relayed_shop
    found = failures(laneway)
    assert {"outbox", "ledger", "topics"} <= set(found)
    assert ("connector" in found) == (shop.config.relay.kind == "debezium")
    assert all("run `laneway init`" in message for message in found.values())
    assert shop.sql("SELECT to_regnamespace('laneway')") == [(None,)]
    shop.init()
    assert "skipped" not in shop.cli("check").stdout
    assert shop.report("TABLE history") == list(shop.redis.scan_iter(f"*{shop.name}*", 10_000)) == []


def test_each_broken_assumption_is_named_with_its_fix(shop, laneway):
    own_partitions(shop.init())
    shop.ledger("UPDATE laneway.owners SET state = 'halted', detail = 'a reason'")
    assert "warning ledger: the target cache has halted: a reason" in laneway("check").stdout

    shop.sql(NOTE)
    shop.sql("UPDATE laneway.outbox SET time = '2020-01-01T00:00:00Z'")
    shop.sql("ALTER TABLE orders DISABLE TRIGGER USER")
    shop.ledger("INSERT INTO laneway.migrations VALUES ('ledger', 999)")
    shop.report("DROP TABLE order_view")
    shop.document["targets"]["cache"]["url"] = "${A_VARIABLE_THAT_IS_NOT_SET}"
    set_topic(shop, "cleanup.policy", "compact")
    until(lambda: "set it to 'delete'" in failures(laneway).get("topics", ""))
    found = failures(laneway)
    assert "--role relay" in found["relay"]
    assert "laneway init" in found["capture"]
    assert "upgrade Laneway" in found["ledger"]
    assert "order_view" in found["target reporting"]
    assert "set the environment variable A_VARIABLE_THAT_IS_NOT_SET" in found["target cache"]

    set_topic(shop, "max.message.bytes", "1000")
    until(lambda: "too low for max_event_bytes" in failures(laneway)["topics"])
    shop.document["partitions"] = 5
    assert "4 partitions instead of 5" in failures(laneway)["topics"]
    shop.document["kafka"]["sasl.pasword"] = "x"
    assert "did you mean 'sasl.password'" in failures(laneway, expect=2)["topics"]
    del shop.document["kafka"]["sasl.pasword"]


def test_every_silent_server_is_named_and_no_password(shop, laneway, redis_url, monkeypatch):
    document, broker = shop.document, shop.document["kafka"]["bootstrap.servers"]
    with ExitStack() as stack:

        def silent(upstream):
            proxy = stack.enter_context(Proxy(upstream))
            proxy.hang()
            return proxy

        servers = {
            "source": silent(shop.source),
            "ledger": silent(shop.source),
            "topics": silent(broker),
            "connector": silent(broker),
            "target cache": silent(redis_url),
            "target reporting": silent(shop.reporting),
        }
        connect = f"http://me:c0nnect-secret@{servers['connector'].url}"
        monkeypatch.setitem(document, "relay", {"connect_url": connect})
        monkeypatch.setitem(document, "kafka", {"bootstrap.servers": servers["topics"].url})
        document |= {"postgres": {"dsn": servers["source"].url}, "ledger": {"dsn": servers["ledger"].url}}
        document["types"]["order"]["key"] = ["id"]
        document["targets"]["cache"]["url"] = servers["target cache"].url.replace("//", "//:r3dis-secret@")
        document["targets"]["reporting"]["dsn"] = servers["target reporting"].url
        found = failures(laneway)
    for subject, proxy in servers.items():
        assert f"127.0.0.1:{proxy.port}" in found[subject]
    assert "-secret" not in str(found)
    assert urlsplit(shop.source).password not in str(found)


def test_a_probe_that_hangs_is_given_up(shop, laneway, monkeypatch):
    shop.document["types"]["order"]["key"] = ["id"]
    released = threading.Event()
    monkeypatch.setattr(checks, "PROBE_SECONDS", 0.2)
    monkeypatch.setattr(RedisSink, "advice", lambda _: released.wait())
    assert "no answer in 0.2 s" in failures(laneway)["target cache"]
    released.set()


@pytest.mark.quick
def test_each_warning_is_counted(capsys):
    report([checks.Finding("ledger", "ok"), checks.Finding("topics", "warning", ["one", "two"])], False)
    assert capsys.readouterr().out.endswith("1 ok, 2 warning\n")


def test_a_wrong_configuration_exits_2_without_a_traceback(shop):
    shop.document["targets"]["cache"]["sink"] = "reddis"
    said = shop.cli("check", expect=2).stderr
    assert said.endswith("laneway.toml: targets.cache.sink: no sink 'reddis'; did you mean 'redis'?\n")
