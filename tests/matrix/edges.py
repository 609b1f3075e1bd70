"""Servers on either side of the minimum versions, and a promoted standby. Only `make matrix` runs these."""

from contextlib import ExitStack, closing, contextmanager, nullcontext

import psycopg
import pytest

from laneway.ops.stack import java, ports
from laneway.ops.stack.kafka import Kafka, classpath
from laneway.ops.stack.process import running
from laneway.ops.stack.service import HOST, Site
from tests.matrix.test_settings import failures
from tests.streams.control.test_security import park_and_requeue
from tests.support.deployment import Deployment, query
from tests.support.failover import Pair
from tests.support.waiting import until


@contextmanager
def with_zookeeper(version, folder):
    """The address of a broker that is too old for the local stack."""
    site = Site(folder, {"client": ports.pick(), "keeper": ports.pick()}, "", {})
    jars, address = classpath(version), f"{HOST}:{site.ports['client']}"
    keeper = {"dataDir": "keeper", "clientPortAddress": HOST, "clientPort": site.ports["keeper"]}
    site.override("keeper.properties", keeper | {"admin.enableServer": "false"})
    site.override(
        "broker.properties",
        {
            "zookeeper.connect": f"{HOST}:{site.ports['keeper']}",
            "listeners": f"PLAINTEXT://{address}",
            "log.dirs": "data",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 4,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 4,
        },
    )
    with ExitStack() as servers:
        for main, file, port in [
            ("org.apache.zookeeper.server.ZooKeeperServerMain", "./keeper.properties", "keeper"),
            ("kafka.Kafka", "broker.properties", "client"),
        ]:
            servers.enter_context(
                running(java.command(site, jars, main, file, flags=java.QUICK_START), site.log)
            )
            until(lambda port=port: ports.listening(site.ports[port]), 180, site.log.read_text)
        until(lambda: Kafka().ready(site), 180, site.log.read_text)
        yield address


@pytest.fixture
def shop_on(name, tmp_path, own_stack, redis_url):
    """It asks for `own_stack` so as to be closed before that."""
    with ExitStack() as cleanup:

        def make(source, reporting, broker):
            address = cleanup.enter_context(broker)
            made = Deployment(name, tmp_path, source, reporting, address, redis_url)
            return cleanup.enter_context(closing(made))

        yield make


def test_kafka_without_topic_ids_is_refused(make_database, shop_on, tmp_path):
    shop = shop_on(make_database(), make_database(), with_zookeeper("2.7.2", tmp_path))
    assert "use Kafka 2.8 or later" in shop.cli("init", expect=1).stderr
    assert shop.sql("SELECT to_regnamespace('laneway')") == [(None,)]
    assert "use Kafka 2.8 or later" in failures(shop)["kafka"]


def test_the_oldest_kafka_runs_every_role(make_database, shop_on, tmp_path):
    shop = shop_on(make_database(), make_database(), with_zookeeper("2.8.2", tmp_path)).init()
    assert failures(shop) == {}
    worker = shop.start()
    park_and_requeue(shop, 10)
    shop.cli("wait", "--timeout=100")
    assert shop.json("status")["targets"]["reporting"]["lag"] == 0
    assert worker.stop() == 0


def test_postgres_14_is_refused(own_stack, shop_on, kafka, monkeypatch):
    monkeypatch.setenv("LANEWAY_POSTGRES_VERSION", "14.23")
    env = own_stack("postgres").env()
    shop = shop_on(env["DATABASE_URL"], env["REPORTING_URL"], nullcontext(kafka))
    for command in (["init"], ["init", "--only=ledger"]):
        assert "15 or later" in shop.cli(*command, expect=1).stderr
    assert shop.sql("SELECT to_regnamespace('laneway')") == [(None,)]
    found = failures(shop)
    assert "15 or later" in found["source"]
    assert "15 or later" in found["ledger"]


def test_writes_go_on_after_a_standby_of_postgres_15_is_promoted(own_stack, shop_on, kafka, monkeypatch):
    monkeypatch.setenv("LANEWAY_POSTGRES_VERSION", "15.18")
    stack = own_stack("standby")
    pair = Pair(stack)
    pair.synchronise()
    databases = (pair.either(stack.env()[variable]) for variable in ("DATABASE_URL", "REPORTING_URL"))
    shop = shop_on(*databases, nullcontext(kafka))
    shop.init().start()
    shop.sql("CREATE UNLOGGED SEQUENCE unlogged")
    shop.sql("INSERT INTO orders VALUES (1, 1, 'before', 1), (2, 2, 'before', 2)")
    until(shop.reporting_is_equal)

    pair.fail_over()
    with pytest.raises(psycopg.Error, match="bad magic number"):  # The server does have the bug.
        query(shop.source, "SELECT nextval('unlogged')")
    shop.sql("UPDATE orders SET status = 'after' WHERE id = 1; DELETE FROM orders WHERE id = 2")
    shop.sql("""SELECT laneway.publish('note', '{"id": 7}')""")
    shop.cli("wait", "--timeout=100")
    assert shop.reporting_is_equal()
    assert (shop.cached(1)["status"], shop.cached(2), shop.cached(7, "note")) == ("after", None, {"id": 7})
    assert failures(shop) == {}
