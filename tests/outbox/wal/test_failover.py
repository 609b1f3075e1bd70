"""The WAL relay follows the source to a promoted standby."""

import json

from laneway.outbox.relays.wal import relay, signals
from tests.outbox.source import first_copies
from tests.support.deployment import query
from tests.support.failover import Pair
from tests.support.waiting import until


def test_a_failover_is_a_gap_unless_the_standby_has_the_slot(own_stack, make_streamed, monkeypatch):
    pair = Pair(own_stack("postgres", "standby"))
    standby = pair.url(pair.standby)
    if syncs_slots := query(standby, "SELECT 1 FROM pg_settings WHERE name = 'sync_replication_slots'"):
        query(standby, "ALTER SYSTEM SET sync_replication_slots = off")
        query(standby, "SELECT pg_reload_conf()")
    source = make_streamed(settings={"dsn": pair.either(pair.url("postgres"))})
    running, receipts = source.start(), []

    def write(id):
        source.sql("INSERT INTO things VALUES (%s)", [id])
        receipts.append(source.publish({"id": 1}))

    def fail_over(sent, unsent, later):
        """The checkpoint does not know of `sent`. Returns the ids of the rows in the topic, by version."""
        count = len(source.drained())
        with monkeypatch.context() as patch:
            patch.setattr(relay._Progress, "settle", lambda *_, **__: None)
            patch.setattr(relay._Progress, "_beat", lambda _: None)
            write(sent)
            until(lambda: len(source.records()) == count + 2)
            signals.hold_back(source.connect(), source.config)
            write(unsent)
            pair.await_replay()
            pair.fail_over()
        source.db = source.connect(autocommit=True)
        source.drained()
        write(later)
        records = source.drained()
        assert first_copies(records)["note:1"] == receipts
        rows = {it.version: json.loads(it.value)["id"] for it in records if it.key != b"note:1"}
        return [id for _, id in sorted(rows.items())]

    assert fail_over(1, 2, 3) == [1, 3]
    assert source.look() == {"thing wal_gap": "noted"}

    if syncs_slots:
        pair.rebuild_standby()
        pair.synchronise()
        until(pair.has_synchronised_slot)
        assert fail_over(4, 5, 6) == [1, 3, 4, 5, 6]
        first, *repeats = [it[:3] for it in source.records() if it.key == b"thing:4"]
        assert repeats[-1:] == [first]
        assert source.look() == {}
    assert not running.done()
