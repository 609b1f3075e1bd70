from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest

from laneway.schemas.events.wire import make_event
from laneway.streams.ledger.reports import Report, state_of
from tests.ops.steps import order, own_partitions
from tests.support.proxy import Proxy
from tests.support.waiting import until

HOSTILE = "[bold]x[/nope] :smile: \x1b[2J"


def test_status_follows_a_target_through_its_states(shop, laneway):
    def target(name="reporting"):
        return laneway("status", "--json").json["targets"][name]

    with Proxy(shop.document["targets"]["cache"]["url"]) as redis:
        shop.document["targets"]["cache"]["url"] = redis.url
        shop.init()
        for id, customer, total in (1, 1, -1), (2, 1, 5), (3, 2, -1), (4, 3, 5):
            order(shop, id, customer, total)
        old = make_event("note", {"id": 1}, 1)
        hour_ago = (datetime.now(UTC) - timedelta(hours=1)).isoformat().encode()
        shop.produce([(old.lane, old.payload, [*old.headers, ("ce_time", hour_ago)])])
        status = laneway("status", "--json").json
        assert (status["outbox"]["count"], status["outbox"]["relay_active"]) == (4, False)
        assert (target()["state"], target()["lag"], target()["workers"]) == ("no_worker", 1, [])
        assert 3600 <= target()["oldest_pending_seconds"] < 7200

        redis.refuse()
        worker = shop.start("relay", "lanes")
        shop.caught_up("reporting")
        until(lambda: (target("cache")["state"], target()["state"]) == ("paused", "running"))
        assert f"Redis at 127.0.0.1:{redis.port}" in target("cache")["reason"]
        assert target("cache")["lag"] >= 5
        found = target()
        assert [found[key] for key in ("lag", "parked_lanes", "parked_events", "dead_letters")] == [
            0,
            2,
            3,
            2,
        ]
        assert found["oldest_pending_seconds"] == found["oldest_parked_seconds"] > 0
        assert [each.rpartition(":")[2] for each in found["workers"]] == [str(worker.process.pid)]
        [group] = found["dead_letter_groups"]
        assert (group["type"], group["count"], group["example_id"]) == ("order", 2, shop.dead()[0])
        assert "total_not_negative" in group["example"]
        assert worker.stop() == 0

    shop.document["targets"]["cache"]["url"] = "${A_SECRET_THAT_STATUS_LACKS}"
    assert target()["state"] == "stopped"
    shop.ledger("UPDATE laneway.owners SET state = 'running'")  # As a killed worker leaves it.
    assert target()["state"] == "no_worker"
    shop.ledger("UPDATE laneway.dead_letters SET error = %s", HOSTILE)
    shop.ledger("UPDATE laneway.owners SET state = 'halted', detail = %s WHERE partition = 2", HOSTILE)
    assert (target()["state"], target()["reason"]) == ("halted", HOSTILE)
    assert shop.cli("status").stdout.count(r"[bold]x[/nope] :smile: \x1b[2J") == 3


def test_status_shows_what_it_can_and_names_the_server_that_is_down(shop, laneway, make_database):
    working = shop.document["kafka"]
    broker = working["bootstrap.servers"]
    with Proxy(shop.source) as source, Proxy(make_database()) as ledger, Proxy(broker) as kafka:
        shop.document |= {"postgres": {"dsn": source.url}, "ledger": {"dsn": ledger.url}}
        own_partitions(shop.init())
        ledger.refuse()
        done = laneway("status", "--json", expect=1)
        assert f"127.0.0.1:{ledger.port}" in done.json["errors"]["ledger"]
        assert done.json["outbox"]["count"] == done.json["targets"]["cache"]["lag"] == 0
        assert done.json["targets"]["cache"]["state"] == "unknown"

        ledger.restore()
        source.hang()
        kafka.hang()
        shop.document["kafka"] = {"bootstrap.servers": kafka.url}
        shop.ledger("UPDATE laneway.owners SET seen_at = now() - interval '1 hour' WHERE partition = 3")
        try:
            done = laneway("status", expect=1)
        finally:
            shop.document["kafka"] = working
    assert "no worker seen lately on partitions 3" in done.stdout
    assert f"Kafka at {kafka.url}" in done.stderr
    assert f"Postgres at 127.0.0.1:{source.port}" in done.stderr
    assert urlsplit(shop.source).password not in done.stdout + done.stderr


@pytest.mark.quick
def test_the_worst_partition_decides_the_state():
    def state(*states):
        reports = {n: Report(each, each, "w", 0, None, None, 0, 0, 2) for n, each in enumerate(states)}
        alive = {n: each for n, each in reports.items() if each.state in ("running", "paused")}
        return state_of(reports, alive, range(2))[0]

    assert state("running", "running") == "running"
    assert state("running", "stopped") == state("running") == "no_worker"
    assert state("stopped", "paused") == "paused"
    assert state("paused", "halted") == "halted"


def test_status_names_init_when_the_database_has_other_types(shop, laneway):
    shop.init()
    del shop.document["types"]["note"]
    errors = laneway("status", "--json", expect=1).json["errors"]
    assert errors["source"].endswith("differ in types.note; run `laneway init`")


def test_status_says_which_roles_have_no_worker(shop, laneway):
    def states():
        return {name: role["state"] for name, role in laneway("status", "--json").json["roles"].items()}

    shop.init()
    assert states() == dict.fromkeys(["relay", "lanes", "control"], "no_worker")
    shop.start("relay", "lanes", targets=["cache"])
    until(lambda: "lanes: events wait for reporting;" in laneway("status").stdout)
    until(lambda: "roles: relay: running; lanes: no worker; control: no worker" in laneway("status").stdout)
    assert "start `laneway run --role control`" in laneway("status").stdout
    shop.start("lanes", "control")
    until(lambda: states() == dict.fromkeys(["relay", "lanes", "control"], "running"))
