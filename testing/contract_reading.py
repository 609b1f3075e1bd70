"""Reading back: a copy that is right shows no drift, and its list of keys holds its records only."""

from typing import Any

from ..schemas.events.wire import key_text, make_event
from ..sinks.base import APPLIED
from ..sinks.reading import Readable, StoredKey
from .contract_backend import TYPES, Backend, Fixtures, MakeTarget, Target, delete, put
from .contract_records import KEYS, VALUES


class ReadingTests(Fixtures):
    readable = True
    """Set it to False for a sink that is not `Readable`, which leaves out the `test_reading_` tests."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not cls.readable:
            for name in vars(ReadingTests):
                if name.startswith("test_reading_"):
                    setattr(cls, name, None)

    def test_readable_is_declared_truly(self, backend: Backend) -> None:
        assert issubclass(backend.sink, Readable) == self.readable, "correct `readable` on the test class"

    def test_reading_gives_what_is_expected(self, target: Target) -> None:
        events = [put(f"value {i}", 1, {field: value}) for i, (field, value) in enumerate(VALUES)]
        events += [put(key, n) for n, key in enumerate(KEYS, 1)]
        events += [put("nulls", 1, {"n": 1, "text": None, "tags": None}), put("bare", 1, {})]
        outcomes = target.write(*events)
        reader = target.reader
        written = [event for event, outcome in zip(events, outcomes, strict=True) if outcome is APPLIED]
        expected = dict(zip((event.record for event in written), reader.expected(written), strict=True))
        assert None not in expected.values()
        for event, found in zip(events, reader.read(events), strict=True):
            assert found == expected.get(event.record), event.key

    def test_reading_shows_the_stored_state_and_not_the_event(self, target: Target) -> None:
        stored = put("a", 2, {"n": 2, "text": "stored"})
        others = [put("a", 2, {"n": 3, "text": "stored"}), put("a", 1, {"n": 2, "text": "other"})]
        target.write(put("a", 1, {"n": 1, "tags": ["old"]}))
        target.write(stored)
        reader = target.reader
        (expected,) = reader.expected([stored])
        for event in (stored, *others, delete("a", 3)):
            assert list(reader.read([event])) == [expected]
            assert (reader.expected([event])[0] == expected) == (event is stored)
        assert target.state() == [("a", 2)]
        assert target.write(put("a", 3)) == [APPLIED], "reading moved a fence"

    def test_reading_gives_none_for_what_is_deleted_or_was_never_written(self, target: Target) -> None:
        reader = target.reader
        assert list(reader.read([put("a", 1)])) == [None]
        target.write(put("a", 1), put("b", 1))
        target.write(delete("a", 2), delete("c", 2))
        found = reader.read([put("a", 1), put("b", 1), delete("c", 2), put("d", 1)])
        assert list(found) == [None, *reader.expected([put("b", 1)]), None, None]
        assert list(reader.expected([delete("a", 2)])) == [None]
        assert list(reader.read([])) == list(reader.expected([])) == []

    def test_reading_lists_keys_in_pages(self, target: Target) -> None:
        assert target.listed() == []
        target.write(*(put(str(i), 1) for i in range(150)))
        target.write(*(delete(str(i), 2) for i in range(0, 160, 3)))
        pages = list(target.reader.keys(10))
        assert max(map(len, pages)) <= 40
        assert {_text(stored) for page in pages for stored in page} == {
            (str(i),) for i in range(150) if i % 3
        }

    def test_reading_goes_on_between_pages(self, target: Target) -> None:
        """A comparison reads each page's records, and a repair deletes them, before the next page."""
        target.write(*(put(str(i), 1) for i in range(40)))
        writer = target.open()
        seen: set[str] = set()
        for page in target.reader.keys(10):
            fresh = {key_text(stored.key["id"]) for stored in page} - seen
            assert None not in target.reader.read([put(id, 1) for id in fresh])
            if fresh:
                writer.write([delete(id, 2) for id in fresh])
            seen |= fresh
        assert seen == {str(i) for i in range(40)}

    def test_reading_lists_awkward_keys_and_nothing_foreign(self, target: Target) -> None:
        outcomes = target.write(*(put(key, 1) for key in KEYS))
        target.backend.add_foreign()
        assert {_text(stored) for stored in target.listed()} == {
            (key,) for key, outcome in zip(KEYS, outcomes, strict=True) if outcome is APPLIED
        }
        assert {(stored.type, stored.tenant) for stored in target.listed()} <= {
            (None, None),
            (TYPES[0], None),
        }

    def test_reading_keeps_composite_keys_apart(self, make_target: MakeTarget) -> None:
        target = make_target(key=("id", "part"))
        pairs = [("a:b", "c"), ("a", "b:c"), ("a%3Ab", "c"), ("a/b", "c"), ("a", "b/c")]
        events = [make_event(TYPES[0], {"id": a, "part": b}, 1, {"n": n}) for n, (a, b) in enumerate(pairs)]
        target.write(*events)
        assert {_text(stored) for stored in target.listed()} == set(pairs)
        assert list(target.reader.read(events)) == list(target.reader.expected(events))

    def test_reading_keeps_tenants_apart(self, make_target: MakeTarget) -> None:
        target = make_target(per_tenant=True)
        events = [put("c", 3, tenant="a:b"), put("c", 2, tenant="a"), put("b:c", 1, tenant="a")]
        target.write(*events)
        reader = target.reader
        assert list(reader.read([*events, put("c", 1, tenant="b")])) == [*reader.expected(events), None]
        assert {(stored.tenant, _text(stored)) for stored in target.listed()} == {
            (event.tenant, (event.key["id"],)) for event in events
        }


def _text(stored: StoredKey) -> tuple[str, ...]:
    return tuple(key_text(value) for _, value in sorted(stored.key.items()))
