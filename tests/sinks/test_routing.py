"""A destination for each type: order across them, and the names that they get."""

from contextlib import closing

import pytest

from laneway.runtime.errors import ConfigError
from laneway.schemas.config import Config
from laneway.schemas.events.wire import make_event
from laneway.sinks.base import APPLIED, NOT_ATTEMPTED, STALE, Reject, Unavailable
from laneway.sinks.registry import sink_factory

pytestmark = pytest.mark.quick

KEYS = {"head": ["id"], "line": ["head", "n"]}


def routed(**target):
    types = {name: {"key": key} for name, key in KEYS.items()}
    document = {"name": "shop", "types": types, "targets": {"it": {"types": list(KEYS), **target}}}
    return closing(sink_factory(Config(document), "it", KEYS)())


def head(id, version, **options):
    return make_event("head", {"id": id}, version, link_key=str(id), **options)


def line(id, n, version, **options):
    return make_event("line", {"head": id, "n": n}, version, link_key=str(id), **options)


def test_a_lane_keeps_its_order_across_tables_and_stops_at_its_first_failure(db, database):
    db.execute("CREATE TABLE head (id int PRIMARY KEY CHECK (id > 0))")
    with (
        routed(sink="postgres", dsn=database, table="{type}") as sink,
        pytest.raises(Unavailable, match="line"),
    ):
        sink.open()
    db.execute("CREATE TABLE line (head int REFERENCES head, n int CHECK (n > 0), PRIMARY KEY (head, n))")
    with routed(sink="postgres", dsn=database, table="{type}") as sink:
        sink.open()
        assert len({id(part._connection) for part in sink.parts.values()}) == 1
        assert sink.write([head(1, 1), line(1, 1, 2)]) == [APPLIED] * 2
        events = [line(1, 1, 3, deleted=True), head(1, 4, deleted=True), head(2, 5), line(2, 1, 6)]
        assert sink.write([*events, head(-3, 7), line(-3, 1, 8)])[:4] == [APPLIED] * 4
        outcomes = sink.write([line(2, 0, 9), head(2, 10), head(4, 11), events[0]])
        assert [type(outcomes[0]), *outcomes[1:]] == [Reject, NOT_ATTEMPTED, APPLIED, STALE]
        assert sink.versions([line(2, 1, 1), head(2, 1), head(9, 1)]) == [6, 5, None]
        assert sorted((it.type, *it.key.values()) for page in sink.keys(10) for it in page) == [
            ("head", 2),
            ("head", 4),
            ("line", 2, 1),
        ]


def test_redis_keys_of_different_fields(client, own_redis):
    with routed(sink="redis", url=own_redis, key="{type}:{key}") as sink:
        sink.open()
        assert sink.write([head("a:b", 1), line("a", "b", 2)]) == [APPLIED] * 2
        assert sorted(client.keys("[hl]*")) == [b"head:a%3Ab", b"line:a:b"]
        assert sorted((it.type, it.key) for page in sink.keys(10) for it in page) == [
            ("head", {"id": "a:b"}),
            ("line", {"head": "a", "n": "b"}),
        ]
    with pytest.raises(ConfigError, match=r"add \{type\}"):
        routed(sink="redis", url=own_redis, key="x:{key}")
