"""What holds under every relay."""

import random
import threading

import pytest
from confluent_kafka.admin import NewPartitions

from laneway.outbox import publish
from laneway.outbox.capture import evidence
from laneway.outbox.relays import health
from laneway.outbox.relays.debezium import slot
from laneway.runtime import kafka
from laneway.runtime.errors import Halt, LanewayError
from laneway.schemas.events.wire import Decoder
from tests.outbox.source import first_copies
from tests.support.proxy import Proxy
from tests.support.waiting import until

PAYLOADS = ['{"tags": []}', '{"v": [1, 2.5]}', "{}", '{"n": 12345678901234567890.1234567890}', '{"é": "😀"}']


def relayed_ends(relayed):
    topic = kafka.describe_topic(relayed.config, relayed.admin, relayed.config.events_topic)
    query = "SELECT partition, next_offset FROM laneway.relayed WHERE topic_id = %s"
    return dict(relayed.db.execute(query, [topic.id]))


def test_both_relays_write_the_same_records_to_the_same_partitions(make_relayed):
    relayed = make_relayed("debezium", partitions=50, max_event_bytes="2MB")
    relayed.sql("CREATE TABLE files (id int PRIMARY KEY, body text)")
    relayed.install(File={"table": "files", "old_values": True})
    for id, payload in enumerate([*PAYLOADS, f'{{"n": {2**63}}}'] * 10):
        relayed.sql(
            "SELECT laneway.publish('note', %s::jsonb || jsonb_build_object('id', %s))", [payload, id]
        )
    trace = f"00-{'a' * 32}-{'b' * 16}-01"
    relayed.publish({"id": "ü"}, op="delete", tenant="007", metadata={"a": [1.0]}, traceparent=trace)
    relayed.publish({"id": 1}, metadata={})
    # Random, so that compression does not bring it under Kafka's default limits.
    relayed.publish({"id": 2, "text": random.Random(0).randbytes(990_000).hex()})
    relayed.sql(
        f"INSERT INTO files VALUES (2, 'é'); SELECT laneway.trace('{trace}'); UPDATE files SET body = ''"
    )
    relayed.sql("INSERT INTO files VALUES (1, repeat('x', 2000000))")
    rows = {
        version: bytes(payload)
        for version, payload in relayed.db.execute(
            "SELECT version, convert_to(payload, 'UTF8') FROM laneway.outbox"
        )
    }

    # No sweeper ran, so the built-in relay sends every row a second time.
    until(lambda: len(relayed.records()) >= len(rows))
    by_debezium = relayed.records()
    relayed.switch("builtin")
    relayed.start()
    places = {record[3:] for record in by_debezium}
    by_builtin = [record for record in relayed.drained() if record[3:] not in places]

    assert {r.version: r[:4] for r in by_debezium} == {r.version: r[:4] for r in by_builtin}
    assert {r.version: r.value for r in by_builtin} == rows
    decoder = Decoder(["note", "File"], relayed.config.max_event_bytes)
    *readable, oversized = (
        decoder.decode(r.key, r.value, list(r.headers.items()), 0, 0)
        for r in sorted(by_builtin, key=lambda r: r.version)
    )
    assert not any(hasattr(event, "code") for event in readable)
    assert [(e.change, e.changed, e.old, e.header("traceparent")) for e in readable[-3:]] == [
        (None, None, None, None),
        ("insert", None, None, None),
        ("update", ("body",), {"body": "é"}, trace),
    ]
    assert (oversized.code, oversized.type) == ("oversized", "File")
    assert [(e.key, e.tenant, e.header("traceparent")) for e in readable if e.deleted] == [
        ({"id": "ü"}, "007", trace)
    ]


def test_a_late_commit_arrives_and_a_rollback_does_not(relayed):
    relayed.start()
    late, undone = relayed.connect(), relayed.connect()
    first = publish(late, "note", {"id": 1})
    second = relayed.publish({"id": 2})
    publish(undone, "note", {"id": 3})
    undone.rollback()
    assert first_copies(relayed.drained()) == {"note:2": [second]}
    late.commit()
    records = relayed.drained()
    assert first_copies(records) == {"note:1": [first], "note:2": [second]}
    assert relayed_ends(relayed) == {record.partition: record.offset + 1 for record in records}
    for check in (health.check_capture, health.check_replication, health.check_connector, health.check_flow):
        check(relayed.config)
    assert health.backlog(relayed.config).relay_active


