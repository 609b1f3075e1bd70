"""Which calls an event needs, and what they carry."""

from decimal import Decimal
from urllib.parse import unquote

import pytest

from laneway.sinks.base import Reject, Uncertain
from laneway.sinks.effect import Reply
from tests.sinks.http.conftest import intent
from tests.support.crm import Fault

pytestmark = pytest.mark.quick
LOOKUP = {"url": "/contacts?email={email}", "id": "results.0.id"}


def test_a_record_is_created_updated_and_deleted_on_one_connection(target, crm):
    contacts = target()
    payload = b'{"id": 1, "owed": 0.10000000000000000001, "name": "Zo\xc3\xab"}'
    id = contacts.send(payload).remote_id
    assert (crm.calls[0].body, crm.calls[0].headers["content-type"]) == (payload, "application/json")
    assert contacts.send({"name": "Ann"}, id) == Reply()
    assert crm.records["contacts"] == {id: {"name": "Ann"}}
    assert contacts.send(None, id, deleted=True) == Reply()
    assert [(call.method, call.action, call.connection) for call in crm.calls] == [
        ("POST", "create", 1),
        ("PUT", "update", 1),
        ("DELETE", "delete", 1),
    ]
    assert crm.calls[2].body == b""


def test_events_that_need_no_call(target):
    assert target().sink.call(intent(deleted=True)) is None
    sink = target(update=None, delete=None).sink
    assert sink.call(intent({}, "7")) is None
    assert sink.call(intent({}, "7", deleted=True)) is None


def test_only_put_and_delete_are_repeatable_unless_declared(target):
    def flags(sink):
        calls = intent(), intent({}, "7"), intent({}, "7", deleted=True)
        return [sink.call(each).repeatable for each in calls]

    assert flags(target().sink) == [False, True, True]
    patch = {"url": "/c/{remote_id}", "method": "patch"}
    assert flags(target(update=patch, delete={"url": "/c", "repeatable": False}).sink) == [False] * 3
    assert flags(target(update=patch | {"repeatable": True}).sink)[1]


def test_an_upsert_by_our_own_key_keeps_no_link(target, crm):
    keyed = target(upsert={"url": "/keyed/contacts/{id}"}, delete={"url": "/keyed/contacts/{id}"})
    assert not keyed.sink.links
    assert [keyed.send({"n": n}) for n in (1, 2)] == [Reply(), Reply()]
    assert crm.records["contacts"] == {"1": {"n": 2}}
    keyed.send(deleted=True)
    assert crm.records["contacts"] == {}


def test_an_upsert_with_an_id_needs_it_only_until_the_record_is_linked(target, crm):
    keyed = target(upsert={"url": "/keyed/contacts/{id}", "id": "id"})
    crm.script(Fault(201, body=b'{"id": 9}'))
    assert keyed.sink.links
    assert [keyed.send().remote_id, keyed.send({}, "9").remote_id] == ["9", None]


def test_a_body_template_keeps_types_and_exact_numbers(target, crm):
    body = {
        "all": "{payload}",
        "typed": ["{n}", "{owed}", "{ok}", "{none}", "{address}", "{tags.1}", "{gone?}", 5, True],
        "cast": ["{n:text}", "{needs.company:number}", "{none.deeper}"],
        "text": "{{{type}}} {tenant} {address.city} {payload.type} {ok} {owed}{none?} {id} {a.b}",
        "left_out": "{none?}",
    }
    owed = Decimal("0.000000010000000000000000010")
    data = {"n": 2**70, "owed": owed, "ok": False, "none": None, "address": {"city": '"}'}}
    data |= {"tags": ["a", "b"], "type": "lead", "a.b": "dotted"}
    contacts = target(
        create={"url": "/c", "id": "id", "body": body}, needs={"company": {"key": "company_id"}}
    )
    contacts.send(data, tenant="acme", needs={"company": "12"})
    assert crm.calls[0].data == {
        "all": data,
        "typed": [2**70, owed, False, None, {"city": '"}'}, "b", 5, True],
        "cast": [str(2**70), 12, None],
        "text": '{contact} acme "} lead false 0.000000010000000000000000010 1 dotted',
    }
    assert contacts.fails(Reject, data, tenant="acme", needs={"company": "x1"}).code == "bad_value"


def test_a_form(target, crm):
    data = {"name": "a&b=c +", "address": {"city": "Köln"}, "tags": ["x", 2], "none": None, "ok": True}
    target(create={"url": "/c", "id": "id", "encoding": "form"}).send(data)
    fields = {"name": "a&b=c +", "address[city]": "Köln", "tags[0]": "x", "tags[1]": "2"}
    assert crm.calls[0].data == fields | {"none": "", "ok": "true"}


def test_a_field_that_is_absent_or_null_is_rejected_before_any_call(target, crm):
    contacts = target(create={"url": "/c/{email}", "id": "id"})
    failure = contacts.fails(Reject, {"e_mail": "a"})
    assert (failure.code, "did you mean 'e_mail'" in str(failure)) == ("missing_field", True)
    assert contacts.fails(Reject, {"email": None}).code == "missing_field"
    assert crm.calls == []


