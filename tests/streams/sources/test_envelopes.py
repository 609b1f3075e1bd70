"""Debezium's envelopes from each connector and converter, and as other tools pass them on."""

import base64
import io
import json
import uuid
from contextlib import closing

import fastavro
import pytest
from confluent_kafka.schema_registry import header_schema_id_serializer
from confluent_kafka.schema_registry.common.serde import SchemaId
from confluent_kafka.serialization import SerializationContext

from laneway.schemas.avro.registry import RegistryUnavailable
from laneway.schemas.config import Config
from laneway.streams.sources.decoder import SourceDecoder
from tests.streams.sources.steps import UNCHANGED, config_for, read, record
from tests.support.registry import FakeRegistry

pytestmark = pytest.mark.quick

BARE = {"format": "debezium", "remember": False}
PLAIN = BARE | {"encodings": {"*": "plain"}}
MONGODB = BARE | {"key": ["_id"]}
INSERT = {"op": "c", "before": None, "after": {"id": 7}}
OID = "65a1b2c3d4e5f60718293a4b"
UUID = uuid.UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")
UUID_64 = base64.b64encode(UUID.bytes).decode()


def named(kind, name, **more):
    return {"type": kind, "connect.name": name, **more}


def struct(name, **fields):
    optional = [{"name": field, "type": ["null", kind], "default": None} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": optional}


MONEY = {"logicalType": "decimal", "precision": 64, "scale": 2, "connect.parameters": {"scale": "2"}}
VARIABLE = struct("Scaled", scale="int", value="bytes") | {
    "connect.name": "io.debezium.data.VariableScaleDecimal"
}
#: Each column's Avro type, what is stored, and what it becomes.
COLUMNS = {
    "id": ("long", 7, "7"),
    "price": (named("bytes", "org.apache.kafka.connect.data.Decimal", **MONEY), b"\xff\x38", "-2.00"),
    "amount": (VARIABLE, {"scale": 1, "value": b"\x0f"}, "1.5"),
    "amounts": (
        {"type": "array", "items": ["null", "Scaled"]},
        [{"scale": 0, "value": b"\1"}, None],
        "[1,null]",
    ),
    "far": (named("int", "org.apache.kafka.connect.data.Date", logicalType="date"), 3789391, '"12345-01-01"'),
    "took": (named("long", "io.debezium.time.MicroTime"), -5400 * 10**6, '"-01:30:00"'),
    "at": ({"type": "long", "logicalType": "timestamp-micros"}, 1, '"1970-01-01T00:00:00.000001"'),
    "doc": (named("string", "io.debezium.data.Json"), '{"a":1.10}', '{"a":1.10}'),
    "ratio": ("float", 0.1, "0.1"),
    "most": ("float", 3.4028234663852886e38, "3.4028235E+38"),
    "odd": ("double", float("-inf"), '"-Infinity"'),
    "blob": ("bytes", b"\0\xff", '"\\\\x00ff"'),
    "note": ("string", None, "null"),
}
ROW = struct("Value", **{name: each[0] for name, each in COLUMNS.items()})
ENVELOPE, KEY = struct("Envelope", before=ROW, after="Value", op="string"), struct("Key", id="long")


@pytest.fixture
def registry():
    with closing(FakeRegistry()) as server:
        yield server


def reader_of(registry, **source):
    document = config_for(**source)._document | {"schema_registry": {"url": registry.url}}
    return closing(SourceDecoder(Config(document), "cache", 1))


def avro(registry, framing, offset, key, value):
    """A record whose schemas are registered anew, so that their ids differ from any before."""
    parts, headers = [], []
    for side, schema, datum in (("key", *key), ("value", *value)):
        number = registry.add(side, schema)
        fastavro.schemaless_writer(body := io.BytesIO(), schema, datum)
        id, body = SchemaId("AVRO", number, str(uuid.UUID(int=number))), body.getvalue()
        if datum is None:
            body = None
        elif framing == "prefix":
            body = id.id_to_bytes() + body
        elif framing == "id in a header":
            headers.append((f"__{side}_schema_id", id.id_to_bytes()))
        else:
            body = header_schema_id_serializer(body, SerializationContext("items", side, headers), id)
        parts.append(body)
    return record(parts[1], parts[0], offset)._replace(headers=headers)


@pytest.mark.parametrize("framing", ["prefix", "id in a header", "GUID in a header"])
def test_the_avro_converter_gives_the_rows_of_the_json_converter(registry, framing):
    row, key = {name: each[1] for name, each in COLUMNS.items()}, (KEY, {"id": 7})
    values = [
        (ENVELOPE, {"op": "c", "after": row}),
        (ENVELOPE, {"op": "u", "after": row | {"blob": UNCHANGED.encode()}}),
        (ENVELOPE, {"op": "d", "before": row}),
        ("null", None),
    ]
    records = [avro(registry, framing, offset, key, value) for offset, value in enumerate(values)]
    with reader_of(registry, **BARE) as reader:
        registry.failure = 503
        with pytest.raises(RegistryUnavailable):
            reader.read(records)
        registry.failure = None
        events = created, unchanged, deleted, tombstone = reader.read(records)
    assert created.payload.decode() == "{" + ",".join(f'"{n}":{it[2]}' for n, it in COLUMNS.items()) + "}"
    assert (unchanged.code, deleted.deleted, tombstone.deleted) == ("unavailable_value", True, True)
    assert len({(each.lane, each.record) for each in events}) == 1
    assert [name for name, _ in created.headers if "schema_id" in name] == []

    plain = avro(registry, framing, 0, ({"type": "long"}, 7), (struct("Item", n="int"), {"n": 1}))
    with reader_of(registry, format="avro", key_from="key", key_format="avro") as reader:
        assert reader.read([plain])[0].payload == b'{"id":7,"n":1}'


def test_a_schema_that_cannot_be_used_is_the_records_fault(registry):
    other = registry.add("other", "{}", schemaType="JSON").to_bytes(4)
    causes = {
        "is JSON, not Avro": (b"\0" + other + b"{}", []),
        "as-confluent": (b"\0" + (5).to_bytes(8), []),
        "Apicurio's own format": (b"\2", [("apicurio.value.globalId", (5).to_bytes(8))]),
        "neither an id nor a GUID": (b"\2", [("__value_schema_id", b"5")]),
        "no schema with the id 00000000-": (b"\2", [("__value_schema_id", b"\1" + (9).to_bytes(16))]),
    }
    with reader_of(registry, **PLAIN) as reader:
        for cause, (value, headers) in causes.items():
            assert cause in reader.read([record(value, {"id": 7})._replace(headers=headers)])[0].reason
    assert "set [schema_registry]" in read(record(b"\0\0\0\0\1\2", {"id": 7}), **BARE).reason


@pytest.mark.parametrize(
    ("microseconds", "text"),
    [(30 * 3600 * 10**6, "30:00:00"), (-5400 * 10**6, "-01:30:00"), (-1, "-00:00:00.000001")],
)
def test_a_time_of_mysql_is_a_duration(microseconds, text):
    one = record({"op": "c", "after": {"id": 7, "took": microseconds}}, {"id": 7})
    assert read(one, **BARE, encodings={"id": "plain", "took": "time_us"}).data["took"] == text


def mongodb(operation, id, after=None, **more):
    text = after if after is None or isinstance(after, str) else json.dumps(after)
    envelope = {"op": operation, "after": text, "source": {"connector": "mongodb"}, **more}
    return record(envelope if operation else None, {"id": json.dumps(id)})


@pytest.mark.parametrize(
    ("in_key", "in_document", "id"),
    [
        ({"$oid": OID}, {"$oid": OID}, OID),
        (2**40, {"$numberLong": str(2**40)}, 2**40),
        ("7", "7", "7"),
        ({"$date": "1970-01-01T00:00:01.5Z"}, {"$date": 1500}, "1970-01-01T00:00:01.5+00:00"),
        ({"$binary": {"base64": UUID_64, "subType": "04"}}, {"$binary": UUID_64, "$type": "04"}, str(UUID)),
        ({"b": 1, "a": "x"}, {"b": {"$numberLong": "1"}, "a": "x"}, '{"b":1,"a":"x"}'),
    ],
)
def test_a_document_of_mongodb_is_one_record_in_its_key_and_its_value(in_key, in_document, id):
    insert = mongodb("c", in_key, {"_id": in_document})
    events = [read(each, **MONGODB) for each in (insert, mongodb("d", in_key), mongodb(None, in_key))]
    events.append(read(insert, **MONGODB, key_from="value"))
    assert [(each.key, each.data, each.deleted) for each in events] == [
        ({"_id": id}, {"_id": id}, deleted) for deleted in (False, True, True, False)
    ]


def test_extended_json_becomes_plain_json():
    text = """{"_id": 1, "price": {"$numberDecimal": "1.10"}, "odd": [NaN, {"$numberDouble": "-Infinity"}],
        "in": {"far": {"$date": {"$numberLong": "327403382400000"}},
        "raw": {"$binary": "AP8=", "$type": "00"}},
        "like": {"$regex": "^a", "$options": "i"}, "body": "__debezium_unavailable_value"}"""
    assert read(mongodb("u", 1, text), **MONGODB).payload == (
        b'{"_id":1,"price":1.10,"odd":["NaN","-Infinity"],"in":{"far":"12345-01-01T00:00:00+00:00",'
        b'"raw":"\\\\x00ff"},"like":{"$regex":"^a","$options":"i"},"body":"__debezium_unavailable_value"}'
    )
    partial = read(mongodb("u", 1, updateDescription={"updatedFields": '{"a": 1}'}), **MONGODB)
    assert "capture.mode" in partial.reason
    assert partial.record, "so that a whole document, or the delete, heals its lane"
    assert "extended JSON" in read(mongodb("c", 1, '{"a": {"$numberLong": "x"}}'), **MONGODB).reason
    assert 'key = ["_id"]' in read(mongodb("c", 1, {"_id": 1}), **BARE).reason
    assert "without _id" in read(record(INSERT, {"id": "7"}), **PLAIN, key=["_id"]).reason


@pytest.mark.parametrize("wrapper", [{}, {"schema": None}, {"schemaId": 5}])
def test_a_wrapper_that_has_lost_its_schema_is_read(wrapper):
    key = wrapper | {"payload": {"id": 7}}
    assert read(record(wrapper | {"payload": INSERT}, key), **PLAIN).payload == b'{"id":7}'
    assert read(record(wrapper | {"payload": None}, key), **PLAIN).deleted
    assert read(record(None, {"payload": 7}), **PLAIN, key=["payload"]).key == {"payload": 7}


def test_json_that_was_once_avro_is_read_despite_its_headers():
    stale = {"__key_schema_id": "\0\0\0\0\1", "apicurio.value.globalId": "1"}
    event = read(record(INSERT, {"id": 7}, **stale), **PLAIN)
    assert (event.payload, event.lane) == (b'{"id":7}', read(record(INSERT, {"id": 7}), **PLAIN).lane)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (b"Struct{after=Struct{id=7},op=c}", "StringConverter"),
        (json.dumps(INSERT), "encoded it a second time"),
        (b"", "is empty"),
        (b'{"op": "c", "after"', "not JSON"),
        (b"\x08\x07", "neither a JSON object nor Avro"),
        ({"id": 7, "op": "c", "__deleted": "false"}, "transform unwraps it"),
        ({"source": {}, "ddl": "DROP TABLE t", "tableChanges": []}, "change of schema"),
        ({"status": "END", "id": "5", "event_count": 1}, "transaction's boundary"),
        ({"ts_ms": 1}, "heartbeat"),
        ({"specversion": "1.0", "data": INSERT}, "CloudEvent"),
        ({"data": [], "type": "INSERT", "isDdl": False}, "Canal"),
        ({"data": {}, "type": "insert", "database": "d", "table": "t"}, "Maxwell"),
        (INSERT | {"op": "x"}, "none of c, u"),
        (INSERT | {"after": None}, "`after` is not a row"),
    ],
)
def test_a_refusal_names_what_the_record_is(value, cause):
    assert cause in read(record(value, {"id": 7}), **PLAIN).reason
