"""Apache Avro's library reads what we write, and a payload that does not fit names its field."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from laneway.schemas.avro.compatibility import unreadable
from laneway.schemas.avro.encoder import AvroEncoder
from laneway.schemas.avro.schema import AvroSchema, BadSchema
from laneway.schemas.avro.values import Mismatch
from tests.schemas.avro.apache import logical, read, record
from tests.support.registry import can_read

pytestmark = pytest.mark.quick

MONEY = logical("bytes", "decimal", precision=5, scale=2)
MOMENT = logical("long", "timestamp-micros")
LINE = record("line", sku="string")
UUID = "12345678-1234-5678-1234-567812345678"


def ours(schema):
    return AvroSchema(json.dumps(schema), "order.avsc")


def enum(*symbols, **more):
    return {"type": "enum", "name": "state", "symbols": list(symbols), **more}


def array(items):
    return {"type": "array", "items": items}


def test_apache_avro_reads_every_kind_of_value():
    cases = [
        ("long", "9223372036854775807", 2**63 - 1),
        ("int", "7.0", 7),
        ("double", '"-Infinity"', float("-inf")),
        (MONEY, "-1.28", Decimal("-1.28")),
        (MONEY, "1.280000", Decimal("1.28")),
        (MONEY, "0", Decimal(0)),
        (logical("fixed", "decimal", name="d", size=17, precision=38), "9" * 38, Decimal("9" * 38)),
        (MOMENT, '"2026-01-02T04:04:05.000001+01:00"', datetime(2026, 1, 2, 3, 4, 5, 1, UTC)),
        (
            logical("long", "timestamp-millis"),
            '"1969-12-31T23:59:59.9995Z"',
            datetime(1969, 12, 31, 23, 59, 59, 999000, UTC),
        ),
        (logical("int", "date"), '"1969-12-31"', date(1969, 12, 31)),
        (logical("int", "time-millis"), '"01:02:03.004"', time(1, 2, 3, 4000)),
        (logical("string", "uuid"), f'"{UUID}"', UUID),
        ("bytes", '"\\\\x00ff"', b"\0\xff"),
        ("bytes", '"AP8="', b"\0\xff"),
        ({"type": "string", "json": True}, '{"a": 1.10}', '{"a":1.10}'),
        (["int", "boolean"], "true", True),
        (["null", "int", "double"], "1.5", 1.5),
        ([logical("int", "date"), MOMENT], '"1970-01-01T00:00:01Z"', datetime(1970, 1, 1, 0, 0, 1, 0, UTC)),
        (array(["null", LINE]), '[null, {"sku": "é"}]', [None, {"sku": "é"}]),
        ({"type": "map", "values": ["null", "line"]}, '{"k": {"sku": "b"}}', {"k": {"sku": "b"}}),
        (enum("new", "paid"), '"paid"', "paid"),
        ((MONEY, "\u00ff"), None, Decimal("-0.01")),
        ((["null", "string"], None), None, None),
    ]
    schema = record(**{f"f{n}": kind for n, (kind, _, _) in enumerate(cases)})
    payload = ",".join(f'"f{n}": {text}' for n, (_, text, _) in enumerate(cases) if text)
    body = AvroEncoder(ours(schema)).encode(b"", f"{{{payload}}}".encode())
    assert list(read(schema, body).values()) == [value for _, _, value in cases]


def test_a_mismatch_names_its_field_and_not_its_value():
    for kind, text, problem in [
        ("int", "2147483648", "'it' is out of the range"),
        ("long", "1e999999999", "'it' is out of the range"),
        ("int", "1.5", "has a fraction"),
        ("int", "true", "is a boolean"),
        ("float", "1e39", "out of the range"),
        ("string", "null", "must be text, and is null"),
        (MONEY, "1.001", "would be rounded"),
        (MONEY, "1e-999999999", "would be rounded"),
        (MONEY, "1000", "more than 3 digits before"),
        (MONEY, '"NaN"', "must be a number"),
        (MOMENT, '"2026-01-01T00:00:00"', "with a zone"),
        (["null", MOMENT], '"private"', "ISO 8601"),
        (logical("string", "uuid"), '"private"', "a UUID"),
        ({"type": "fixed", "name": "f", "size": 2}, '"AA=="', "must have 2 bytes"),
        (enum("new"), '"private"', "one of new"),
        (["int", "boolean"], '"private"', "none of int, boolean"),
        (["null", array(LINE)], '[{"sku": "a"}, {"sku": 1}]', r"'it\[1\]\.sku' must be text"),
        (LINE, "{}", r"'it\.sku' is missing"),
        (LINE, '{"skus": "a"}', r"'it\.skus' is not in the schema; did you mean 'sku'"),
    ]:
        with pytest.raises(Mismatch, match=problem) as caught:
            AvroEncoder(ours(record(it=kind))).check(f'{{"it": {text}}}')
        assert "private" not in str(caught.value)


@pytest.mark.parametrize("schema", ["string", record(**{"a b": "int"}), record(a=("int", "x"))])
def test_a_schema_that_others_could_not_use_is_refused(schema):
    with pytest.raises(BadSchema, match=r"order\.avsc"):
        AvroEncoder(ours(schema))


def test_changes_are_judged_as_apache_avro_judges_them():
    kinds = [
        *("int", "long", "double", "string", "bytes", ["null", "int"], ["null", "long", "string"]),
        *(array("int"), array("long"), {"type": "map", "values": "int"}, {"type": "map", "values": "string"}),
        *(enum("a"), enum("a", "b"), enum("a", default="a"), LINE, record("other", sku="string")),
        *(record("line", sku="string", n="int"), record("line", sku="string", n=("int", 0))),
        *({"type": "fixed", "name": "f", "size": size} for size in (1, 2)),
    ]
    schemas = [ours(record(it=kind)) for kind in kinds]
    for reader in schemas:
        for writer in schemas:
            problems = unreadable(reader, writer)
            assert (not problems) == can_read(reader.text, writer.text), (reader.text, writer.text)
            assert all("'it" in problem for problem in problems)


def test_a_change_of_meaning_is_incompatible_too():
    for old, new in (MONEY, MONEY | {"scale": 3}), (MOMENT, logical("long", "timestamp-millis")):
        assert len(unreadable(ours(record(it=new)), ours(record(it=old)))) == 1
    assert unreadable(ours(record(it=MONEY | {"precision": 9})), ours(record(it=MONEY))) == []
