import random
import secrets

import httpx
import psycopg
import pytest
from confluent_kafka import OFFSET_END, TopicPartition
from psycopg.conninfo import make_conninfo
from structlog.testing import capture_logs

from laneway.ops.topics import create_topics
from laneway.outbox import publish
from laneway.outbox.relays import health
from laneway.outbox.relays.debezium import slot
from laneway.runtime import kafka
from laneway.runtime.errors import Halt, LanewayError
from tests.outbox.source import first_copies
from tests.support.proxy import Proxy
from tests.support.waiting import until


@pytest.fixture
def relayed(make_relayed):
    """Debezium streams, and no sweeper runs."""
    made = make_relayed("debezium")
    made.versions = [made.publish({"id": 1})]
    until(made.records)
    return made


def publish_more(relayed):
    relayed.versions += [relayed.publish({"id": 1}) for _ in range(3)]


def confirmed(relayed):
    """Wait until Debezium has confirmed all the WAL there is now."""
    now = relayed.sql("SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint")
    until(lambda: (slot.find(relayed.db, relayed.config).confirmed or 0) > now)


def test_the_slot_advances_while_only_others_write_and_nothing_else_becomes_an_event(relayed, make_database):
    relayed.sql(
        "SELECT pg_logical_emit_message(true, 'other', 'x'), pg_logical_emit_message(false, 'o', 'y')"
    )
    confirmed(relayed)
    with psycopg.connect(make_database()) as other:
        other.execute("CREATE TABLE noise AS SELECT generate_series(1, 20000)")
    confirmed(relayed)
    publish_more(relayed)
    relayed.start()
    assert [record.version for record in relayed.drained()] == relayed.versions
    found = health.backlog(relayed.config)
    assert (found.count, found.connector_state) == (0, "RUNNING")
    assert found.retained_wal_bytes >= 0


