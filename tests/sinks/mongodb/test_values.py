"""The BSON that the MongoDB sink stores, and how it reads it back."""

from datetime import datetime
from decimal import Decimal

import pytest
from bson import Decimal128, ObjectId

from laneway.schemas.events.wire import make_event
from laneway.sinks.base import APPLIED, STALE, Reject
from laneway.sinks.mongodb.sink import MongoDBSink
from laneway.testing.contract import put
from tests.sinks.backends.mongodb import mongodb_backend

pytestmark = pytest.mark.quick


@pytest.fixture
def backend(private_stack):
    with mongodb_backend(private_stack) as backend:
        yield backend


@pytest.fixture
def make(backend, open_sink):
    url = backend.stack.env()["MONGODB_URL"]
    return lambda **options: open_sink(MongoDBSink, url=url, collection="copies", **options)


def nested(levels):
    return [nested(levels - 1)] if levels else 1


KINDS = {kind: kind for kind in ("date", "date_truncated", "decimal", "double", "binary")}
STORED = [
    ("any", 2**64, Decimal128(str(2**64))),
    ("any", Decimal("0.10"), Decimal128("0.10")),
    *[
        ("any", Decimal(text), Decimal128(text))
        for text in ("-0.0", "-12.50", f"{'9' * 17}.9", f"{'9' * 19}.9")
    ],
    ("any", Decimal("1e400"), Decimal128("1e400")),
    ("any", [{"a": 2**64}, Decimal("1.5")], [{"a": Decimal128(str(2**64))}, Decimal128("1.5")]),
    ("any", nested(99), nested(99)),
    ("$set", {"a.b": "$id"}, {"a.b": "$id"}),
    ("date", "0001-01-01", datetime.fromisoformat("0001-01-01")),
    ("date", "2024-02-29T23:59:59.123000+05:45", datetime.fromisoformat("2024-02-29T18:14:59.123")),
    ("date", [None, "2024-01-01T10:00:00"], [None, datetime.fromisoformat("2024-01-01T10:00")]),
    ("date_truncated", "1969-12-31T23:59:59.999999Z", datetime.fromisoformat("1969-12-31T23:59:59.999")),
    ("decimal", 7, Decimal128("7")),
    ("decimal", "NaN", Decimal128("NaN")),
    ("double", Decimal("0.1"), 0.1),
    ("double", "-Infinity", float("-inf")),
    ("binary", "\\x00ff", b"\x00\xff"),
    ("binary", "AP8=", b"\x00\xff"),
]
REFUSED = [
    ("any", {"deep": [10**34 + 1]}, "inexact_number"),
    ("any", Decimal("1e-7000"), "inexact_number"),
    ("any", Decimal("1e7000"), "inexact_number"),
    ("any", nested(300), "too_deep"),
    ("_id", "another", "reserved_field"),
    ("date", "2024-02-29T23:59:59.1234Z", "invalid_value"),
    ("date", "0001-01-01T00:00:00+01:00", "invalid_value"),
    ("date_truncated", "infinity", "invalid_value"),
    ("date", 20240101, "invalid_value"),
    ("decimal", True, "invalid_value"),
    ("double", Decimal("1e400"), "invalid_value"),
    ("double", {"a": 1}, "invalid_value"),
    ("binary", "\\x0", "invalid_value"),
    ("binary", 5, "invalid_value"),
]


def test_values_get_their_bson_types_and_show_no_drift(backend, make):
    sink = make(bson_types=KINDS)
    events = [put(i, 1, {field: value}) for i, (field, value, _) in enumerate(STORED)]
    assert sink.write(events) == [APPLIED] * len(events)
    found = list(backend.db.copies.find(sort=[("_id", 1)]))
    assert found == [{"_id": i, "id": i, field: stored} for i, (field, _, stored) in enumerate(STORED)]
    assert sink.read(events) == sink.expected(events)


def test_a_value_that_does_not_fit_is_rejected_by_name(backend, make):
    sink = make(bson_types=KINDS)
    events = [put(i, 1, {field: value}) for i, (field, value, _) in enumerate(REFUSED)]
    *outcomes, good = sink.write([*events, put("good", 1)])
    for (field, _, code), outcome in zip(REFUSED, outcomes, strict=True):
        assert isinstance(outcome, Reject), field
        assert (outcome.code, f"'{field}'" in str(outcome)) == (code, True)
    assert good is APPLIED
    assert sink.read(events) == [None] * len(events)
    assert None not in sink.expected(events)


def test_a_document_over_the_limit_is_rejected(make):
    large, good = make().write([put("a", 1, {"text": "x" * 2**24}), put("b", 1)])
    assert (large.code, good) == ("too_large", APPLIED)


def test_ids_share_a_fence_where_mongodb_finds_them_equal(backend, make):
    sink = make()
    assert sink.write([put(id, 2) for id in (1, "1", True, "true", 10**20)]) == [APPLIED] * 5
    assert sink.write([put(Decimal("1.0"), 1), put(Decimal("1e20"), 1)]) == [STALE, STALE]
    assert sink.write([put(Decimal("1.0"), 3)]) == [APPLIED]
    assert backend.db.copies.count_documents({}) == 5
    assert sink.read([put(1, 1), put(True, 1)]) == [{"id": 1, "n": 3}, {"id": True, "n": 2}]


def test_a_key_field_may_be_named_id_as_mongodb_names_it(backend, make):
    assert make(keys=["_id"]).write([make_event("order", {"_id": 7}, 1, {"n": 1})]) == [APPLIED]
    assert list(backend.db.copies.find()) == [{"_id": 7, "n": 1}]


def test_reading_sees_changes_by_hand_and_ids_of_every_type(backend, make):
    sink = make()
    sink.write([put(id, 1) for id in (1, 2, "a", "$b", True, Decimal("2.5"))])
    backend.db.copies.insert_many([{"_id": "added"}, {"_id": ObjectId()}])
    backend.db.copies.delete_one({"_id": 1})
    backend.db.copies.update_one({"_id": 2}, {"$set": {"n": 0}})
    assert sink.read([put(1, 1), put(2, 1)]) == [None, {"id": 2, "n": 0}]
    listed = [stored.key["id"] for page in sink.keys(1) for stored in page]
    assert listed == [2, Decimal("2.5"), "$b", "a", "added", True]
