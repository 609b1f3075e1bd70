"""Values stay exact, keys stay text, and one record never takes another's place."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec
import pytest

from ..schemas.events.wire import make_event
from ..sinks.base import APPLIED, STALE, Reject
from ..sinks.nesting import MAX_DEPTH
from ..sinks.reading import Readable
from .contract_backend import TYPES, Fixtures, MakeTarget, Target, delete, put

#: As a captured row has them: what JSON has no number for is text.
VALUES: list[tuple[str, Any]] = [
    ("n", 2**63 - 1),
    ("n", -(2**63)),
    ("amount", 2**255),
    ("amount", Decimal("123456789012345678901234567890.000000000000000000001")),
    ("amount", "NaN"),
    ("ratio", Decimal("0.1")),
    ("ratio", "NaN"),
    ("ratio", "-Infinity"),
    ("moment", "infinity"),
    ("moment", "0001-01-01T00:00:00+00:00"),
    ("moment", "2024-02-29T23:59:59.123456+05:45"),
    ("blob", "\\x00ff7f"),
    ("tags", []),
    ("tags", ["a,b", '"', "NULL", "{}"]),
    ("mood", "cross"),
    ("text", ""),
    ("text", "$n '); -- \\ %s {id} \n é 😀"),
    ("text", "long " * 20_000),
    ("document", {"$set": {"a.b": [1, Decimal("2.5"), None]}, "": {}}),
]
KEYS = [
    *("a/b", "a%2Fb", "/", "..", "../a", ".", "*", "?", "}", "{a}", "{}", "a}b", "a", "A", "a ", " a", ""),
    *("'", '"', "\\", "%", "%s", "$1", "a\nb", "a:b", "é", "e\u0301", "😀", "order-1", "null", "7", "07"),
    *("k" * 600, "k" * 599 + "l"),
]
_sorted = msgspec.json.Encoder(order="sorted").encode


class RecordTests(Fixtures):
    def test_a_value_is_exact_or_rejected_by_name(self, target: Target) -> None:
        events = [put(str(i), 1, {field: value}) for i, (field, value) in enumerate(VALUES)]
        *outcomes, plain = target.write(*events, put("plain", 1))
        assert plain is APPLIED
        stored = {record["id"]: record for record in target.backend.records()}
        for i, ((field, value), outcome) in enumerate(zip(VALUES, outcomes, strict=True)):
            if isinstance(outcome, Reject):
                assert field in str(outcome)
                assert str(i) not in stored
            else:
                assert outcome is APPLIED
                assert _meaning(field, stored[str(i)][field]) == _meaning(field, value), field

    def test_deep_nesting_is_copied_or_rejected(self, target: Target) -> None:
        """The depths lie around those at which Python and the backends' parsers give up."""
        sink = target.sink
        for depth in (300, 500, 790, 950, 1500):
            nested = b'{"id":"%d","document":%b1%b}' % (depth, b'{"a":[' * (depth // 2), b"]}" * (depth // 2))
            deep, plain = put(str(depth), 1, nested), put(f"beside {depth}", 1)
            outcome, other = target.write(deep, plain)
            assert other is APPLIED
            assert outcome is APPLIED or isinstance(outcome, Reject), (depth, outcome)
            if isinstance(sink, Readable):
                found, beside = sink.read([deep, plain])
                assert [beside] == list(sink.expected([plain]))
                assert (found is not None) == (outcome is APPLIED)
                try:
                    (expected,) = sink.expected([deep])
                except Reject:
                    assert depth > MAX_DEPTH or outcome is not APPLIED
                else:
                    assert (_sorted(expected) == _sorted(found)) == (outcome is APPLIED), depth

    def test_an_event_is_the_whole_state(self, target: Target) -> None:
        target.write(put("a", 1, {"n": 1, "text": "old", "tags": ["old"], "document": {"x": 1, "y": 2}}))
        target.write(put("a", 2, {"n": 2, "tags": None, "document": {"x": 1}}))
        (record,) = target.backend.records()
        assert record.get("text") is None
        assert not record.get("tags")
        assert record["document"] == {"x": 1}

    def test_keys_stay_text_and_apart(self, target: Target) -> None:
        outcomes = target.write(*(put(key, n) for n, key in enumerate(KEYS, 1)))
        expected = []
        for n, (key, outcome) in enumerate(zip(KEYS, outcomes, strict=True), 1):
            if isinstance(outcome, Reject) and not 0 < len(key) < 600:
                assert "key" in str(outcome)  # A backend may limit a key's length.
            else:
                assert outcome is APPLIED, key
                expected.append((key, n))
        assert target.state() == sorted(expected)
        target.reopen()
        target.write(*(delete(key, 100) for key, _ in expected[::2]))
        assert target.state() == sorted(expected[1::2])

    def test_composite_keys_stay_apart(self, make_target: MakeTarget) -> None:
        target = make_target(key=("id", "part"))
        pairs = [pair for mark in ':/,|_-. "' for pair in ((f"a{mark}b", "c"), ("a", f"b{mark}c"))]
        pairs += [("a%3Ab", "c"), ("ab", "c"), ("a", "bc"), ("c", "ab")]
        events = [make_event(TYPES[0], {"id": a, "part": b}, 1, {"n": 1}) for a, b in pairs]
        assert target.write(*events) == [APPLIED] * len(pairs)
        assert sorted((record["id"], record["part"]) for record in target.backend.records()) == sorted(pairs)

    def test_two_spellings_of_one_destination_share_a_fence(self, target: Target) -> None:
        target.write(put(7, 2))
        (outcome,) = target.write(put("7", 1))
        assert target.state() == ([("7", 2)] if outcome is STALE else [("7", 1), ("7", 2)])
        target.write(put("8", 4), put(8, 3), put("9", 5), put(9, 6))
        assert {("8", 4), ("9", 6)} <= set(target.state())

    def test_tenants_can_use_one_key(self, make_target: MakeTarget) -> None:
        target = make_target(per_tenant=True)
        events = [put("c", 3, tenant="a:b"), put("c", 2, tenant="a"), put("b:c", 1, tenant="a")]
        assert target.write(*events) == [APPLIED] * 3
        assert target.write(delete("c", 4, tenant="a")) == [APPLIED]
        assert target.state() == [("b:c", 1), ("c", 3)]

    @pytest.mark.parametrize("owner", [{"tenant": "other"}, {"type": TYPES[1]}], ids=["tenant", "type"])
    def test_another_owner_never_takes_a_record(self, target: Target, owner: dict[str, Any]) -> None:
        """Each of the other's records is stored apart or rejected: never written over ours, nor lost."""
        assert target.write(put("a", 5), put("b", 5), put("unique", 1, **owner)) == [APPLIED] * 3
        expected = [("a", 5), ("b", 5), ("c", 5), ("unique", 1)]
        theirs = {"a": 9, "b": 1, "c": 9}
        ours, *outcomes = target.write(put("c", 5), *(put(id, n, **owner) for id, n in theirs.items()))
        assert ours is APPLIED
        for record, outcome in zip(theirs.items(), outcomes, strict=True):
            if outcome is APPLIED:
                expected.append(record)
            else:
                assert isinstance(outcome, Reject)
                assert outcome.code == "collision"
        assert target.state() == sorted(expected)
        target.write(*(delete(id, 20, **owner) for id in theirs))
        assert target.state() == [("a", 5), ("b", 5), ("c", 5), ("unique", 1)]

    def test_a_record_can_move_to_another_tenant(self, target: Target) -> None:
        history = [put("a", 1, tenant="old"), delete("a", 2, tenant="old"), put("a", 3, tenant="new")]
        assert [target.write(event) for event in history] == [[APPLIED]] * 3
        assert [target.write(event) for event in history] == [[STALE]] * 3
        assert target.state() == [("a", 3)]


def _meaning(field: str, value: Any) -> Any:
    """One form for a value as JSON has it and as a client may return it."""
    if field == "moment" and value != "infinity":
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(value)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    if isinstance(value, Mapping):
        return {name: _meaning("", item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_meaning("", item) for item in value]
    if field in ("amount", "ratio") or isinstance(value, float):
        number = Decimal(str(value))
        return number if number.is_finite() else str(number)
    return value
