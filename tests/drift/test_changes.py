from contextlib import closing
from copy import deepcopy

import pytest

from laneway.schemas.config import Config
from laneway.streams.drift.changes import Fingerprint, read_changes
from laneway.streams.drift.fingerprint import differing, parts_of
from laneway.streams.jobs import store
from tests.drift.steps import Page, add_orders
from tests.effects.rig import http_target
from tests.support.waiting import until

DOCUMENT = {
    "name": "shop",
    "types": {"order": {"table": "orders"}},
    "targets": {
        "cache": {"sink": "redis", "url": "redis://:first@127.0.0.1", "key": "order:{id}"},
        "table": {"sink": "postgres", "dsn": "postgresql://127.0.0.1/a", "table": "a"},
        "crm": http_target("http://127.0.0.1", "order"),
    },
}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("target", "settings", "changed"),
    [
        ("cache", {"url": "redis://:second@127.0.0.1:1", "batch_size": 1, "ttl": "1h", "mode": "store"}, ""),
        ("cache", {"types": "ORDER", "on_change": "backfill", "reconcile": {}}, ""),
        ("cache", {"key": "o:{id}", "revision": 2, "where": "id > 1"}, "key revision where"),
        ("cache", {"fields": ["id"], "transform": "a:b"}, "fields transform"),
        ("table", {"sink": "pg", "dsn": "postgresql://127.0.0.1/b"}, ""),
        ("table", {"table": "b"}, "table"),
        ("crm", {"auth": {"kind": "bearer", "token": "another"}, "concurrency": 1}, ""),
        ("crm", {"create": {"url": "http://127.0.0.1/", "body": {"a": "${UNSET}"}}}, "create.body"),
    ],
)
def test_only_what_is_stored_is_in_the_fingerprint(target, settings, changed):
    document = deepcopy(DOCUMENT)
    document["targets"][target] |= settings
    found = differing(parts_of(Config(DOCUMENT), target), parts_of(Config(document), target))
    assert sorted(found) == changed.split()


def test_a_change_is_reported_until_it_is_projected(shop, laneway):
    page, cache = Page("changing-a-target.md"), shop.document["targets"]["cache"]
    del shop.document["targets"]["reporting"]
    cache["types"] = "order"
    old = shop.init().start("relay", "lanes")
    add_orders(shop, 3)
    until(lambda: shop.cached(3) and shop.sql("TABLE laneway.fingerprints"))
    # As the released version leaves it: a target that has run, and no fingerprint.
    shop.sql("DELETE FROM laneway.fingerprints")
    assert read_changes(shop.init().config) == {}

    backfill, accept = page.commands[:2]
    cache["fields"] = ["status"]
    message = laneway("status", "--json").json["targets"]["cache"]["changed"]["message"]
    assert f"cache: {message}" in page.text
    assert message in laneway("status").stdout
    assert "with other settings meanwhile" in laneway(*backfill).stderr
    assert read_changes(shop.config)["cache"].settings == ["fields"]

    cache |= page.tables[0]["targets"]["cache"] | {"where": "id > 1"}
    new = shop.start("lanes")
    new.logs("the target has changed")
    started = "SELECT id FROM laneway.jobs WHERE id LIKE 'change:%%'"
    assert shop.sql(started) == []
    assert old.stop() == 0
    [(id,)] = until(lambda: shop.sql(started))
    laneway(*backfill, "--id", id)
    assert [shop.cached(1), shop.cached(2)] == [None, {"id": 2, "status": "new"}]
    assert read_changes(shop.config) == {}

    # A worker has written under other settings, so going back is a change too.
    cache["revision"] = 3
    with closing(store.connect(shop.config)) as source:
        Fingerprint.of(shop.config, "cache").enter(source)
    cache["revision"] = 2
    assert "revision changed" in laneway("check", expect=None).stdout
    assert "accepted the change of revision" in laneway(*accept).stdout
    assert read_changes(shop.config) == {}
