"""What a change envelope says has happened."""

import json

import pytest

from tests.streams.sources.steps import UNCHANGED, read, record

pytestmark = pytest.mark.quick
SOURCE = {"format": "debezium", "remember": False, "encodings": {"*": "plain", "day": "date"}}
ROW = {"id": 7, "day": 0, "flag": 1, "text": "a"}


def told(op, before=None, after=None, **source):
    event = read(record(op and {"op": op, "before": before, "after": after}, {"id": 7}), **SOURCE | source)
    assert not hasattr(event, "code"), event.reason
    return event.change, event.changed, event.old


def test_each_operation():
    later = ROW | {"day": 1, "flag": True}
    assert [told(op, after=ROW) for op in "cru"] == [
        (it, None, None) for it in ("insert", "snapshot", "update")
    ]
    assert told("u", ROW, ROW) == ("update", (), None)
    assert told("u", ROW, later, old_values=["day", "text"]) == (
        "update",
        ("day", "flag"),
        {"day": "1970-01-01"},
    )
    assert told("d", ROW) == ("delete", None, None)
    assert told("d", ROW, old_values=["text"]) == ("delete", None, {"text": "a"})
    assert told(None) == ("snapshot", None, None), "the tombstone is no second delete"


@pytest.mark.parametrize("before", [{"day": "no date"}, {"text": UNCHANGED}, {"text": "x" * 10**6}])
def test_old_values_that_cannot_be_given_hold_nothing_up(before):
    assert told("u", ROW | before, ROW, old_values=True) == ("update", tuple(before), None)


def test_documents():
    before, after = json.dumps({"_id": 7, "a": 1, "b": 2}), json.dumps({"_id": 7, "a": 1, "c": 3})
    envelope = record({"op": "u", "before": before, "after": after}, {"id": "7"})
    event = read(envelope, format="debezium", remember=False, key=["_id"], old_values=True)
    assert (event.change, event.changed, event.old) == ("update", ("c", "b"), {"b": 2, "c": None})
