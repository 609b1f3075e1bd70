"""What is refused at start, and the examples of docs/sinks/http.md."""

import json
import re
import tomllib
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook

from laneway.runtime.errors import ConfigError
from laneway.schemas.config import Config
from laneway.sinks.effect import Intent, Reply
from laneway.sinks.effect_options import EffectOptions
from laneway.sinks.http.options import AuthOptions, HttpOptions, WebhookOptions
from laneway.sinks.registry import target_factory
from laneway.streams.effects.runtime import Intake
from tests.sinks.http.conftest import build, intent
from tests.sinks.http.test_auth import SECRETS
from tests.support.paths import ROOT

pytestmark = pytest.mark.quick
PAGE = (ROOT / "docs" / "sinks" / "http.md").read_text("utf-8")
URL = "https://crm.example/c"


def create(**more):
    return {"create": {"url": URL, "id": "id"} | more}


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"create": None}, "give one of create, upsert and webhook"),
        ({"upsert": {"url": URL}}, "give one of"),
        ({"create": None, "upsert": {"url": URL}, "update": {"url": URL}}, "update does not go with upsert"),
        ({"create": {"url": URL}}, 'create.id: is required.*"upsert"'),
        ({"update": {"url": URL, "id": "id"}}, "update.id: only create"),
        ({"lookup": {"url": URL}}, "lookup.id: is required"),
        (create(id="{id}"), "create.id: write a path"),
        (create(methd="POST"), "create.methd: unknown key; did you mean 'method'"),
        (create(url="crm.example/c"), "create.url: write an address"),
        (create(url="ftp://crm.example/c"), "create.url: write an address"),
        (create(url="https://crm.example:99999/c"), "create.url: write an address"),
        (create(url="https://{tenant}.crm.example/c"), "cannot choose the host"),
        (create(url="https://crm.example{path}"), "cannot choose the host"),
        (create(url="https://me:hidden@crm.example/"), "under auth"),
        (create(url=URL + "/{remote_id}"), "create.url: there is no {remote_id}"),
        ({"create": None, "upsert": {"url": URL}, "delete": {"url": URL + "/{remote_id}"}}, "there is no"),
        ({"update": {"url": URL + "/{remoteId}"}}, "update.url: .*did you mean 'remote_id'"),
        (create(body={"a": ["{needs.compny}"]}) | {"needs": {"company": {"key": "c"}}}, "mean 'company'"),
        (create(body='{"name": "x"}'), "create.body: .*TOML table"),
        (create(body={"a": "{emial}"}) | {"columns": ["email"]}, "create.body: .*did you mean 'email'"),
        (create(body={"a": "{mail}"}) | {"fields": {"email": "mail"}}, "did you mean 'email'"),
        ({"headers": {"Host": "other.example"}}, "headers.Host.*sets this header itself"),
        ({"headers": {"X-Key": "hidden\r\nX-More: 1"}}, "on one line"),
        ({"headers": {"Idempotency-Key": "{id}"}, "idempotency_ttl": "1h"}, "idempotency_ttl sets this"),
        ({"on_status": {"40": "retry"}}, "write a status"),
        ({"on_status": {"409": "aplied"}}, "did you mean 'applied'"),
        ({"auth": {"kind": "bearer", "token": " "}}, "bearer needs token"),
        ({"auth": {"kind": "basic", "token": "hidden"}}, "basic takes no token"),
        ({"create": None, "webhook": {"url": URL, "secret": "hidden!"}}, "webhook.secret: write"),
        ({"proxy": "socks5://me:hidden@proxy.example"}, "proxy: write an address"),
    ],
)
def test_what_cannot_work_is_refused_at_start(options, problem):
    with pytest.raises(ConfigError, match=problem) as caught:
        build(**create() | options)
    assert "hidden" not in str(caught.value)


def test_known_fields_are_accepted():
    body = {"a": "{email}", "b": "{id}", "c": "{address.city}"}
    assert build(["email", "address"], **create(body=body)).links


@pytest.mark.parametrize("name", ["id", "ref"])
def test_a_renamed_key_goes_by_either_name(name):
    target = {"sink": "http", "start": "now", "fields": {"ref": "id"}, "upsert": {"url": f"{URL}/{{{name}}}"}}
    config = Config({"name": "shop", "types": {"contact": {"key": ["id"]}}, "targets": {"crm": target}})
    factory = target_factory(config, "crm", {"contact": ["id"]})
    runtime = SimpleNamespace(write=lambda _, events: [factory.build().call(Intent(e)) for e in events])
    calls = factory.shaped(Intake(runtime)).write([intent({"id": 1}).event])
    assert [call.request.target for call in calls] == [b"/c/1"]


def test_the_page_names_every_option():
    own = {*HttpOptions.model_fields, *WebhookOptions.model_fields, *AuthOptions.model_fields}
    assert {
        name for name in own - {*EffectOptions.model_fields} if not re.search(rf"[`.]{name}\b", PAGE)
    } == set()


def test_the_examples_on_the_page(target, crm, monkeypatch):
    monkeypatch.setenv("CRM_TOKEN", "an-example-token")
    monkeypatch.setenv("WEBHOOK_SECRET", SECRETS[0])
    examples = re.findall(r"```toml\n(.*?)```", PAGE.replace("https://crm.example", crm.url), re.DOTALL)
    contacts, deals, partner = (
        target(build(**options | {"types": None}))
        for example in examples
        for options in tomllib.loads(example)["targets"].values()
    )
    id = contacts.send({"name": "Ann"}).remote_id
    contacts.send({"name": "Bo"}, id)
    assert crm.records["contacts"] == {id: {"name": "Bo"}}

    deal = {"name": "Desks", "total": 12}
    reply = deals.send(deal)
    assert crm.records["deals"] == {reply.remote_id: {"ref": "1", "title": "Deal 1: Desks", "amount": 12}}
    assert (reply.result, deals.find(deal)) == ({"title": "Deal 1: Desks"}, Reply(reply.remote_id))
    crm.records["companies"]["c"] = {}
    linked = intent(deal, reply.remote_id, needs={"company": "c"})
    deals.run(deals.sink.send(*deals.sink.follow_ups(linked), linked))
    deals.send(None, reply.remote_id, deleted=True)
    assert [call.action for call in crm.applied()[-2:]] == ["associate", "delete"]

    [shown] = map(json.loads, re.findall(r"```json\n(.*?)```", PAGE, re.DOTALL))
    sent = intent(shown["data"])
    sent.event.headers = [("ce_time", shown["timestamp"].encode())]
    partner.run(partner.asend(sent))
    assert Webhook(SECRETS[0]).verify(crm.calls[-1].body, crm.calls[-1].headers) == shown
