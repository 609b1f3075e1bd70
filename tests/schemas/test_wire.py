import json
import pickle
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict, replace

from laneway.schemas.events.event import Event, Unreadable
from laneway.schemas.events.wire import MAX_VERSION, OVERSIZE_HEADER, Decoder, make_event, record_parts
from laneway.streams.ledger import stored
from tests.schemas.properties import seeded

pytestmark = pytest.mark.quick

DECODER = Decoder(["Order"], 1000)
GOOD = make_event("order", {"id": 7}, 5, {"total": 1})
TEXT = st.text(st.characters(exclude_characters="\0", codec="utf-8"), max_size=8)
NUMBERS = st.integers(-(2**80), 2**80) | st.decimals(-(10**30), 10**30, places=3)
KEYS = st.dictionaries(TEXT, TEXT | NUMBERS | st.booleans(), min_size=1, max_size=3)


def decode(value=GOOD.payload, **headers):
    return DECODER.decode(GOOD.lane, value, list((dict(GOOD.headers) | headers).items()), 0, 0)


def test_types_match_ignoring_case_and_others_are_filtered():
    assert decode(ce_type=b"ORDER").type == "Order"
    assert decode(ce_type=b"note", ce_sequence=b"broken") is None


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("ce_type", [None, b""]),
        ("ce_specversion", [None, b"2.0"]),
        ("ce_sequence", [None, b"0", b"-1", b"1.0", b" 1", b"%d" % 2**53, b"9" * 5000]),
        ("ce_operation", [None, b"insert"]),
        ("ce_tenant", [b"\xff", b"a\0", b"a" * 256]),
        ("ce_subject", [None, b"7", b"{}", b'{"id":null}', b'{"id":[1]}', b'{"id":"\\u0000"}', b"[" * 8000]),
        ("ce_subject", [b'{"id":1e999999999}', b'{"id":1e99999999999999999999}', b'{"id":"\\ud800"}']),
    ],
)
def test_a_bad_header_is_named(header, values):
    for value in values:
        assert header in decode(**{header: value}).reason


@pytest.mark.parametrize(
    "value", [None, b"", b"[]", b"{", b'{"a":"\xff"}', b'{"a":"\\u0000"}', b'{"a":"\\ud800"}', b'{"a":NaN}']
)
def test_a_bad_payload_keeps_its_record_so_that_a_later_version_can_heal(value):
    event = decode(value)
    assert (event.code, event.record, event.version) == ("undecodable", GOOD.record, 5)
    assert "payload" in event.reason


def test_an_oversized_payload_names_its_size():
    for event in decode(b" " * 4321), decode(b"", **{OVERSIZE_HEADER: b"4321"}):
        assert event.code == "oversized"
        assert "4321 bytes" in event.reason


def test_the_spelling_of_a_key_makes_no_second_record():
    spellings = [b'{"a":1,"b":"x"}', b'{ "b": "\\u0078", "a": 1.0 }', b'{"a":10e-1,"b":"x"}']
    assert len({decode(ce_subject=subject).record for subject in spellings}) == 1


@seeded
@given(KEYS, st.integers(1, MAX_VERSION), st.booleans(), st.none() | TEXT.filter(bool))
def test_an_event_survives_the_wire(key, version, deleted, tenant):
    sent = make_event("Order", key, version, deleted=deleted, tenant=tenant)
    assert DECODER.decode(sent.lane, sent.payload, sent.headers, 0, 0) == sent


@seeded
@given(KEYS, st.none() | TEXT.filter(bool))
def test_different_records_never_share_an_id_since_the_id_gives_the_record_back(key, tenant):
    kind, owner, subject = record_parts(make_event("order", key, 1, tenant=tenant).record)
    assert (kind, json.loads(subject, parse_float=Decimal), owner) == ("order", key, tenant)


PIECES = b'{ } [ ] : , " \\ "id" {"id": 1 - . e 9999 \\u0000 \\ud800 \xff null true order'.split()
BYTES = st.none() | st.binary(max_size=30) | st.lists(st.sampled_from(PIECES), max_size=8).map(b"".join)
NAMES = st.sampled_from([*dict(GOOD.headers), "ce_tenant", "ce_subject", OVERSIZE_HEADER])


@seeded
@given(BYTES, st.just(GOOD.payload) | BYTES, st.lists(st.tuples(NAMES, BYTES), max_size=2))
def test_the_decoder_never_raises_and_the_ledger_can_take_what_it_returns(key, value, headers):
    if (event := DECODER.decode(key, value, GOOD.headers + headers, 0, 0)) is None:
        return
    assert not any("\0" in each for each in stored.row(event).values() if isinstance(each, str))
    assert event.time is None or event.time.tzinfo
    assert type(event) is Unreadable or (type(event) is Event and isinstance(event.data, dict))


def test_headers_are_a_field_like_any_other():
    sent = GOOD
    read = DECODER.decode(sent.lane, sent.payload, sent.headers, 0, 0)
    built = Event(**{name: getattr(read, name) for name in Event.__struct_fields__})
    assert built == read == pickle.loads(pickle.dumps(read))
    assert asdict(read)["headers"] == sent.headers
    other = replace(read, headers=[("ce_id", b"other")])
    assert (other.id, other != read) == ("other", True)
