"""Effects in a real worker, which is killed, stopped and rebalanced while it calls."""

import signal
from collections import defaultdict
from itertools import count
from typing import NamedTuple

import psycopg

from tests.streams.effects.rig import http_target
from tests.support.crm import Crm, Fault
from tests.support.waiting import until

# A commit waits here until the worker is dead. Then it fails or goes through, as it might have in a crash.
HOLD = """
    CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM pg_advisory_xact_lock_shared(6);
        IF TG_ARGV[0] = 'fails' THEN RAISE 'the worker died first'; END IF;
        RETURN NULL;
    END $$
"""
HELD = """
    SELECT count(DISTINCT pid) FROM pg_locks WHERE locktype = 'advisory' AND objid = 6 AND NOT granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
CHECKPOINT, RESULT = "NEW.token IS NOT NULL", "NEW.token IS NULL"
SECOND_FOLLOW_UP = "NEW.token IS NOT NULL AND NEW.calls ? 'associations.a'"
CALLS = ["create", "associate", "associate", "update"]


class Step(NamedTuple):
    """Where one target stands when the worker dies."""

    done: int
    """How many of CALLS have taken effect."""
    commit: tuple[str, str] | None
    """The commit that is under way, and its fate. Without one, the last call has no answer yet."""
    uncertain: bool = False
    help: str | None = None


STEPS = {
    "before_checkpoint": Step(0, (CHECKPOINT, "fails")),
    "unsent": Step(0, (CHECKPOINT, "lands"), uncertain=True),
    "unsent_keyed": Step(0, (CHECKPOINT, "lands"), help="key"),
    "unsent_lookup": Step(0, (CHECKPOINT, "lands"), uncertain=True, help="lookup"),
    "unanswered": Step(1, None, uncertain=True),
    "unanswered_keyed": Step(1, None, help="key"),
    "unstored": Step(1, (RESULT, "fails"), uncertain=True),
    "unstored_lookup": Step(1, (RESULT, "fails"), help="lookup"),
    "uncommitted": Step(1, (RESULT, "lands")),
    "between_follow_ups": Step(2, (SECOND_FOLLOW_UP, "fails")),
    "follow_up_unanswered": Step(2, None, uncertain=True),
}


def target(url, name, help):
    options = {
        None: {},
        "key": {"idempotency_ttl": "1h"},
        "lookup": {"lookup": {"url": f"{url}/{name}?id={{id}}", "id": "results.0.id"}},
    }[help]
    tags = {tag: {"url": f"{url}/{name}/{{remote_id}}/tag/{tag}"} for tag in "ab"}
    return http_target(url, name, types=["order"], timeout="100s", associations=tags, **options)


def test_a_worker_that_is_killed_at_any_step_repeats_no_call(shop):
    def calls(name):
        return [call for call in crm.applied() if call.path[0] == name]

    def hang(call):
        step = STEPS[call.path[0]]
        return Fault(hang="after") if not step.commit and len(calls(call.path[0])) + 1 == step.done else None

    with Crm(idempotency=True) as crm, psycopg.connect(shop.source, autocommit=True) as gate:
        crm.records["tag"], crm.hook = {"a": {}, "b": {}}, hang
        shop.document["partitions"] = 1
        shop.document["targets"] = {name: target(crm.url, name, step.help) for name, step in STEPS.items()}
        worker = shop.init().start("relay", "lanes")
        until(lambda: shop.ledger("SELECT count(*) FROM laneway.owners") == [(len(STEPS),)])
        ids = dict(shop.ledger("SELECT name, id FROM laneway.targets"))
        commits = {name: step.commit for name, step in STEPS.items() if step.commit}
        gate.execute(f"SELECT pg_advisory_lock(6); {HOLD}")
        for name, (when, fate) in commits.items():
            gate.execute(
                f"CREATE TRIGGER {name} AFTER INSERT OR UPDATE ON laneway.links FOR EACH ROW"
                f" WHEN (NEW.target_id = {ids[name]} AND {when}"
                f"{' AND NEW.version > 0' if when == RESULT else ''}) EXECUTE FUNCTION hold('{fate}')"
            )
        shop.sql("INSERT INTO orders VALUES (1, 1, 'new', 1); UPDATE orders SET status = 'paid'")
        until(lambda: (shop.sql(HELD)[0][0], len(crm.hanging)) == (len(commits), len(STEPS) - len(commits)))
        shop.relayed()  # The relay sends a lane's events in turn.
        worker.kill()

        crm.hook = None
        crm.release()
        gate.execute("SELECT pg_advisory_unlock(6)")
        gate.execute("DROP FUNCTION hold CASCADE")  # It waits for those commits.
        assert {name: len(calls(name)) for name in STEPS} == {name: step.done for name, step in STEPS.items()}
        links = "SELECT name FROM laneway.links JOIN laneway.targets t ON t.id = target_id WHERE "
        assert {name for (name,) in shop.ledger(links + "token IS NOT NULL")} == {
            name for name, step in STEPS.items() if step.uncertain or step.help
        }
        assert ("uncommitted",) in shop.ledger(links + "remote_id IS NOT NULL")
        # Both events will come again: from the topic, or from the ledger if the call outlasted its write.
        parked = (
            "SELECT count(*) FROM laneway.held JOIN laneway.lanes l ON l.id = lane_id WHERE target_id = %s"
        )
        assert shop.lag("uncommitted") + shop.ledger(parked, ids["uncommitted"])[0][0] >= 2

        # The dead worker's leases run out.
        shop.ledger("UPDATE laneway.links SET lease_until = now() WHERE lease_until IS NOT NULL")
        shop.start("lanes")
        doubted = {name for name, step in STEPS.items() if step.uncertain}
        until(lambda: len(shop.dead()) >= len(doubted))
        until(lambda: all(len(calls(name)) >= len(CALLS) for name in STEPS.keys() - doubted))
        letters = shop.ledger(
            "SELECT name, error_code, d.id FROM laneway.dead_letters d"
            " JOIN laneway.targets t ON t.id = target_id"
        )
        assert sorted(letter[:2] for letter in letters) == sorted((name, "uncertain") for name in doubted)
        for name, _, id in letters:
            made = calls(name)
            assert len(made) == STEPS[name].done
            shop.ledger(
                "SELECT laneway.dead_letter_decide(%s, %s, %s, %s, false, 'test', false)",
                *(shop.name, id, bool(made), made[0].id if made else None),
            )
        until(lambda: shop.held() == 0 and all(len(calls(name)) >= len(CALLS) for name in STEPS))
        shop.caught_up()

        assert {name: [call.action for call in calls(name)] for name in STEPS} == dict.fromkeys(STEPS, CALLS)
        assert [call.path[0] for call in crm.calls if call.replayed] == ["unanswered_keyed"]
        found = dict(shop.ledger(links.replace("name", "name, remote_id") + "token IS NULL"))
        for name in STEPS:
            assert {id: row["status"] for id, row in crm.records[name].items()} == {found[name]: "paid"}


def test_a_rebalance_and_a_stop_under_load_leave_nothing_uncertain(shop, crm):
    rounds, slow = count(1), set()

    def under_load(condition):
        """Every order changes again whenever the API has less than two rounds to come."""

        def step():
            if len(crm.calls) >= 40 * (shop.sql("SELECT coalesce(max(total), 0) FROM orders")[0][0] - 2):
                shop.sql(
                    "INSERT INTO orders SELECT n, n, 'new', %s FROM generate_series(1, 40) n"
                    " ON CONFLICT (id) DO UPDATE SET total = excluded.total",
                    next(rounds),
                )
            return condition()

        until(step)

    def hang_some():
        """Calls that outlast any wind-down: of ten lanes, so that some are in partitions that move."""
        slow.update(range(1, 11))
        under_load(lambda: len(crm.hanging) == 10)

    def hook(call):
        if (id := call.data["id"]) in slow:
            slow.remove(id)
            return Fault(hang="after")
        return None

    def states(worker):
        found = shop.ledger(
            "SELECT state FROM laneway.owners WHERE worker LIKE %s", f"%:{worker.process.pid}"
        )
        return {state for (state,) in found}

    crm.latency, crm.hook = 0.05, hook
    shop.document["targets"] = {"crm": http_target(crm.url, "order", timeout="100s")}
    first = shop.init().start("relay", "lanes")
    hang_some()
    second = shop.start("relay", "lanes")
    under_load(lambda: states(second) and states(first))
    crm.release()
    hang_some()
    first.send(signal.SIGTERM)
    under_load(lambda: states(first) <= {"stopped"})
    crm.release()
    assert first.process.wait(60) == 0
    under_load(lambda: not states(first))
    last = next(rounds) - 1
    until(lambda: len(crm.calls) >= 40 * last or shop.dead())
    assert second.stop() == 0

    assert shop.ledger("SELECT error FROM laneway.dead_letters") == []
    assert shop.ledger("SELECT subject FROM laneway.links WHERE token IS NOT NULL") == []
    seen = defaultdict(list)
    for call in crm.calls:
        seen[call.data["id"]].append((call.action, call.data["total"]))
    history = [("update" if n > 1 else "create", n) for n in range(1, last + 1)]
    assert seen == dict.fromkeys(range(1, 41), history)
