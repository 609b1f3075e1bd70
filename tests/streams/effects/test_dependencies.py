import pytest

from laneway.runtime.errors import ConfigError
from laneway.streams.effects import lifecycle
from tests.streams.effects.rig import http_target
from tests.support.crm import Fault


@pytest.fixture(autouse=True)
def only_waking_ends_a_wait(monkeypatch):
    monkeypatch.setattr(lifecycle, "FIRST_LOOK", 600)


def deals(url, **options):
    needs = {name: {"target": f"{name}_sync", "key": f"{name}_id"} for name in ("company", "contact")}
    associations = {
        name: {"method": "POST", "url": f"{url}/deal/{{remote_id}}/{name}/{{needs.{name}}}"} for name in needs
    }
    return {
        "company_sync": http_target(url, "company"),
        "contact_sync": http_target(url, "contact"),
        "deal_sync": http_target(url, "deal", needs=needs, associations=associations) | options,
    }


def test_an_event_waits_for_a_link_without_spending_attempts_and_wakes_when_it_appears(rig, crm):
    rig.start(**deals(crm.url, retry={"attempts": 1}))
    rig.send(1, "deal", company_id=7, contact_id=None)
    rig.send(2, "deal", company_id=None, contact_id=None)
    rig.send(7, "company", tenant="another")
    rig.settle(held=1)
    assert rig.heads() == [("waiting", 0, 'waits for company {"id":7} in the target company_sync')]
    rig.send(7, "company")
    rig.settle()
    assert crm.associations == [["deal", "deal-4", "company", "company-3"]]
    assert rig.sql("TABLE laneway.waits") == []


def test_a_retry_resumes_after_the_last_association_that_succeeded(rig, crm):
    rig.start(**deals(crm.url))
    rig.send(7, "company")
    rig.send(8, "contact")
    rig.send(9, "contact")
    rig.settle()
    crm.script(None, None, Fault(status=422))
    rig.send(1, "deal", company_id=7, contact_id=8)
    rig.until(rig.dead)
    rig.restart()
    crm.script(Fault(drop="after"))
    rig.command("requeue", all=True)
    assert [code for _, code in rig.until(rig.dead)] == ["uncertain"]
    rig.resolve(applied=True)
    rig.send(1, "deal", company_id=7, contact_id=9)
    rig.settle()
    actions = [call.action for call in crm.applied()[3:]]
    assert actions == ["create", "associate", "associate", "update", "associate"]
    assert [other for *_, other in crm.associations] == [rig.links()[id] for id in (7, 8, 9)]


def test_a_cycle_a_bad_reference_and_a_wait_past_its_limit_are_dead_letters(rig, crm):
    rig.start(crm=http_target(crm.url, needs={"boss": {"key": "boss_id"}}, concurrency=1))
    for id, boss in (1, 2), (2, 3), (3, 1), (4, 4):
        rig.send(id, boss_id=boss)
    rig.send(5)
    rig.send(6, boss_id=7, lane="shared")
    rig.send(7, boss_id=None, lane="shared")
    rig.settle(held=7)
    assert [code for _, code in rig.dead()] == ["dependency_cycle", "dependency_cycle", "bad_reference"]
    rig.sql("UPDATE laneway.waits SET since = since - interval '1 h'")
    rig.sql("UPDATE laneway.lanes SET due_at = due_at - interval '1 h'")
    rig.until(lambda: len(rig.dead()) == 6)
    assert [code for _, code in rig.dead()][3:] == ["dependency_timeout"] * 2 + ["dependency_cycle"]
    assert crm.calls == []


@pytest.mark.quick
@pytest.mark.parametrize(
    ("need", "message"),
    [
        ({"key": "a", "target": "crn"}, "needs.it.target: no target 'crn'; did you mean 'crm'"),
        ({"key": "a", "type": "deal"}, "needs.it.type: 'crm' does not receive it"),
        ({"key": ["a", "b"]}, "needs.it.key: name one payload field for each key field"),
    ],
)
def test_a_need_that_cannot_be_met_is_refused_at_the_start(rig, crm, need, message):
    with pytest.raises(ConfigError, match=message):
        rig.start(crm=http_target(crm.url, needs={"it": need}))
