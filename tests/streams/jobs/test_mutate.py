"""Bulk mutation."""

import psycopg
import pytest

from laneway.ops.cli.mutate import parse_assignments, parse_filters
from laneway.runtime.errors import ConfigError
from laneway.streams.jobs import Refusal, Waiting
from tests.streams.jobs.steps import finish, old_orders, step

NEW = [{"column": "status", "value": "new"}]
PAY = {"kind": "mutate", "type": "order", "where": NEW, "set": {"status": "paid"}}
#: Ends the job's connection at one point of a step, each time that the sequence `doom` says so.
AMBUSH = """
    CREATE SEQUENCE doom MINVALUE 0 START 0;
    CREATE FUNCTION ambush() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF current_setting('application_name') = 'laneway jobs'
            AND (SELECT last_value FROM public.doom) = TG_ARGV[0]::integer THEN
            PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60);
        END IF;
        RETURN NULL;
    END $$;
    CREATE TRIGGER ambush AFTER UPDATE ON laneway.jobs EXECUTE FUNCTION ambush(1);
    CREATE TRIGGER ambush AFTER INSERT ON laneway.job_steps EXECUTE FUNCTION ambush(2);
"""


def test_killed_at_every_step_and_raced_by_writers_it_applies_each_step_once(shop, install):
    old_orders(shop, 20)
    jobs = install()
    shop.sql(AMBUSH)
    jobs.start("pay", PAY)
    writes = {
        2: "UPDATE orders SET status = 'new' WHERE id = 1",  # behind the cursor
        3: "INSERT INTO orders VALUES (0, 0, 'new', 0); DELETE FROM orders WHERE id = 20",
        1: "UPDATE orders SET status = 'void' WHERE id = 19",  # ahead of it
    }
    while (job := jobs.get("pay")).state == "active":
        if write := writes.pop(job.sequence, None):
            shop.sql(write)
        before = shop.sql("TABLE orders ORDER BY id")
        for point in (1, 2):
            shop.sql("SELECT setval('doom', %s)", point)
            with pytest.raises(psycopg.OperationalError):
                step(jobs, "pay", limit=6)
        assert shop.sql("TABLE orders ORDER BY id") == before
        shop.sql("SELECT setval('doom', 0)")
        receipt = step(jobs, "pay", limit=6)
        jobs.close()  # Killed after the commit, and so without the receipt.
        assert jobs.advance("pay", job.sequence, f"step {job.sequence}") == receipt

    assert (job.state, job.progress.counts, writes) == ("completed", {"changed": 20}, {})
    assert shop.sql("SELECT id, status FROM orders WHERE status <> 'paid'") == [(19, "void")]
    events = "SELECT (payload::json ->> 'id')::int FROM laneway.outbox WHERE payload LIKE '%paid%' ORDER BY 1"
    assert [id for (id,) in shop.sql(events)] == [0, 1, *range(1, 19)]


def test_it_goes_round_busy_rows_and_lanes_and_comes_back(shop, install):
    old_orders(shop, 20, customers=10)
    jobs = install()
    jobs.start("pay", PAY)
    with psycopg.connect(shop.source) as application:
        application.execute("UPDATE orders SET total = 0 WHERE id = 1")  # And the lane of order 11.
        with pytest.raises(Waiting, match=r"2 row.* locked"):
            finish(jobs, "pay")
        assert shop.sql("SELECT id FROM orders WHERE status = 'new' ORDER BY id") == [(1,), (11,)]
        application.execute("UPDATE orders SET status = 'void' WHERE id = 11")
    assert finish(jobs, "pay").progress.counts == {"changed": 19}


