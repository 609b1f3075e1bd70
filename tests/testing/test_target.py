"""`Harness`, on a target of a configuration."""

import pytest

from laneway.runtime.errors import ConfigError
from laneway.schemas.config import Config
from laneway.sinks import Reject
from laneway.testing import Harness

pytestmark = pytest.mark.quick
TYPES = {
    "order": {"table": "orders", "link_key": "customer:{customer}", "except_columns": ["margin"]},
    "note": {"key": ["n"], "tenant": "shop"},
}
handled = []


def handle(event):
    handled.append(event.data)


def double(event):
    if event.data["total"] < 0:
        raise Reject("negative", code="negative")
    return event.data | {"total": event.data["total"] * 2}


def harness_of(sections=None, **target):
    target = {"sink": "redis", "url": "${UNSET_URL}", "key": "{id}", "types": ["order"]} | target
    document = {"name": "shop", "types": TYPES, "targets": {"it": target}} | (sections or {})
    return Harness(target="it", config=Config(document))


def test_a_handler_gets_what_shaping_leaves():
    target = {"sink": "python", "handler": f"{__name__}:handle", "types": ["order"], "where": "total > 1"}
    target |= {"transform": f"{__name__}:double", "fields": {"sum": "total", "margin": "margin"}}
    harness = harness_of({"targets": {"it": target}})
    order = harness.send("Order", {"id": 1, "customer": 7, "total": 2, "margin": 1})
    note = harness.send("note", {"n": 1, "shop": "a"})
    harness.send("order", {"id": 2, "customer": 7, "total": 1})
    harness.run()
    assert (order.link_key, note.link_key, note.tenant) == ("customer:7", "a/note:1", "a")
    assert handled == [event.data for event in harness.received] == [{"id": 1, "sum": 4}, {"id": 2}]


@pytest.mark.parametrize(("settings", "totals"), [({}, [2]), ({"heal": False}, [])])
def test_a_projection_heals_and_never_goes_back(settings, totals):
    harness = harness_of(transform=f"{__name__}:double", **settings)
    harness.send("order", {"id": 1, "customer": 7, "total": -1})
    harness.run()
    assert [letter.code for letter in harness.dead_letters] == ["negative"]
    harness.send("order", {"id": 1, "customer": 7, "total": 1})
    harness.run()
    harness.redeliver()
    assert [event.data["total"] for event in harness.received] == totals


def test_the_tables_of_a_pattern_are_known_by_their_events():
    harness = harness_of({"capture": {"tables": ["public.*"]}}, types=["l*"], fields={"number": "n"})
    harness.send("lines", {"order_id": 1, "n": 2, "text": "a"}, key=["order_id", "n"])
    harness.send("users", {"id": 1})
    harness.run()
    assert [event.key for event in harness.received] == [{"order_id": 1, "number": 2}]


def test_a_target_that_selects_knows_what_happened():
    types = {"order": {"table": "orders", "old_values": ["status"]}}
    where = "old(status) = 'new' AND status = 'paid'"
    harness = harness_of({"types": types}, sink="kafka", on=["update"], where=where)
    for status in "new", "paid", "paid", "sent":
        harness.send("order", {"id": 1, "status": status})
    harness.send("order", {"id": 2, "status": "paid", "n": 2}, old={"status": "new", "n": 1})
    harness.run()
    assert sorted((event.version, event.changed, event.old) for event in harness.received) == [
        (2, ("status",), {"status": "new"}),
        (5, ("status", "n"), {"status": "new"}),
    ]


def test_a_webhook_skips_an_update_of_other_fields():
    harness = harness_of(sink="http", webhook={"url": "${UNSET_URL}"}, fields=["status"])
    for status, total in ("new", 1), ("new", 2), ("paid", 2):
        harness.send("order", {"id": 1, "customer": 7, "status": status, "total": total})
    harness.run()
    assert [(event.change, event.version) for event in harness.received] == [("insert", 1), ("update", 3)]


def test_mistakes_are_named():
    with pytest.raises(ConfigError, match=r"targets\.it\.transform: no module 'nowhere'"):
        harness_of(transform="nowhere:f")
    with pytest.raises(ValueError, match="did you mean 'order'"):
        harness_of().send("orders", {"id": 1})
    with pytest.raises(ValueError, match="whose file has them"):
        Harness(target="it", heal=True)
