"""Erasure of a foreign topic's record, and what compaction takes from such a topic."""

from confluent_kafka.cimpl import NewTopic

from laneway.runtime import kafka
from laneway.streams.topics.offsets import Offsets
from tests.streams.doubts.steps import handler
from tests.streams.effects.rig import http_target
from tests.streams.jobs.repair.test_erase import mentions
from tests.streams.sources.steps import UNCHANGED, raw
from tests.streams.sources.test_envelopes import OID, avro, registry, struct  # noqa: F401
from tests.streams.sources.test_worker import source
from tests.support.crm import Crm
from tests.support.waiting import until

DEBEZIUM = {"format": "debezium", "encodings": {"*": "plain"}}
PRIVATE = "private" * 300


def change(id, op="u", headers=(), **row):
    envelope = {"op": op, "before" if op == "d" else "after": {"id": id, **row}}
    return raw({"id": id}), raw(envelope | {"source": {"connector": "postgresql", "lsn": 9}}), list(headers)


def test_a_row_of_a_debezium_topic_leaves_every_target_and_the_ledger(shop, laneway):
    topic = source(shop, "row", partitions=1, key_from="value", null_value="skip", **DEBEZIUM)
    shop.document["targets"]["reporting"] |= {"types": ["row"], "heal": False}
    erase = ("erase", "--type=row", "--key=1", "--yes")
    with Crm() as crm:
        shop.document["targets"]["crm"] = http_target(crm.url, "row") | {"start": "earliest"}
        worker = shop.init().start("lanes")
        assert "retains no record" in laneway(*erase, expect=2).stderr
        row = {"customer_id": 1, "status": PRIVATE}
        moved = [change(0, "c", total=0, **row), change(0, "d", [("__debezium.newkey", b"1")])]
        moved += [change(1, "c", [("__debezium.oldkey", b"0")], **row | {"total": 1, "status": UNCHANGED})]
        other = change(2, total=2, customer_id=1, status="other" * 300)
        shop.produce([*moved, other, change(1, total=-1, **row)], topic)
        until(lambda: shop.dead() and (shop.cached(1, "row") or {}).get("total") == -1)
        refusal = laneway(*erase, "--keep-row", expect=2).stderr
        assert f"{topic} is an upsert, at offset 4 of partition 0" in refusal

        # The first names no record, and parks the delete in each target that does not heal.
        broken = raw({"id": 1}), b'{"status": "private', []
        shop.produce([broken, change(1, "d", total=-1, **row)], topic)
        until(lambda: shop.held() == 7)
        assert mentions(shop, "private") == {"held", "dead_letters", "large_values"}
        assert "2 held events, 1 dead letters" in laneway(*erase[:-1], "--dry-run").stdout
        assert shop.held() == 7

        laneway("erase", "--type=row", "--key=0", "--yes")
        report = laneway(*erase, "--json").json
        assert {name: each["state"] for name, each in report["targets"].items()} == dict.fromkeys(
            ("row", "reporting", "crm"), "erased"
        )
        assert [call.action for call in crm.calls].count("delete") == 2
        assert (shop.cached(1, "row"), shop.report("SELECT id FROM order_view")) == (None, [(2,)])
        assert (mentions(shop, "private"), mentions(shop, "otherother")) == (set(), {"large_values"})
        assert [each["topic"] for each in report["kafka"]] == [topic, f"{shop.name}.dlq"]

        worker.stop()
        heard = handler(shop, types="row")
        shop.start("lanes")
        laneway("wait", "--timeout=100")
        assert heard() == [0, 1, 2], "it gets the deletes alone"
        laneway("backfill", "--target=handler")
        assert heard() == [0, 0, 1, 1, 2, 2]
        assert mentions(shop, "private") == set()
        shop.produce([change(1, total=5, customer_id=1, status="later")], topic)
        until(lambda: shop.cached(1, "row"))


def test_a_shared_lane_loses_one_tenants_record_under_any_versions(shop, laneway):
    topic = source(shop, "doc", partitions=1, key_format="text", tenant="header:shop")
    shop.document["targets"]["doc"]["key"] = shop.name + ":{tenant}:{id}"
    a, b = [("shop", b"a")], [("shop", b"b")]
    shop.produce([(b"7", raw({"id": "7"}), a), (b"7", raw({"id": "7"}), b), (b"7", None, a)], topic)
    worker = shop.init().start("lanes", targets=["doc"])
    erase = ("erase", "--type=doc", "--key=7", "--yes")
    assert "give --tenant" in laneway(*erase, expect=2).stderr
    assert "is an upsert" in laneway(*erase, "--tenant=b", expect=2).stderr
    assert laneway(*erase, "--tenant=a", "--json").json["key"] == {"id": "7"}
    assert (shop.cached(7, "a"), shop.cached(7, "b")) == (None, {"id": "7"})

    worker.stop()
    shop.document["sources"]["doc"]["epoch"] = 1
    heard = handler(shop, types="doc")
    shop.start("lanes", targets=["handler"])
    laneway("wait", "--timeout=100", "--target=handler")
    assert heard() == [7, 7], "the other tenant's record, and the delete"


