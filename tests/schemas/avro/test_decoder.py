"""We read what Apache Avro's library writes."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from laneway.schemas.avro.decoder import AvroDecoder, Undecodable
from laneway.schemas.avro.registry import RegistryUnavailable
from laneway.schemas.avro.schema import BadSchema
from laneway.schemas.config.settings import RegistrySettings
from tests.schemas.avro.apache import confluent_header, logical, record, single_object_header, write

pytestmark = pytest.mark.quick

MONEY = logical("bytes", "decimal", precision=38, scale=2)
SMALL = record(id="int", note="string")
ONE = write(SMALL, {"id": 1, "note": "é"})


def test_values_become_exact_json(save):
    schema = record(
        id="long",
        total=MONEY,
        at=logical("long", "timestamp-micros"),
        day=logical("int", "date"),
        clock=logical("long", "time-micros"),
        blob="bytes",
        ratios={"type": "array", "items": "double"},
        more={"type": "map", "values": ["null", "string"]},
    )
    datum = {
        "id": 2**63 - 1,
        "total": Decimal("-123456789012345678901234567890123456.70"),
        "at": datetime(2026, 1, 2, 3, 4, 5, 678901, UTC),
        "day": date(1969, 12, 31),
        "clock": time(23, 59, 59, 1),
        "blob": b"\0\xff",
        "ratios": [0.1, float("nan"), float("-inf")],
        "more": {"a": None},
    }
    assert AvroDecoder(save(schema)).decode(single_object_header(schema) + write(schema, datum)) == (
        b'{"id":9223372036854775807,"total":-123456789012345678901234567890123456.70,'
        b'"at":"2026-01-02T03:04:05.678901+00:00","day":"1969-12-31","clock":"23:59:59.000001",'
        b'"blob":"\\\\x00ff","ratios":[0.1,"NaN","-Infinity"],"more":{"a":null}}'
    )


def test_an_older_writer_is_resolved_to_the_reader_in_both_framings(save, registry):
    reader = save(record(id="long", fee=(MONEY, "\u0001"), day=(logical("int", "date"), 1)))
    decoder = AvroDecoder(reader, RegistrySettings(url=registry.url), writers=[save(SMALL, "old.avsc")])
    for header in single_object_header(SMALL), *[confluent_header(registry.add("s", SMALL))] * 2:
        assert decoder.decode(header + ONE) == b'{"id":1,"fee":0.01,"day":"1970-01-02"}'
    assert registry.requests == ["schemas/ids/1"]
    with pytest.raises(Undecodable, match="cannot read the registry's schema 2"):
        decoder.decode(confluent_header(registry.add("s", record(id="string"))) + b"\0")


def test_references_are_followed(registry):
    registry.add("part", SMALL)
    references = [{"name": "order", "subject": "part", "version": 1}]
    number = registry.add("s", record("box", it="order"), references=references)
    decoder = AvroDecoder(registry=RegistrySettings(url=registry.url))
    assert decoder.decode(confluent_header(number) + ONE) == '{"it":{"id":1,"note":"é"}}'.encode()
    assert decoder.stored(confluent_header(number) + ONE, None)[1] == {"it": {"id": 1, "note": "é"}}


def test_a_bad_value_is_undecodable(registry):
    good = confluent_header(registry.add("s", SMALL))
    endless = record(a={"type": "array", "items": "null"})
    decoder = AvroDecoder(registry=RegistrySettings(url=registry.url))
    for value, problem in [
        (b"", "neither"),
        (b'{"id": 1}', "neither"),
        (good + ONE[:-1], "cut short"),
        (good + ONE + b"x", "bytes follow"),
        (confluent_header(99) + ONE, "no schema with the id 99"),
        (confluent_header(2**32 - 1), "no schema with the id"),
        (single_object_header(SMALL) + ONE, "fingerprint"),
        (confluent_header(registry.add("p", "message A {}", schemaType="PROTOBUF")), "not Avro"),
        (confluent_header(registry.add("r", record(next=["null", "order"]))) + b"\0", "contains itself"),
        (confluent_header(registry.add("n", endless)) + b"\0", "must hold something"),
    ]:
        with pytest.raises(Undecodable, match=problem):
            decoder.decode(value)


def test_a_registry_that_fails_is_not_the_values_fault(registry):
    value = confluent_header(registry.add("s", SMALL)) + ONE
    settings = RegistrySettings(url=registry.url, username="me", password="a:b")
    decoder, registry.login = AvroDecoder(registry=settings), "me:a:b"
    for registry.failure in 401, 404, 429, 500, 503:
        with pytest.raises(RegistryUnavailable, match=str(registry.failure)):
            decoder.decode(value)
    registry.failure = None
    assert decoder.decode(value).decode() == '{"id":1,"note":"é"}'
    registry.close()
    with pytest.raises(RegistryUnavailable, match="no answer"):
        decoder.decode(confluent_header(2))


@pytest.mark.parametrize(
    "text", ["", "{}", '{"type": "recrd"}', '{"type": "record"}', "[" * 100_000, "7"], ids=len
)
def test_a_bad_schema_file_is_named(tmp_path, text):
    (tmp_path / "bad.avsc").write_text(text)
    with pytest.raises(BadSchema, match=r"bad\.avsc is not a usable"):
        AvroDecoder(tmp_path / "bad.avsc")