def test_an_outage_of_postgres_is_ridden_out(make_relayed, database):
    with Proxy(database) as proxy:
        relayed = make_relayed("builtin", postgres={"dsn": proxy.url})
        for kind in ("builtin", "wal", "debezium"):
            relayed.switch(kind)
            relayed.start()
            versions = [relayed.publish({"id": kind})]
            relayed.drained()
            proxy.refuse()
            versions += [relayed.publish({"id": kind}) for _ in range(3)]
            proxy.restore()
            assert first_copies(relayed.drained())[f"note:{kind}"] == versions
            relayed.stop()
        relayed.switch("builtin")
        relayed.document["postgres"]["dsn"] = database


def test_the_topic_is_deleted_and_created_again(relayed):
    relayed.start()
    relayed.publish({"id": 1})
    relayed.drained()
    config = relayed.config
    relayed.admin.delete_topics([config.events_topic])[config.events_topic].result()
    until(lambda: kafka.describe_topic(config, relayed.admin, config.events_topic) is None)
    versions = [relayed.publish({"id": 1}) for _ in range(3)]
    relayed.switch(config.relay.kind)
    versions.append(relayed.publish({"id": 1}))
    records = relayed.drained()
    assert first_copies(records) == {"note:1": versions}
    assert list(relayed_ends(relayed)) == [records[0].partition]
    assert relayed.sql("SELECT count(DISTINCT topic_id) FROM laneway.relayed") == 2


def test_a_changed_partition_count_halts(relayed):
    running, config = relayed.start(), relayed.config
    relayed.publish({"id": 1})
    relayed.drained()
    relayed.admin.create_partitions([NewPartitions(config.events_topic, 5)])[config.events_topic].result()
    with pytest.raises(Halt, match="has 5 partitions and the configuration says 3"):
        running.result(60)
    if config.relay.kind == "debezium":
        assert health.backlog(config).connector_state == "STOPPED"
    with pytest.raises(LanewayError, match="has 5 partitions instead of 3"):
        relayed.switch(config.relay.kind)


def test_switching_back_and_forth_under_load_keeps_lane_order(make_relayed):
    relayed = make_relayed("builtin")
    written, stop = {}, threading.Event()

    def write(seed):
        app, rng = relayed.connect(), random.Random(seed)
        while not stop.wait(0.01):
            id = rng.randrange(4)
            version = publish(app, "note", {"id": id})
            written.setdefault(f"note:{id}", []).append(version)
            app.commit()

    writers = [relayed.pool.submit(write, seed) for seed in range(2)]
    try:
        running = relayed.start()
        for kind in ("debezium", "builtin", "debezium", "builtin"):
            relayed.switch(kind)
            with pytest.raises(Halt, match=f"last set up '{kind}'"):
                running.result(60)
            marker = relayed.publish({"id": 9})
            written.setdefault("note:9", []).append(marker)
            running = relayed.start()
            until(lambda m=marker: not relayed.sql("SELECT 1 FROM laneway.outbox WHERE version = %s", [m]))
    finally:
        stop.set()
    for writer in writers:
        writer.result()
    assert first_copies(relayed.drained()) == written
    assert slot.find(relayed.db, relayed.config) is None
    assert relayed.connector().status().state == "MISSING"


def test_the_doubt_ends_if_forgotten_is_emptied_just_as_the_relay_reads_it(make_relayed, monkeypatch):
    relayed, hold = make_relayed("builtin"), evidence.hold

    def hold_and_empty(connection, *arguments):
        hold(connection, *arguments)
        connection.execute("DELETE FROM laneway.forgotten")

    monkeypatch.setattr(evidence, "hold", hold_and_empty)
    relayed.sql("""INSERT INTO laneway.forgotten VALUES (DEFAULT, 'note', NULL, '{"id":1}', 'note:1')""")
    relayed.publish({"id": 1})
    relayed.start()
    relayed.drained()
    assert relayed.evidence() == {"note forgotten": "weak"}