@pytest.mark.parametrize(
    "value",
    ["a/b", "../x", "a?b=c&d#e", "@x:1/", "%2e%2e", "a\r\nX-More: 1", " é\0\\ ", "{id}", "a+b", "..."],
)
def test_values_stay_text_in_paths_queries_and_headers(target, crm, value):
    call = {"url": "/keyed/c/{v}?q={v}&fixed=é", "headers": {"X-Value": "{v}", "X-None": "{none?}"}}
    target(upsert=call, headers={"x-value": "replaced", "X-Type": "{type}"}).send({"v": value})
    [seen] = crm.calls
    assert (seen.path, seen.query) == (["keyed", "c", value], {"q": value, "fixed": "é"})
    assert (unquote(seen.headers["x-value"]), seen.headers["x-type"]) == (value, "contact")
    assert not {"x-more", "x-none"} & set(seen.headers)


@pytest.mark.parametrize("value", ["", ".", "..", "x" * 9000], ids=lambda value: value[:3])
def test_a_value_that_would_address_something_else_is_rejected(target, crm, value):
    assert target().fails(Reject, {}, value, deleted=True).code == "bad_value"
    assert crm.calls == []


def test_the_digest_follows_the_state_that_an_update_sends(target):
    create = {"url": "/c", "id": "id", "body": {"name": "{name}", "source": "shop"}}
    update = {
        "url": "/c/{remote_id}",
        "body": {"id": "{remote_id}", "name": "{name}", "at": "{needs.company}"},
    }
    sink = target(create=create, update=update, needs={"company": {"key": "company_id"}}).sink

    def digest(remote_id, company="1", **data):
        return sink.call(intent({"name": "Ann"} | data, remote_id, needs={"company": company})).digest

    assert digest(None) == digest("7") == digest("8") == digest("7", unsent=1)
    assert len({digest("7"), digest("7", name="Bo"), digest("7", name=None), digest("7", "2")}) == 4
    whole = target().sink
    assert whole.call(intent({"n": 1})).digest == whole.call(intent({"n": 1}, "7", version=2)).digest
    assert whole.call(intent({"n": 1})).digest != whole.call(intent({"n": 2}, "7")).digest


def test_associations_follow_unless_their_need_is_null(target, crm):
    needs = {"company": {"key": "company_id"}, "owner": {"key": "owner_id"}}
    links = {name: {"url": f"/contacts/{{remote_id}}/{name}/{{needs.{name}}}"} for name in needs}
    contacts = target(needs=needs, associations=links)
    crm.records["company"]["c1"] = {}
    linked = intent({}, contacts.send().remote_id, needs={"company": "c1", "owner": None})
    [call] = contacts.sink.follow_ups(linked)
    assert contacts.run(contacts.sink.send(call, linked)) == Reply()
    assert crm.associations == [["contacts", linked.remote_id, "company", "c1"]]
    moved, owner = contacts.sink.follow_ups(intent({}, "7", needs={"company": "c2", "owner": "o"}))
    assert moved.name == call.name != owner.name
    assert moved.digest != call.digest
    assert not contacts.sink.follow_ups(intent({}, "7", needs=linked.needs, deleted=True))


def test_a_key_makes_a_resend_harmless_and_differs_by_event_and_call(target, crm):
    crm.idempotency = True
    contacts = target(idempotency_ttl="24h")
    crm.script(Fault(drop="after"))
    contacts.fails(Uncertain)
    id = contacts.send().remote_id
    assert list(crm.records["contacts"]) == [id]
    contacts.send({}, id)
    contacts.send({}, id, version=2)
    assert len({call.headers["idempotency-key"] for call in crm.calls}) == 3
    assert (contacts.sink.call(intent()).keyed, target().sink.call(intent()).keyed) == (True, False)
    target(idempotency_ttl="1h", idempotency_header="X-Request-Id").send()
    target().send()
    assert [{"x-request-id", "idempotency-key"} & set(call.headers) for call in crm.calls[-2:]] == [
        {"x-request-id"},
        set(),
    ]


def test_a_lookup_finds_one_record_and_never_guesses(target, crm):
    contacts = target(lookup=LOOKUP | {"result": {"mail": "results[0].fields.email"}})
    ann = {"email": "ann+1@example.com"}
    assert (contacts.sink.finds, target().sink.finds) == (True, False)
    assert contacts.find(ann) is None
    id = contacts.send(ann).remote_id
    assert contacts.find(ann) == Reply(id, {"mail": ann["email"]})
    crm.script(Fault(404))
    assert contacts.find(ann) is None
    contacts.send(ann)
    with pytest.raises(Uncertain, match="found 2 records"):
        contacts.find(ann)
    before = len(crm.calls)
    assert [contacts.find(data) for data in ({"email": ""}, {"email": None}, {})] == [None] * 3
    assert len(crm.calls) == before
