"""Credentials, tokens and signatures."""

import base64

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from laneway.runtime.errors import redact
from laneway.sinks.base import Unavailable, Uncertain
from laneway.sinks.effect import Reply
from tests.support.crm import Fault

pytestmark = pytest.mark.quick
CLIENT = "an id", "s3cr:t+/ %"
OAUTH = {"kind": "oauth2", "token_url": "/token", "client_id": CLIENT[0], "client_secret": CLIENT[1]}
SECRETS = ["whsec_" + base64.b64encode(bytes([n]) * 32).decode() for n in (1, 2, 3)]


def test_fixed_credentials_are_sent_and_masked(target, crm):
    target(auth={"kind": "Bearer", "token": "tok-bearer\n"}, headers={"X-Auth": "Key key-in-header"}).send()
    target(auth={"kind": "basic", "username": "zoë", "password": "pass:word"}).send()
    encoded = base64.b64encode("zoë:pass:word".encode()).decode()
    assert [call.headers["authorization"] for call in crm.calls] == ["Bearer tok-bearer", f"Basic {encoded}"]
    assert redact(f"tok-bearer key-in-header pass:word {encoded}") == "*** *** *** ***"


@pytest.mark.parametrize("client_auth", ["basic", "body"])
def test_one_token_serves_all_calls_and_one_refresh_replaces_it(target, crm, client_auth):
    crm.client = CLIENT
    contacts = target(
        auth=OAUTH | {"client_auth": client_auth, "scope": "a b", "params": {"audience": "crm"}}
    )
    assert {type(reply) for reply in contacts.together(20)} == {Reply}
    [asked] = crm.token_calls
    assert (asked.data["scope"], asked.data["audience"]) == ("a b", "crm")
    assert ("client_secret" in asked.data) == (client_auth == "body") != ("authorization" in asked.headers)

    crm.tokens.clear()
    crm.script(Fault(hang="after"))  # This 401 arrives once the new token is in use.
    crm.after = lambda call: crm.hanging and crm.hanging.pop()()
    assert {type(reply) for reply in contacts.together(20)} == {Reply}
    assert (len(crm.token_calls), len(crm.applied("create"))) == (2, 40)


def test_a_second_401_pauses_the_target(target, crm):
    crm.client, crm.hook = CLIENT, lambda call: Fault(401)
    assert target(auth=OAUTH).fails(Unavailable).code == "http_401"
    assert len({call.headers["authorization"] for call in crm.calls}) == len(crm.calls) == 2


def test_a_token_is_renewed_before_it_is_refused(target, crm):
    crm.client, crm.token_lifetime = CLIENT, "0"
    contacts = target(auth=OAUTH)
    contacts.send()
    crm.tokens.clear()
    contacts.send()
    assert [call.status for call in crm.calls] == [201, 201]


def test_no_failure_to_get_a_token_is_uncertain(target, crm):
    crm.client = CLIENT
    contacts = target(auth=OAUTH)
    echo = b'{"error_description": "wrong secret %b"}' % CLIENT[1].encode()
    broken = b'{"access_token": "a\\r\\nb"}'
    for fault in Fault(500), Fault(drop="after"), Fault(200, body=broken), Fault(400, body=echo):
        crm.token_faults.append(fault)
        assert (failure := contacts.fails(Unavailable)).code == "authentication"
    assert str(failure).endswith("answered 400: wrong secret ***")
    assert crm.calls == []
    assert contacts.send().remote_id
    crm.token_faults.append(Fault(hang="before"))
    assert target(auth=OAUTH, timeout="200ms").fails(Unavailable).code == "authentication"


def test_webhooks_pass_the_standard_library_and_keep_their_id(target, crm):
    hooks = target(webhook={"url": "/hooks", "secret": SECRETS[:2]})
    assert not hooks.sink.links
    crm.script(Fault(drop="after"))
    hooks.fails(Uncertain, {"name": "Zoë"}, tenant="acme")
    assert hooks.send({"name": "Zoë"}, tenant="acme") == Reply()
    hooks.send({"id": 1}, version=2, deleted=True)
    for secret in SECRETS[:2]:
        bodies = [Webhook(secret).verify(call.body, call.headers) for call in crm.calls]
        assert [(each["type"], each["tenant"], each["version"], each["data"]) for each in bodies[1:]] == [
            ("contact.changed", "acme", 1, {"name": "Zoë"}),
            ("contact.deleted", None, 2, {"id": 1}),
        ]
    first, again, other = (call.headers["webhook-id"] for call in crm.calls)
    assert first == again != other
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRETS[2]).verify(crm.calls[0].body, crm.calls[0].headers)


def test_a_webhook_with_a_body_of_its_own(target, crm):
    body = {"gone": "{event.deleted}", "v": "{event.version}", "id": "{id}"}
    target(webhook={"url": "/hooks", "secret": SECRETS[0], "body": body}).send(deleted=True, version=3)
    [call] = crm.calls
    assert Webhook(SECRETS[0]).verify(call.body, call.headers) == {"gone": True, "v": 3, "id": 1}
