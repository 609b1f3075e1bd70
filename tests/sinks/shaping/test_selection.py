"""`on`, `changed()` and `old()`, and what shaping leaves of an event's history."""

import pytest

from laneway.runtime.errors import ConfigError
from laneway.schemas.config.where import Where
from laneway.schemas.events.event import OLD_HEADER, WITHHELD
from laneway.schemas.events.wire import make_event
from laneway.sinks.base import APPLIED, NOT_ATTEMPTED, STALE
from laneway.sinks.registry import check_options

pytestmark = pytest.mark.quick
HANDLER = """
    from laneway.sinks import Reject
    seen = []
    def run(event):
        if event.data.get("status") == "bad":
            raise Reject()
        seen.append(event)
    def same(event):
        return event.data
"""
ROW = {"status": "shipped", "total": 5}
HOOK = {"url": "https://partner.example/", "secret": "c2VjcmV0" * 4}


def event(change, changed=None, old=None, id=1, **data):
    payload = None if change == "delete" else ROW | data
    more = {"change": change, "changed": changed, "old": old, "deleted": change == "delete"}
    return make_event("order", {"id": id}, 1, payload, link_key="lane", **more)


EVENTS = {
    "insert": event("insert"),
    "small": event("insert", total=1, status="new"),
    "shipped": event("update", ["status"], {"status": "paid"}),
    "repriced": event("update", ["total"], {"total": 4}),
    "idle": event("update", [], {}),
    "delete": event("delete", old={"status": "paid", "total": 5}),
    "snapshot": event("snapshot"),
}


@pytest.fixture
def handler(project):
    project.document["types"]["order"] = {"table": "orders", "key": ["id"], "old_values": True}
    name = project.code(HANDLER)
    return lambda **target: project.sink(sink="python", handler=name, types=["order"], **target)


@pytest.mark.parametrize(
    ("target", "taken"),
    [
        ({"on": "INSERT"}, "insert small"),
        ({"on": ["update", "snapshot"]}, "shipped repriced snapshot"),
        ({"on": ["insert", "delete"], "where": "total > 2"}, "insert delete"),
        ({"on": ["update"], "fields": ["total"]}, "repriced"),
        ({"where": "status = 'shipped' and changed(status)"}, "insert shipped"),
        ({"where": "changed(status)", "on": ["update"], "fields": ["total"]}, "shipped"),
        ({"where": "OLD (status) = 'paid' and total = 5"}, "shipped delete"),
        ({"where": "old(status) = 'shipped'"}, "repriced"),
        ({"where": "old(status) is null"}, "insert small"),
    ],
)
def test_what_is_passed_over_is_skipped(project, handler, target, taken):
    sink = handler(**target)
    outcomes = {name: sink.write([each])[0] for name, each in EVENTS.items()}
    assert outcomes == {name: APPLIED if name in taken.split() else STALE for name in EVENTS}
    assert [each.change for each in project.module.seen] == [EVENTS[name].change for name in taken.split()]


def test_what_cannot_be_judged_stops_its_lane(handler):
    withheld = event("delete")
    withheld.headers.append((OLD_HEADER, WITHHELD))
    paid = handler(where="old(status) = 'paid' and status? != 'lost'")
    assert paid.write([event("update", ["status"], status="lost"), event("delete", id=2)]) == [STALE] * 2
    for lacking in event("update", ["status"]), event(None), withheld:
        assert paid.write([lacking])[0].code == "missing_old"
    new, skipped = handler(on=["insert"]), event("update", id=2)
    for first, code in (event(None), "unknown_change"), (event("insert", status="bad"), "rejected"):
        before, failure, after = new.write([event("update", id=3), first, skipped])
        assert (before, failure.code, after) == (STALE, code, NOT_ATTEMPTED)
    assert handler(on=["insert", "update"], where="changed(total)").write([event(None)]) == [APPLIED]


def test_history_shows_only_what_the_target_gets(project, handler):
    def seen(given, **target):
        assert handler(**target).write([given]) == [APPLIED]
        last = project.module.seen[-1]
        return last.change, last.changed, last.old

    both, delete = event("update", ["status", "total"], {"status": "paid", "total": 4}), EVENTS["delete"]
    assert seen(both) == ("update", ("status", "total"), {"status": "paid", "total": 4})
    assert seen(both, fields={"state": "status"}) == ("update", ("state",), {"state": "paid"})
    assert seen(delete, fields=["total"]) == ("delete", None, {"total": 5})
    assert seen(both, transform=f"{project.name}:same") == ("update", None, None)
    assert seen(delete, transform=f"{project.name}:same") == ("delete", None, None)
    assert seen(both, where="total > 9") == seen(delete, where="total > 9") == ("delete", None, None)
    assert seen(delete, where="total < 9") == ("delete", None, {"status": "paid", "total": 5})
    # It has just come to match, so it is news to the target.
    assert seen(EVENTS["repriced"], where="total > 4", fields=["status"]) == ("update", None, {})


def test_fields_may_still_be_called_old_and_changed():
    where = Where("changed and old.status = 1 and not (old = 2)")
    assert not where.of_changes
    assert where.matches({"changed": True, "old": {"status": 1}})


@pytest.mark.parametrize(
    ("target", "refusal"),
    [
        (
            {"sink": "redis", "url": "redis://cache.example", "key": "{id}", "on": "insert"},
            "on: this target is a copy",
        ),
        ({"sink": "kafka", "topic": "t", "mode": "states", "where": "changed(a)"}, "where: this .* a copy"),
        ({"on": ["insret"]}, "did you mean 'insert'"),
        ({"on": ["insert"], "heal": True}, "heal: .* no later event"),
        ({"on": ["insert"], "start": "backfill"}, r'write on = \["insert", "snapshot"\]'),
        ({"on": ["insert"], "types": ["note"]}, "'note' is published"),
        ({"where": "changed(a)", "types": ["note"]}, "do not say what changed"),
        ({"where": "changed(a)", "on": ["delete"]}, "a delete changes no field"),
        ({"where": "old(a) = 1", "on": ["insert"]}, "only an update and a delete"),
        ({"where": "old(b) = 1"}, r'under \[types.order\] write old_values = \["a", "b"\]'),
        ({"where": "changed(a.b)"}, r"write changed\(a\)"),
    ],
)
def test_what_could_never_work_is_refused(project, target, refusal):
    project.document["types"] = {"order": {"table": "orders", "old_values": "a"}, "note": {"key": ["id"]}}
    usual = {} if "sink" in target else {"sink": "http", "start": "now", "webhook": HOOK}
    with pytest.raises(ConfigError, match=refusal):
        check_options(project.config(**{"types": ["order"]} | usual | target))