def test_it_says_when_it_cannot_converge_or_is_refused(shop, install):
    old_orders(shop, 3)
    shop.sql(
        "ALTER TABLE orders ADD CHECK (total > 0), ADD code varchar(2), ADD at timestamptz, ADD doc json"
    )
    jobs = install()
    for wrong, problem in [
        ({"set": {"id": 1}}, "names the record"),
        ({"set": {"statos": 1}}, "did you mean 'status'"),
        ({"set": {"code": "abc"}}, "too long"),
        ({"set": {"total": "much"}}, "invalid input"),
        ({"where": [{"column": "id", "op": "in", "values": ["1); --"]}]}, "invalid input"),
        ({"where": [{"column": "id", "op": "like", "value": 1}]}, "not a valid choice"),
        ({"filter": ""}, "filter: at character 1"),
        ({"filter": "status"}, "operator does not exist"),
        ({"filter": "statos = 1 or id = 1"}, "did you mean 'status'"),
        ({"where": []}, "say which rows"),
        ({"type": "note"}, "has no table"),
    ]:
        with pytest.raises(Refusal, match=problem):
            jobs.start("wrong", PAY | wrong)

    values = {"status": "it's 100%s", "at": "now", "doc": '{"a":  1}', "customer_id": None}
    where = [
        {"column": "id", "op": "not in", "values": [3]},
        {"column": "status", "op": "in", "values": ["new"]},
    ]
    jobs.start("odd", PAY | {"where": where, "set": values})
    assert finish(jobs, "odd", limit=1).progress.counts == {"changed": 2}
    distinct = (
        "SELECT count(DISTINCT at), min(status), min(doc::text), min(customer_id) FROM orders WHERE id < 3"
    )
    assert shop.sql(distinct) == [(1, "it's 100%s", '{"a":  1}', None)]

    jobs.start("checked", PAY | {"set": {"total": -1}})
    assert "violates check constraint" in finish(jobs, "checked").reason
    jobs.start("raced", PAY)
    while step(jobs, "raced").state == "active":
        shop.sql("UPDATE orders SET status = 'new' WHERE id = 3")
    assert (jobs.get("raced").state, jobs.get("raced").reason[:18]) == (
        "restart_required",
        "it cannot converge",
    )


def test_no_row_is_changed_for_a_null_unless_the_filter_says_so(shop, install):
    shop.sql("INSERT INTO orders VALUES (1, 1, 'new', 0), (2, 2, 'paid', 0), (3, 3, NULL, 0)")
    jobs = install()

    def changed(id, which):
        jobs.start(id, {"kind": "mutate", "type": "order", "set": {"total": 1}, **which})
        assert finish(jobs, id).state == "completed"
        return sorted(id for (id,) in shop.sql("UPDATE orders SET total = 0 WHERE total = 1 RETURNING id"))

    for unsure in ("status != paid", "status not in (paid) and status is null", "not (id = 9 or status < a)"):
        with pytest.raises(Refusal, match=r"'status' can be null.*`\(TEST or status is null\)`"):
            changed("unsure", parse_filters([unsure]))
    assert changed("without", parse_filters(["status != paid", "status is not null"])) == [1]
    assert changed("with", parse_filters(["status != paid or status is null"])) == [1, 3]
    assert changed("never null", parse_filters(["id not in (1)"])) == [2, 3]
    assert changed("listed", {"where": [{"column": "status", "op": "!=", "value": "paid"}]}) == [1]
    assert changed("list", {"where": [{"column": "status", "op": "not in", "values": ["new"]}]}) == [2]


@pytest.mark.quick
def test_options_are_parsed_into_data():
    plain = """status='it''s' AND "Odd name" in (1, a-b) and at>=2026-01-31 and x is null"""
    assert parse_filters([plain, "y is not null"])["where"] == [
        {"column": "status", "op": "=", "value": "it's"},
        {"column": "Odd name", "op": "in", "values": ["1", "a-b"]},
        {"column": "at", "op": ">=", "value": "2026-01-31"},
        {"column": "x", "op": "is null"},
        {"column": "y", "op": "is not null"},
    ]
    assert parse_filters(["a = 1 or b = 2", "c not in (1)"]) == {
        "filter": "(a = 1 or b = 2) and (c not in (1))"
    }
    assert parse_assignments(["a=1, b = 'x,y'", "c=null", "d='null'"]) == {
        "a": "1",
        "b": "x,y",
        "c": None,
        "d": "null",
    }
    for wrong in (
        "",
        "a = 1) or (b = 2",
        "a in (1, null)",
        "a = 1; DROP TABLE orders",
        "a = now()",
        "a = null",
        "a = 'open",
        "a =",
    ):
        with pytest.raises(ConfigError):
            parse_filters([wrong])
    for wrong in ("total = total + 1", "total=total+1", "total=total*2", "a=1, a=2", "a="):
        with pytest.raises(ConfigError):
            parse_assignments([wrong])
