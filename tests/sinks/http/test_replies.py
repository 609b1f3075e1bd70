"""What each reply, or the lack of one, is taken to mean."""

import gzip
import json
import time
from decimal import Decimal
from email.utils import formatdate

import pytest

from laneway.sinks.base import Reject, Retry, Unavailable, Uncertain
from laneway.sinks.effect import Reply, Throttled
from tests.support.crm import Fault

pytestmark = pytest.mark.quick


def create(**more):
    return {"url": "/contacts", "id": "id"} | more


def test_each_status_has_its_verdict_and_is_sent_once(target, crm):
    contacts = target()
    verdicts = {
        Reject: [301, 307, 308, 400, 403, 404, 409, 410, 422],
        Uncertain: [302, 303, 500, 502, 503, 504],
        Unavailable: [401, 407],
        Retry: [408, 421, 425],
        Throttled: [429],
    }
    for kind, statuses in verdicts.items():
        for status in statuses:
            crm.script(Fault(status, {"Location": f"{crm.url}/elsewhere"}))
            failure = contacts.fails(kind, {}, "7")
            assert failure.code == ("uncertain" if kind is Uncertain else f"http_{status}")
            assert f"update: PUT to 127.0.0.1:{crm.port} answered {status}" in str(failure)
    assert [call.target for call in crm.calls] == ["/contacts/7"] * sum(map(len, verdicts.values()))
    crm.script(Fault(404), Fault(410))
    assert [contacts.send({}, "7", deleted=True) for _ in range(2)] == [Reply(), Reply()]


def test_overrides_go_by_status_then_by_call(target, crm):
    contacts = target(
        on_status={"5XX": "retry", "503": "throttled", "4xx": "unavailable", "409": "reject"},
        create=create(on_status={"5xx": "reject", "409": "applied", "202": "uncertain"}),
    )
    for status, remote_id, kind in [
        (500, "7", Retry),
        (500, None, Reject),
        (503, None, Throttled),
        (403, "7", Unavailable),
        (429, "7", Throttled),
        (409, "7", Reject),
        (202, None, Uncertain),
    ]:
        crm.script(Fault(status, body=b'{"id": 5}'))
        contacts.fails(kind, {}, remote_id)
    crm.script(Fault(409, body=b'{"id": 5}'), Fault(409), Fault(404))
    assert contacts.send().remote_id == "5"
    contacts.fails(Uncertain)
    assert contacts.send({}, "7", deleted=True) == Reply()


def test_retry_after_in_seconds_or_as_a_date(target, crm):
    contacts = target()

    def wait(value, **more):
        crm.script(Fault(429, {"Retry-After": value} | more))
        return contacts.fails(Throttled).seconds

    assert [wait(text) for text in ("7", "0.5", "9" * 400, "soon", "-1", "")] == [7, 0.5, 86400, *[None] * 3]
    then = "Sun, 06 Nov 1994 08:49:00 GMT"
    dates = "Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"
    assert [wait(date, Date=then) for date in dates] == [37] * 3
    assert wait(then) == 0
    assert 3000 < wait(formatdate(time.time() + 3600, usegmt=True)) <= 3600


@pytest.mark.parametrize("status", [502, 503, 504])
def test_a_gateway_s_retry_after_holds_later_calls_and_proves_nothing(target, crm, status):
    contacts = target()
    crm.script(Fault(status, {"Retry-After": "0"}), Fault(status, {"Retry-After": "600"}))
    contacts.fails(Uncertain)
    contacts.fails(Uncertain)
    assert 500 < contacts.fails(Throttled, id=2).seconds <= 600
    assert len(crm.calls) == 2


def test_a_webhook_that_is_gone_pauses_the_target(target, crm):
    crm.script(Fault(410), Fault(410))
    target(webhook={"url": "/hooks/{id}", "secret": "c2VjcmV0" * 4}).fails(Reject)
    hook = target(webhook={"url": "/hooks", "secret": "c2VjcmV0" * 4}, on_status={"4xx": "reject"})
    assert "wants no more webhooks" in str(hook.fails(Unavailable))


def test_where_a_reply_may_hold_the_id(target, crm):
    for place, body, headers, id in [
        ("data.0.id", b'{"data": [{"id": 123456789012345678901234}]}', {}, "123456789012345678901234"),
        ("[1]", b'\xef\xbb\xbf["a", "b"]', {}, "b"),
        (".", b"0", {}, "0"),
        ("header:Location", b"", {"Location": "https://crm.example/c/a%2Fb/?x=1/2"}, "a/b"),
        ("header:X-Id", b"no JSON", {"x-id": "a/b "}, "a/b"),
        ("id", gzip.compress(b'{"id": "z"}'), {"Content-Encoding": "gzip"}, "z"),
    ]:
        crm.script(Fault(200, headers, body))
        assert target(create=create(id=place)).send().remote_id == id


def test_a_success_without_its_id_is_uncertain(target, crm):
    contacts = target()
    ids = [b'{"id": %b}' % id for id in (b"null", b'""', b"true", b"1.5", b"{}", b'"\xff"')]
    for body in b"", b"<html>", b"{}", b"[" * 100_000, *ids:
        crm.script(Fault(201, body=body))
        assert "without an id at 'id'" in str(contacts.fails(Uncertain))
    crm.script(Fault(201, {"Location": "https://crm.example"}))
    target(create=create(id="header:Location")).fails(Uncertain)


def test_results_are_exact_and_bounded(target, crm):
    result = {name: f"fields.{name}" for name in ("big", "zero", "owed", "none", "absent")}
    data = {"big": "x" * 9000, "zero": "\0", "owed": Decimal("0.10"), "none": None}
    reply = target(create=create(result=result | {"at": "header:Location"})).send(data)
    assert reply.result == {"owed": Decimal("0.10"), "none": None, "at": f"/contacts/{reply.remote_id}"}


def test_a_reply_past_the_limit_is_not_read_but_its_status_counts(target, crm):
    contacts = target(max_response="10kB")
    body = json.dumps({"id": 1, "more": "x" * 3_000_000}).encode()
    packed = gzip.compress(body)
    assert len(packed) < 10_000
    crm.script(Fault(201, body=body), Fault(201, {"Content-Encoding": "gzip"}, packed))
    assert all("max_response" in str(contacts.fails(Uncertain)) for _ in range(2))
    crm.script(Fault(200, body=body), Fault(422, body=body))
    assert contacts.send({}, "7") == Reply()
    assert contacts.fails(Reject).code == "http_422"
    assert contacts.send().remote_id in crm.records["contacts"]


def test_a_message_has_the_reason_and_nothing_secret(target, crm):
    contacts = target(
        create=create(url="/hooks/T0123456789abcdefghijklm?email={email}&v=2"),
        headers={"X-Partner": "own-header-value"},
        auth={"kind": "bearer", "token": "the-bearer-token"},
    )

    def echo(call):
        sent = [call.target, call.query["email"], call.headers["authorization"], call.headers["x-partner"]]
        error = {"message": f"name is taken\x1b[0m: {' '.join(sent)}" + " and more" * 999}
        return Fault(422, body=json.dumps({"errors": [error], "record": "private"}).encode())

    crm.hook = echo
    message = str(contacts.fails(Reject, {"email": "ann@example.com"}))
    assert "name is taken" in message
    assert len(message) < 300
    leaks = "ann", "bearer-token", "own-header", "T0123", "v=2", "private", "\x1b"
    assert [leak for leak in leaks if leak in message] == []
    crm.hook = lambda call: Fault(400, body=b"<html>private</html>")
    assert str(contacts.fails(Reject, {"email": "a"})).endswith("answered 400")
