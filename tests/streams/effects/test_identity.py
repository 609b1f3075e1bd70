"""An effect starts where it was told to, and never creates a record again because a name or a type
changed."""

import time

import psycopg
import pytest

from laneway.runtime.errors import ConfigError
from laneway.schemas.events.wire import make_event
from tests.ops.conftest import laneway  # noqa: F401
from tests.streams.effects.rig import http_target
from tests.streams.effects.test_deployment import contacts
from tests.support.crm import Fault
from tests.support.waiting import until

WAIT = ("wait", "--timeout=100")


def actions(crm):
    return [(call.action, call.data.get("name")) for call in crm.applied()]


def test_history_is_what_was_committed_whatever_its_versions(shop, laneway, crm):  # noqa: F811
    contacts(shop)
    shop.document["types"]["note"] = {"key": ["id"]}
    shop.init().sql("INSERT INTO contacts VALUES (1, 'in the outbox')")
    shop.produce([make_event("note", {"id": 1}, time.time_ns() // 1000 + 10**9, {"name": "spooled"})])
    shop.document["targets"] = {
        "now": http_target(crm.url, "note", start="now"),
        "all": http_target(crm.url, start="backfill"),
    }
    with psycopg.connect(shop.source) as early, psycopg.connect(shop.source) as late:
        early.execute("INSERT INTO contacts VALUES (2, 'before the backfill')")
        late.execute("INSERT INTO contacts VALUES (3, 'after it')")
        shop.init()
        early.commit()
        shop.start()
        laneway(*WAIT)
    laneway(*WAIT)
    names = ("after it", "before the backfill", "in the outbox")
    assert sorted(actions(crm)) == [("create", name) for name in names]


def test_a_record_is_not_created_again_when_names_and_types_change(shop, laneway, crm):  # noqa: F811
    contacts(shop, targets={"crm": http_target(crm.url)})
    worker = shop.init().start("relay", "lanes")
    shop.sql("INSERT INTO contacts VALUES (1, 'a'); ALTER TABLE contacts RENAME id TO number")
    shop.init().sql("UPDATE contacts SET name = 'b'")
    shop.sql("ALTER TABLE contacts ALTER number TYPE text; UPDATE contacts SET name = 'c'")
    until(lambda: len(actions(crm)) == 3)
    assert actions(crm) == [("create", "a"), ("update", "b"), ("update", "c")]
    worker.stop()

    shop.sql("ALTER TABLE contacts ALTER name SET NOT NULL, ADD UNIQUE (name)")
    before = dict(shop.document)
    for change, words in (
        ({"targets": {"sales": http_target(crm.url)}}, 'add renamed_from = "crm"'),
        ({"types": {"contact": {"table": "contacts", "key": "name"}}}, "knows its remote records by id"),
        (
            {"types": {"person": {"table": "contacts"}}, "targets": {"crm": http_target(crm.url, "person")}},
            "knows its remote records as 'contact'",
        ),
    ):
        shop.document = before | change
        with pytest.raises(ConfigError, match=words):
            shop.init()

    del before["targets"]["crm"]["types"]
    shop.document = before
    assert 'add: types = ["contact"]' in laneway("init", expect=2).stderr


def test_the_next_version_waits_for_a_request_that_may_land_late(rig, crm):
    rig.start(crm=http_target(crm.url))
    rig.send(1, name="1")
    rig.settle()
    crm.script(Fault(status=504))
    rig.send(1, name="2")
    rig.send(1, name="3")
    rig.until(lambda: any("can no longer land" in error for *_, error in rig.heads()))
    assert actions(crm) == [("create", "1"), ("update", "2")]
    rig.pass_time("1 minute")
    rig.sql("UPDATE laneway.held SET due_at = now(); UPDATE laneway.lanes SET due_at = now()")
    rig.restart()
    rig.settle()
    assert actions(crm)[-1] == ("update", "3")


def test_a_read_only_ledger_pauses_an_effect_and_ends_nothing(shop, crm, make_database):
    books = make_database()
    contacts(shop, targets={"crm": http_target(crm.url)}, ledger={"dsn": books})
    name = psycopg.conninfo.conninfo_to_dict(books)["dbname"]
    shop.init().sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    worker = shop.start("relay", "lanes")
    worker.logs("read-only transaction")
    shop.sql("INSERT INTO contacts VALUES (1, 'a')")
    shop.relayed()
    shop.sql(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    until(lambda: actions(crm))
    assert worker.stop() == 0