def test_events_published_without_a_slot_arrive_from_the_outbox(relayed):
    confirmed(relayed)
    relayed.connector().stop()
    until(lambda: not slot.find(relayed.db, relayed.config).reader)
    name = slot.slot_name(relayed.config)
    relayed.sql("SELECT pg_drop_replication_slot(%s)", [name])
    with pytest.raises(LanewayError, match=f"slot {name} is missing; run `laneway init`"):
        health.check_replication(relayed.config)
    publish_more(relayed)
    relayed.sql("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [name])
    publish_more(relayed)
    relayed.connector().resume()
    relayed.start()
    publish_more(relayed)
    assert first_copies(relayed.drained()) == {"note:1": relayed.versions}


def test_a_slot_dropped_under_the_running_connector(relayed):
    relayed.start()
    confirmed(relayed)
    slot.drop(relayed.db, relayed.config)
    publish_more(relayed)
    until(lambda: slot.find(relayed.db, relayed.config))
    publish_more(relayed)
    assert first_copies(relayed.drained()) == {"note:1": relayed.versions}


@pytest.mark.parametrize(
    ("away", "back", "isolation"),
    [
        ("DROP TABLE laneway.outbox", "ADD TABLE laneway.outbox", "REPEATABLE READ"),
        ("SET (publish = 'update')", "SET (publish = 'insert, update')", "READ COMMITTED"),
    ],
    ids=["table", "inserts"],
)
def test_no_event_passes_one_that_the_publication_left_out(relayed, away, back, isolation):
    confirmed(relayed)
    alter, writer = f"ALTER PUBLICATION {slot.slot_name(relayed.config)} ", relayed.connect()
    writer.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
    other = publish(writer, "note", {"id": 2})  # It has seen the publication as it was.
    relayed.sql(alter + away)
    relayed.versions.append(relayed.publish({"id": 1}))
    relayed.sql(alter + back)
    relayed.versions.append(publish(writer, "note", {"id": 1}))
    writer.commit()
    until(lambda: relayed.connector().status().state == "FAILED" or len(relayed.records()) > 2)
    assert first_copies(relayed.records())["note:1"] == relayed.versions[:1]
    assert "publication is missing or was changed" in health.backlog(relayed.config).connector_error
    relayed.start()
    publish_more(relayed)
    assert first_copies(relayed.drained()) == {"note:1": relayed.versions, "note:2": [other]}


def test_no_event_passes_one_that_is_over_a_lowered_limit(relayed):
    connector = relayed.connector()
    relayed.start()
    relayed.limit_topic(10_000)
    until(lambda: connector.properties()["producer.override.max.request.size"] == "10000")
    assert connector.properties()["producer.override.max.in.flight.requests.per.connection"] == "1"
    confirmed(relayed)
    with relayed.db.transaction():
        relayed.versions.append(relayed.publish({"id": 1, "text": random.Random(0).randbytes(50_000).hex()}))
        publish_more(relayed)
    until(lambda: "RecordTooLarge" in connector.status().error)
    assert first_copies(relayed.records()) == {"note:1": relayed.versions[:1]}
    create_topics(relayed.config)
    assert first_copies(relayed.drained()) == {"note:1": relayed.versions}


def test_no_event_passes_one_that_a_broker_refuses_after_connect_has_queued_both(relayed):
    """No relay role runs, so the connector does not learn of the lower limit."""
    relayed.document["relay"]["connector"]["producer.override.transaction.timeout.ms"] = 5000
    relayed.switch("debezium")
    connector = relayed.connector()
    confirmed(relayed)
    relayed.limit_topic(10_000)
    with relayed.db.transaction():
        relayed.versions.append(relayed.publish({"id": 1, "text": random.Random(0).randbytes(50_000).hex()}))
        publish_more(relayed)
    until(lambda: "RecordTooLarge" in connector.status().error)
    connector.stop()
    assert first_copies(relayed.records()) == {"note:1": relayed.versions[:1]}
    create_topics(relayed.config)
    relayed.switch("debezium")
    relayed.start()
    assert first_copies(relayed.drained()) == {"note:1": relayed.versions}


def test_an_event_that_debezium_skipped_halts_until_init(relayed):
    confirmed(relayed)
    publish_more(relayed)
    until(lambda: len(relayed.records()) >= 4)
    everything = TopicPartition(relayed.config.events_topic, relayed.records()[0].partition, OFFSET_END)
    [deleted] = relayed.admin.delete_records([everything]).values()
    deleted.result()
    for _ in range(2):
        with pytest.raises(Halt, match=f"passed version {relayed.versions[0]}.*run `laneway init`"):
            relayed.start().result(60)
    with pytest.raises(LanewayError, match="passed version"):
        health.check_replication(relayed.config)
    with pytest.raises(LanewayError, match="connector is STOPPED"):
        health.check_connector(relayed.config)
    relayed.switch("debezium")
    relayed.start()
    assert first_copies(relayed.drained()) == {"note:1": relayed.versions}


def test_a_row_whose_record_the_sweeper_has_passed_is_found_again(relayed):
    """As after a crash with the row not yet visible. An open transaction hides later records as well."""
    (record,) = relayed.records()
    config = relayed.config
    topic = kafka.describe_topic(config, relayed.admin, config.events_topic)
    relayed.sql("INSERT INTO laneway.relayed VALUES (%s, %s, 1)", [topic.id, record.partition])
    killed = kafka.producer(
        config, {"transactional.id": config.name, "transaction.timeout.ms": 5000, "message.timeout.ms": 5000}
    )
    killed.init_transactions(30)
    killed.begin_transaction()
    killed.produce(config.events_topic, b"{}", record.key)
    killed.flush(30)
    publish_more(relayed)
    running = relayed.start()
    assert first_copies(relayed.drained()) == {"note:1": relayed.versions}
    assert not running.done()


def test_a_foreign_record_removes_no_row(relayed):
    relayed.connector().stop()
    unsent = relayed.publish({"id": 2})
    (genuine,) = relayed.records()
    producer = kafka.producer(relayed.config)
    forged = genuine.headers | {"ce_sequence": str(unsent)}
    for headers in (forged, forged | {"ce_id": "x,y"}, {"ce_sequence": "9" * 30}, {}, genuine.headers):
        producer.produce(relayed.config.events_topic, b"{}", genuine.key, headers=headers)
    producer.flush(30)
    relayed.start()
    until(lambda: relayed.waiting() < 2)
    relayed.stop()
    assert [row.version for row in relayed.take()] == [unsent]


def test_a_failed_task_is_restarted_and_a_deleted_connector_registered(relayed):
    connector = relayed.connector()
    relayed.limit_topic(10_000)
    relayed.versions.append(relayed.publish({"id": 1, "text": random.Random(0).randbytes(50_000).hex()}))
    until(lambda: connector.status().state == "FAILED")
    with pytest.raises(LanewayError, match=r"is FAILED .*RecordTooLarge"):
        health.check_connector(relayed.config)
    create_topics(relayed.config)
    with capture_logs() as logs:
        relayed.start()
        relayed.drained()
    assert any("restarting the failed" in entry["event"] for entry in logs)
    relayed.stop()
    connector.delete()
    publish_more(relayed)
    relayed.start()
    assert first_copies(relayed.drained()) == {"note:1": relayed.versions}


def test_the_source_is_created_again_under_a_running_connector(relayed):
    confirmed(relayed)
    relayed.sql("DROP SCHEMA laneway CASCADE")
    relayed.switch("debezium")
    publish_more(relayed)
    relayed.start()
    assert first_copies(relayed.drained()) == {"note:1": sorted(relayed.versions)}


def test_switching_to_builtin_while_connect_is_down_frees_the_wal(relayed, connect_url):
    with Proxy(connect_url) as proxy:
        proxy.refuse()
        relayed.document["relay"]["connect_url"] = proxy.url.replace("//", "//me:hunter22@")
        found = health.backlog(relayed.config)
        assert found.connector_state == "UNREACHABLE"
        assert "hunter22" not in found.connector_error
        relayed.switch("builtin")
    assert health.backlog(relayed.config).retained_wal_bytes is None
    relayed.document["relay"]["connect_url"] = connect_url
    connector = relayed.connector()
    until(lambda: connector.status().state == "FAILED")
    health.check_replication(relayed.config)
    del relayed.document["relay"]["connect_url"]
    relayed.switch("builtin")
    assert connector.status().state == "MISSING"


@pytest.mark.parametrize("name", [f"7.Shop-{secrets.token_hex(4)}-{'x' * 40}"], ids=["odd"])
def test_any_valid_name_works(relayed):
    (record,) = relayed.records()
    assert record.headers["ce_source"] == f"/laneway/{relayed.config.name}".encode()
    confirmed(relayed)


def test_connect_is_given_the_password_only_if_that_is_asked_for(relayed, connect_url):
    url = f"{connect_url}/connectors/{relayed.config.name}.outbox/config"
    assert relayed.db.info.password not in httpx.get(url).text

    role = f"{relayed.config.name}_role"
    relayed.sql(f"CREATE ROLE {role} SUPERUSER LOGIN PASSWORD 'one that Connect lacks'")
    dsn = relayed.document["postgres"]["dsn"]
    try:
        relayed.document["postgres"]["dsn"] = make_conninfo(dsn, user=role, password="one that Connect lacks")
        with pytest.raises(LanewayError, match=r"LANEWAY_POSTGRES_PASSWORD.*store_password = true"):
            relayed.switch("debezium")
        relayed.document["relay"]["store_password"] = True
        relayed.switch("debezium")
        assert httpx.get(url).json()["database.password"] == "one that Connect lacks"
    finally:
        relayed.document["postgres"]["dsn"] = dsn
        relayed.sql(f"REASSIGN OWNED BY {role} TO CURRENT_USER; DROP OWNED BY {role}; DROP ROLE {role}")
