"""The spool accepts, refuses and spells events as `laneway.publish` does."""

import json
from decimal import Decimal
from itertools import product

import psycopg
from psycopg.rows import dict_row

from laneway.outbox import InvalidEvent, publish
from laneway.outbox.spool.drafts import Drafter

TRACE = f"00-{'a' * 32}-{'b' * 16}-01"
TYPES = {
    "note": {"key": ["id"]},
    "Line": {"key": ["n", "id"], "tenant": "org"},
    "reply": {"key": ["id"], "link_key": "{tenant}|{n}"},
    "bare": {"key": ["id"], "link_key": "{n}"},
}
VALUES = [
    *(7, -0.0, 7.0, 1e22, 1.5e-9, Decimal("1.50"), Decimal("1E+3"), 10**30, True, None),
    *("", "a:b/c%", 'q"\\\n\x1f\x7f', "é😀", "é" * 600, "k" * 8183, "k" * 8184, "\0", "\\u0000"),
    *([1.50, "x"], {"bb": Decimal("1.50"), "c": None, "a": [{}]}),
]
OPTIONS = [
    *({"op": "DELETE"}, {"op": "drop"}, {"link_key": ""}, {"link_key": "é" * 512}, {"link_key": "é" * 513}),
    *({"tenant": it} for it in ("", "acme", "a/b", "t" * 255, "t" * 256)),
    *({"traceparent": it} for it in ("", TRACE, TRACE + "\n", TRACE + "-x", TRACE + "-" * 201, "no")),
    *({"metadata": it} for it in ({}, [], {"bb": 1.50, "c": "é"}, {"a": "m" * 16375}, {"a": "m" * 16376})),
]


def cases():
    for type, value in product(TYPES, VALUES):
        for field in "id", "n", "org", "tenant":
            yield type, {"id": 1, "n": 2, "org": "acme", "tenant": "t", field: value}, {}
    for type, options in product(TYPES, [{}, *OPTIONS]):
        for payload in {"id": 1, "n": 2, "org": "acme"}, {"id": 1, "n": None}, {"id": 1}:
            yield type.lower(), payload, options
    yield from (("note", payload, {}) for payload in ({}, [], None, "text"))
    for size in range(19_977, 19_983):
        yield "note", {"id": 1, "text": "x" * size}, {}


def test_the_spool_follows_the_rules_of_the_sql_function(shop):
    shop.document |= {"types": TYPES, "targets": {}, "max_event_bytes": 20_000}
    drafter, accepted, refused = Drafter(shop.init().config, "node"), 0, 0
    with psycopg.connect(shop.source, row_factory=dict_row) as connection:
        for type, payload, options in cases():
            try:
                publish(connection, type, payload, **options)
                expected = connection.execute(
                    "SELECT type, subject, operation AS op, link_key, tenant, traceparent, metadata, payload"
                    " FROM laneway.outbox"
                ).fetchone()
            except InvalidEvent:
                expected = None
            connection.rollback()
            try:
                _, entry, _ = drafter.draft(type, payload, **options)
            except InvalidEvent:
                assert expected is None, (type, payload, options)
                refused += 1
                continue
            assert expected, (type, payload, options)
            stored, ours = expected.pop("payload"), bytes(entry.payload)
            assert json.loads(stored, parse_float=Decimal) == json.loads(ours, parse_float=Decimal)
            assert {field: getattr(entry, field) for field in expected} == expected
            accepted += 1
    assert min(accepted, refused) > 100
