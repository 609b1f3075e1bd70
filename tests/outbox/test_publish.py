import asyncio
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import psycopg
import pytest
from psycopg.rows import dict_row

from laneway.outbox import IdempotencyConflict, InvalidEvent, NoTransaction, PublishError, apublish, publish
from laneway.schemas.events.wire import subject_of
from tests.outbox.source import exact

pytestmark = pytest.mark.quick
TRACE = f"00-{'a' * 32}-{'b' * 16}-01"


@pytest.fixture(autouse=True)
def installed(source):
    source.document["max_event_bytes"] = "20kB"
    source.install(
        Line={"key": ["order", "n"], "link_key": "note:{order}"},
        pair={"key": ["b", "é", "B"]},
        memo={"key": ["id"], "tenant": "org"},
    )


def test_an_event_commits_and_rolls_back_with_its_transaction(source):
    app = source.connect()
    publish(app, "note", {"id": 1})
    app.rollback()
    version = publish(app, "NOTE", {"id": 2}, op="delete", metadata={"by": "me"}, traceparent=TRACE)
    assert source.waiting() == 0
    app.commit()
    (row,) = source.take()
    assert (row.version, row.type, row.operation, row.subject) == (version, "note", "delete", '{"id":2}')
    assert (row.link_key, exact(row.metadata), row.traceparent) == ("note:2", {"by": "me"}, TRACE)


def test_autocommit_needs_a_transaction(source):
    with pytest.raises(NoTransaction, match=r"conn\.transaction"):
        publish(source.db, "note", {"id": 1})
    with source.db.pipeline():
        source.db.execute("SELECT 1")
        with pytest.raises(NoTransaction):
            publish(source.db, "note", {"id": 1})
        with source.db.transaction():
            publish(source.db, "note", {"id": 2})
    assert source.changes() == [("upsert", "note:2", {"id": 2})]


def test_async_and_the_callers_factories(source):
    async def main():
        options = {"autocommit": True, "row_factory": dict_row, "cursor_factory": psycopg.AsyncRawCursor}
        async with await psycopg.AsyncConnection.connect(source.dsn, **options) as app:
            with pytest.raises(NoTransaction):
                await apublish(app, "note", {"id": 1})
            with pytest.raises(TypeError, match="needs a psycopg 3 Connection"):
                publish(app, "note", {"id": 1})
            async with app.transaction():
                return await apublish(app, "note", {"id": 1})

    version = asyncio.run(main())
    assert [row.version for row in source.take()] == [version]


def test_values_stay_exact(source):
    number = Decimal("123456789012345678901234.567890")
    when = datetime(2030, 1, 2, 3, 4, 5, 6, UTC)
    source.publish({"id": UUID(int=1), "n": number, "big": 2**255, "at": when, "none": None, "s": "%s'\\"})
    assert source.changes()[0][2] == {
        "id": str(UUID(int=1)),
        "n": number,
        "big": 2**255,
        "at": "2030-01-02T03:04:05.000006Z",
        "none": None,
        "s": "%s'\\",
    }


def test_subjects_are_canonical_and_different_records_get_different_lanes(source):
    parts = ["a:b", "a", "b:c", "c", "a%3Ab", "", '"\\\n\x01\x7f\u2028😀', True, Decimal("1.50"), 10**30]
    keys = [{"b": x, "é": y, "B": Decimal("100.0")} for x in parts for y in parts]
    for key in keys:
        source.publish(key, "pair")
    for tenant, id in [
        ("a", "b/note:c"),
        ("a/note:b", "c"),
        (None, "a"),
        ("note:a", "b"),
        (None, "a/note:b"),
    ]:
        source.publish({"id": id}, tenant=tenant)
    source.publish({"id": "x" * 5000})
    source.publish({"id": "x" * 5001})
    rows = source.take()
    assert [row.subject for row in rows[: len(keys)]] == [subject_of(key) for key in keys]
    assert len({row.link_key for row in rows}) == len(rows)
    assert max(len(row.link_key.encode()) for row in rows) <= 1024


def test_a_template_an_argument_and_a_key_can_name_one_lane(source):
    source.publish({"id": "a:b"})
    source.publish({"order": "a:b", "n": 1}, "line")
    source.publish({"id": 5}, link_key="note:a:b")
    source.publish({"order": "a:b", "n": 1}, "line", op="delete")
    assert [row.link_key for row in source.take()] == ["note:a:b"] * 4


