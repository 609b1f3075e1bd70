from decimal import Decimal

import pytest

from laneway.schemas.events.wire import make_event
from laneway.sinks.base import Unavailable
from laneway.sinks.reading import StoredKey
from laneway.testing.contract import delete, put


def listed(sink, size=2):
    return [stored for page in sink.keys(size) for stored in page]


def drifted(sink, events):
    pairs = zip(events, sink.read(events), sink.expected(events), strict=True)
    return [event.key["id"] for event, found, expected in pairs if found != expected]


def test_what_was_changed_by_hand_is_read(table, db):
    sink = table("id int UNIQUE, n int, r text")
    events = [put(1, 1, {"n": 1, "r": "x"}), put(2, 1), put(3, 1), put(4, 1), delete(5, 1)]
    sink.write(events)
    assert drifted(sink, events) == []
    db.execute("UPDATE t SET n = NULL WHERE id = 1; UPDATE t SET r = 'stray' WHERE id = 2")
    db.execute("DELETE FROM t WHERE id = 3; INSERT INTO t (id) VALUES (5), (6), (NULL)")
    assert drifted(sink, events) == [1, 2, 3, 5]
    assert listed(sink) == [StoredKey({"id": i}, "order" if i < 6 else None) for i in (1, 2, 4, 5, 6)]


def test_only_what_events_decide_is_compared(table, db):
    sink = table(
        "id int PRIMARY KEY, n int, mine text, serial serial, twice int GENERATED ALWAYS AS (2 * n) STORED"
    )
    events = [put(1, 1, {"n": 1, "no_column": 1}), put(2, 1, {"serial": 50})]
    sink.write(events)
    db.execute("UPDATE t SET mine = 'a note'")
    assert sink.read(events) == sink.expected(events) == [{"id": 1, "n": 1}, {"id": 2, "serial": 50}]
    assert db.execute("SELECT last_value FROM t_serial_seq").fetchone() == (1,)
    assert sink.columns()[:2] == ({"n", "mine", "serial", "twice"}, {"n", "serial"})


def test_values_are_compared_as_their_columns_hold_them(table):
    sink = table("id uuid PRIMARY KEY, total numeric(6,2), at timestamp, code char(3), ratio real, n text")
    data = {"total": "12", "at": "2024-01-01T05:00:00+05:00", "code": "a", "ratio": Decimal("0.1"), "n": 7}
    event = put("A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", 1, data)
    sink.write([event])
    assert drifted(sink, [event]) == []
    assert sink.read([event])[0]["at"] == "2024-01-01T00:00:00"
    assert listed(sink) == [StoredKey({"id": event.key["id"].lower()}, "order")]


def test_an_event_that_does_not_fit_differs_and_hides_no_other(table):
    sink = table("id int PRIMARY KEY, n numeric(3,1)")
    sink.write([put(i, 1) for i in (1, 2, 3)])
    events = [put(1, 1), put("text", 1), put(2, 1, {"n": Decimal("1.01")}), put(3, 1)]
    assert drifted(sink, events) == ["text", 2]


def test_a_row_is_read_and_listed_as_its_owners(table):
    sink = table("id int PRIMARY KEY, n int")
    sink.write([put(1, 1, tenant="acme"), put(2, 1, type="of_another_target")])
    assert sink.read([put(1, 1), put(1, 1, tenant="acme"), put(2, 1)]) == [None, {"id": 1, "n": 1}, None]
    assert listed(sink) == [StoredKey({"id": 1}, "order", "acme")]


def test_pages_follow_the_unique_index(table):
    sink = table("a int, b date, t int, UNIQUE (b, t, a)", keys=("a", "b"), tenant_column="t")
    order = [(a, b, t) for b in ("2024-01-02", "2024-01-10") for t in ("9", "10") for a in (9, 10, 11)]
    sink.write([make_event("order", {"a": a, "b": b}, 1, tenant=t) for a, b, t in reversed(order)])
    assert listed(sink, 5) == [StoredKey({"a": a, "b": b}, "order", t) for a, b, t in order]


def test_a_table_that_is_gone_is_named(table, db):
    sink = table("id int PRIMARY KEY")
    assert sink.expected([put(1, 1)]) == [{"id": 1}]
    db.execute("DROP TABLE t")
    for call in (lambda: sink.read([put(1, 1)]), lambda: listed(sink)):
        with pytest.raises(Unavailable, match=r"public\.t"):
            call()