def test_a_collection_in_avro_is_projected_requeued_and_erased(shop, laneway, registry):  # noqa: F811
    def send(op, after=None):
        key = struct("Key", id="string"), {"id": raw({"$oid": OID}).decode()}
        source = struct("Source", connector="string")
        value = struct("Envelope", op="string", after="string", source=source)
        datum = {"op": op, "after": after, "source": {"connector": "mongodb"}}
        shop.produce([avro(registry, "GUID in a header", 0, key, (value, datum))[:3]], topic)

    topic = source(shop, "doc", partitions=1, format="debezium", key="_id")
    shop.document["targets"]["doc"]["key"] = shop.name + ":doc:{_id}"
    worker = shop.init().start("lanes", targets=["doc"])
    send("c", '{"text": "private", "n": {"$numberLong": "5"}}')
    until(shop.dead)
    worker.stop()
    shop.document["schema_registry"] = {"url": registry.url}
    shop.resolve("requeued")
    shop.start("lanes", targets=["doc"])
    assert until(lambda: shop.cached(OID, "doc")) == {"_id": OID, "text": "private", "n": 5}
    send("d")
    assert mentions(shop, "private") == {"dead_letters"}
    laneway("erase", "--type=doc", f"--key={OID}", "--yes")
    assert (shop.cached(OID, "doc"), mentions(shop, "private")) == (None, set())


def test_a_value_whose_change_was_compacted_away_is_not_filled_in(shop, laneway):
    topic = source(shop, "row", partitions=0, **DEBEZIUM)
    eager = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    admin = kafka.admin(shop.config)
    admin.create_topics([NewTopic(topic, 1, 1, config=eager)])[topic].result()
    offsets = until(lambda: (it := Offsets(shop.config, "row")).describe() and it)
    old, new = "old" * 700, "new" * 700
    shop.produce([change(1, body=old), change(2, body=old)], topic)
    worker = shop.init().start("lanes", targets=["row"])
    laneway("wait", "--timeout=100", "--target=row")
    worker.stop()

    shop.produce([change(1, body=new), change(1, body=UNCHANGED, n=1)], topic)

    def compacted():
        shop.produce([change(3)], topic)  # The open segment is never cleaned.
        return offsets.first_records({0: 2})[0].offset() == 3

    until(compacted, 100)
    shop.start("lanes", targets=["row"])
    until(lambda: shop.dead() or shop.cached(1, "row").get("n"))
    assert shop.ledger("SELECT error_code FROM laneway.dead_letters") == [("unavailable_value",)]
    shop.resolve("requeued")
    until(lambda: len(shop.ledger("TABLE laneway.dead_letters")) == 2)

    # What is written after the gap was seen cannot have caused it.
    shop.produce([change(2, body=UNCHANGED, n=1), change(1, body=new, n=2)], topic)
    until(lambda: shop.cached(1, "row").get("n") == 2 and shop.cached(2, "row").get("n"))
    assert (shop.cached(1, "row")["body"], shop.cached(2, "row")["body"]) == (new, old)


def test_the_delete_of_an_erased_row_loses_its_old_values(shop, laneway):
    topic = source(shop, "row", partitions=1, old_values=True, **DEBEZIUM)
    shop.init().start("lanes")
    shop.produce([change(id, op, status="private") for id in (1, 2) for op in "cd"], topic)
    laneway("erase", "--type=row", "--key=1", "--yes")
    with Crm() as crm:
        hook = {"url": f"{crm.url}/hooks", "secret": "c2VjcmV0" * 4}
        target = {"sink": "http", "types": "row", "start": "earliest", "on": "delete", "webhook": hook}
        shop.document["targets"]["hook"] = target
        shop.init().start("lanes", targets=["hook"])
        until(lambda: len(crm.calls) == 2)
        olds = {call.data["key"]["id"]: call.data.get("old") for call in crm.calls}
    assert olds == {1: None, 2: {"id": 2, "status": "private"}}