def test_the_tenant_comes_from_its_field_or_the_argument(source):
    source.publish({"id": 1, "org": 42}, "memo")
    source.publish({"id": 1}, "memo", tenant="42", op="delete")
    assert [(row.tenant, row.link_key) for row in source.take()] == [("42", "42/memo:1")] * 2


def test_bad_events_are_refused_with_the_cause(source):
    for type, payload, options, message in [
        ("notes", {"id": 1}, {}, "no type 'notes'; choose from: Line, memo, note, pair"),
        ("note", {}, {}, "key field 'id'.* missing"),
        ("note", {"id": None}, {}, "key field 'id'.* null"),
        ("note", {"id": [1]}, {}, "key field 'id'.* array"),
        ("note", [1], {}, "must be a JSON object"),
        ("note", {"id": "k" * 8192}, {}, "limit is 8192"),
        ("note", {"id": 1, "text": "é" * 10_000}, {}, "max_event_bytes is 20000"),
        ("note", {"id": 1, "a": [{"b": "\0"}]}, {}, r"payload.a\[0\].b holds U\+0000"),
        ("note", {"id": 1, "a": "\ud800"}, {}, r"payload.a holds U\+D800"),
        ("note", {"id": 1, "\ud800": 1}, {}, r"U\+D800"),
        ("note", {"id": 1, "a": float("nan")}, {}, "payload.a is nan"),
        ("note", {"id": 1, "a": Decimal("Infinity")}, {}, "payload.a is Infinity"),
        ("note", {"id": 1, "a": object()}, {}, "cannot be written as JSON"),
        ("note", {"id": 1}, {"op": "remove"}, "write 'upsert' or 'delete'"),
        ("note", {"id": 1}, {"link_key": ""}, "link_key is empty"),
        ("note", {"id": 1}, {"link_key": "\0"}, r"link_key holds U\+0000"),
        ("note", {"id": 1}, {"tenant": "t" * 256}, "at most 255"),
        ("note", {"id": 1}, {"idempotency_key": "k" * 257}, "1 to 256"),
        ("note", {"id": 1}, {"metadata": {"a": "m" * 17_000}}, "at most 16384"),
        ("note", {"id": 1}, {"traceparent": "yes"}, "W3C"),
        ("memo", {"id": 1}, {}, "needs its tenant"),
        ("memo", {"id": 1, "org": "a"}, {"tenant": "b"}, "tenant differs"),
    ]:
        with pytest.raises(InvalidEvent, match=message):
            source.publish(payload, type, **options)
    for text in (r'{"id": "\u0000"}', r'{"id": "\ud800"}'):
        with pytest.raises(psycopg.DataError, match=r"u0000|surrogate"):
            source.sql(f"SELECT laneway.publish('note', '{text}')")
    with pytest.raises(PublishError, match="not installed in schema 'other'"):
        source.publish({"id": 1}, schema="other")
    assert source.waiting() == 0


def test_a_link_field_is_needed_but_may_be_null(source):
    source.install(reply={"key": ["id"], "link_key": "thread:{thread}"})
    with pytest.raises(InvalidEvent, match="needs the field 'thread', in a delete too"):
        source.publish({"id": 1}, "reply", op="delete")
    source.publish({"id": 1, "thread": None}, "reply")
    assert source.take()[0].link_key == "reply:1"


def test_idempotency_keys(source):
    first = source.publish({"id": 1, "v": "A"}, idempotency_key="k")
    source.publish({"id": 1, "v": "B"})
    assert source.publish({"v": "A", "id": 1}, "Note", idempotency_key="k", traceparent=TRACE) == first
    for payload, options in [({"id": 1, "v": "C"}, {}), ({"id": 1, "v": "A"}, {"op": "delete"})]:
        with pytest.raises(IdempotencyConflict, match=f"'k' was used for version {first}"):
            source.publish(payload, idempotency_key="k", **options)
    source.publish({"id": 1, "v": "C"}, idempotency_key="k", tenant="other")
    source.publish({"id": 1, "v": "A"})
    assert [payload["v"] for _, _, payload in source.changes()] == ["A", "B", "C", "A"]


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_two_open_transactions_with_one_idempotency_key_publish_once(source, ending):
    one, two = source.connect(), source.connect()
    first = publish(one, "note", {"id": 1}, idempotency_key="k")
    second = source.blocked(two, lambda: publish(two, "note", {"id": 1}, idempotency_key="k"))
    getattr(one, ending)()
    assert (second.result() == first) == (ending == "commit")
    two.commit()
    assert [row.version for row in source.take()] == [second.result()]


def test_importing_loads_no_kafka_client():
    code = "import sys, laneway.outbox; print({'confluent_kafka', 'aiokafka', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
