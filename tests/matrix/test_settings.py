"""`[kafka]` settings either work in every role, or fail `check`."""

import pytest

from laneway.ops.checks import run_checks
from laneway.ops.requirements import require_compression
from laneway.ops.stack.kafka import RELEASES
from laneway.ops.stack.service import Site
from laneway.ops.stack.versions import numbers
from laneway.outbox.relays.debezium.properties import properties
from laneway.runtime import kafka, postgres
from laneway.runtime.errors import ConfigError, LanewayError
from laneway.schemas.config import Config
from tests.ops.test_check import set_topic
from tests.streams.control.test_security import park_and_requeue
from tests.support.waiting import until


def failures(shop):
    return {each.subject: each.messages[0] for each in run_checks(shop.config) if each.verdict == "failed"}


@pytest.mark.matrix
def test_the_consumer_protocol_runs_in_every_role_where_the_broker_has_it(shop):
    classic = {"heartbeat.interval.ms": 1000, "partition.assignment.strategy": "range"}
    for_producers = {"message.max.bytes": 5_000_000, "transactional.id": "another program's"}
    shop.document["kafka"] |= {"group.protocol": "consumer"} | classic | for_producers
    shop.init()
    if numbers(RELEASES.asked()) < (4,):
        assert "it needs Kafka 4.0 or later" in failures(shop)["kafka"]
        return
    assert failures(shop) == {}
    worker = shop.start()
    park_and_requeue(shop, 10)
    admin, group = kafka.admin(shop.config), shop.config.group("reporting")
    assert admin.describe_consumer_groups([group])[group].result().type.name == "CONSUMER"
    shop.cli("wait", "--timeout=100")
    assert worker.stop() == 0
    shop.cli("repartition", "--to=5", "--yes")


def test_check_names_a_setting_that_would_stop_a_role(shop):
    usual = shop.init().document["kafka"]
    for settings, message in [
        ({"max.in.flight": 10}, "`max.in.flight` must be set <= 5"),
        (
            {"max.poll.interval.ms": 3000, "session.timeout.ms": 6000},
            "`max.poll.interval.ms`must be >= `session.timeout.ms`",
        ),
        ({"session.timeout.ms": 600}, "within the brokers' limits"),
        ({"session.timeout.ms": 600, "group.protocol": "consumer"}, "the control agent cannot join"),
    ]:
        shop.document["kafka"] = usual | settings
        assert message in failures(shop)["kafka"]


def test_a_topic_that_asks_for_more_replicas_than_it_has_is_corrected(shop):
    set_topic(shop.init(), "min.insync.replicas", "2")
    until(lambda: "more than it has" in failures(shop).get("topics", ""))
    shop.init()
    until(lambda: failures(shop) == {})


def test_debezium_compresses_as_the_other_producers_do(shop):
    shop.document["kafka"]["compression.codec"] = "GZIP"
    with postgres.connect(shop.source, "test") as connection:
        assert properties(connection, shop.config)["producer.override.compression.type"] == "gzip"


@pytest.mark.quick
def test_event_hubs_is_sent_no_lz4():
    """Nothing here connects."""
    hub = {"bootstrap.servers": "shop.servicebus.windows.net:9093"}
    assert kafka.compression(hub) == "none"
    assert kafka.compression({"bootstrap.servers": "kafka:9092"}) == "lz4"
    require_compression(Config({"name": "shop", "kafka": hub | {"compression.type": "gzip"}}))
    with pytest.raises(ConfigError, match="Event Hubs refuses lz4"):
        require_compression(Config({"name": "shop", "kafka": hub | {"compression.codec": "lz4"}}))


@pytest.mark.quick
def test_a_stack_keeps_the_version_that_made_its_data(tmp_path, monkeypatch):
    site = Site(tmp_path, {}, "", {})
    monkeypatch.setenv(RELEASES.variable, "3.9.2")
    assert RELEASES.settle(site) == "3.9.2"
    (tmp_path / "data").mkdir()
    for asked, message in [("4.0.2", "is from version 3.9.2"), ("4", "whole version"), ("2.8.2", "or later")]:
        monkeypatch.setenv(RELEASES.variable, asked)
        with pytest.raises(LanewayError, match=message):
            RELEASES.settle(site)
    monkeypatch.delenv(RELEASES.variable)
    assert RELEASES.settle(site) == "3.9.2"
