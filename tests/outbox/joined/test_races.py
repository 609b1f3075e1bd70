"""Writers and workers at the same time."""

import pytest

from laneway.outbox import publish
from laneway.outbox.capture import refresher
from tests.outbox.joined.shop import QUERY, SALE
from tests.outbox.source import exact
from tests.support.untracked import untracked
from tests.support.waiting import until

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("level", ["READ COMMITTED", "SERIALIZABLE"])
def test_two_transactions_each_add_a_line(sales, level):
    first, second = sales.connect(), sales.connect()
    for app, line in (first, "2, 2, 1"), (second, "3, 2, 2"):
        app.execute(f"SET TRANSACTION ISOLATION LEVEL {level}; SET lock_timeout = '5s'")
        app.execute(f"INSERT INTO lines VALUES ({line})")
    second.commit()
    assert sales.documents("titles") == {2: ["milk"]}
    first.commit()
    assert sales.documents("titles") == {2: ["tea", "milk"]}


def test_a_slow_worker_cannot_send_an_older_state_later(sales):
    sales.sql("""CREATE FUNCTION gate(parts int) RETURNS int LANGUAGE plpgsql SET lock_timeout = 0 AS $$ BEGIN
        IF parts = 2 THEN PERFORM pg_advisory_xact_lock(1); END IF; RETURN parts; END $$""")
    sales.install(sale=SALE | {"query": QUERY.replace("/ s.parts", "/ gate(s.parts)")})
    sales.sql("SELECT pg_advisory_lock(1); UPDATE sales SET parts = 2 WHERE id = 1")
    slow = sales.connect(autocommit=True)
    turn = sales.blocked(slow, lambda: sales.turn(connection=slow))
    try:
        sales.sql("SET lock_timeout = '5s'; UPDATE sales SET parts = 4")  # The application does not wait.
        sales.turn()
    finally:
        sales.sql("SELECT pg_advisory_unlock(1)")
    turn.result(60)
    assert sales.documents("share") == {1: 25, 2: 25, 3: 25}


def test_a_worker_that_dies_in_its_turn_loses_nothing(sales):
    sales.sql("UPDATE sales SET parts = 2")
    doomed = sales.connect()
    assert sales.turn(connection=doomed) == 3
    doomed.close()
    assert sales.documents("share") == {1: 50, 2: 50, 3: 50}


@pytest.mark.parametrize("lane", ["sale:3", "customer:2"])
def test_a_lane_that_the_application_holds_delays_its_document_only(sales, lane):
    sales.install(sale=SALE | {"link_key": "customer:{customer_id}"})
    app = sales.connect()
    held = publish(app, "note", {"id": 1}, link_key=lane)
    sales.sql("UPDATE sales SET parts = 2")
    assert (sales.turn(), sales.marks()) == (2, 1)
    later = publish(app, "note", {"id": 2}, link_key=lane)
    app.commit()
    assert sales.latest()[None, '{"id":3}'].version > later > held


def test_a_fan_out_costs_one_mark_and_starves_nobody(sales, monkeypatch):
    monkeypatch.setattr(refresher, "PAGE_DOCUMENTS", 100)
    sales.sql(untracked("INSERT INTO sales SELECT generate_series(10, 1507), 1"))
    sales.sql("UPDATE customers SET name = 'Eve' WHERE id = 1")
    assert sales.marks() == 1
    worker = sales.refresher()
    worker.round()
    assert [exact(row.payload)["id"] for row in sales.take()] == [1, 2, *range(10, 108)]

    sales.sql("UPDATE customers SET name = 'Cy' WHERE id = 2; INSERT INTO sales VALUES (4)")
    for name in "Fay", "Gil", "Hal":
        sales.sql("UPDATE customers SET name = %s WHERE id = 1", [name])
    sent = []
    until(
        lambda: (worker.round(), sent.extend(exact(row.payload) for row in sales.take()), not sales.marks())[
            2
        ]
    )
    assert {3, 4} <= {body["id"] for body in sent[:202]}
    names = {body["id"]: body["name"] for body in sent}
    assert (names.pop(3), names.pop(4), set(names.values()), len(names)) == ("Cy", None, {"Hal"}, 1500)
    assert len(sent) == 1400 + 1500 + 2  # Three renames made one further fan-out.


def test_a_job_gets_versioned_documents_and_no_event_is_written(sales):
    sales.sql("UPDATE sales SET parts = 0 WHERE id = 2; DELETE FROM laneway.dirty")
    held = publish(sales.connect(), "note", {"id": 1}, link_key="sale:3")
    query = (
        "SELECT subject, deleted, payload, version > %s, metadata IS NOT NULL"
        " FROM laneway.snapshot_documents('sale', %s, %s, false)"
    )
    keys = '[{"id": "1"}, {"id": "2"}, {"id": "3"}, {"id": "9"}]'
    rows = sales.db.execute(query, [held, keys, 10_000]).fetchall()
    assert rows[:3] == [
        ('{"id":9}', True, '{"id":9}', True, False),
        ('{"id":1}', False, '{"id":1,"name":"Ada","share":100,"titles":["tea"]}', True, False),
        ('{"id":2}', False, "", True, True),
    ]
    assert (rows[3][0], rows[3][3]) == ('{"id":3}', None)
    assert [row[3] for row in sales.db.execute(query, [held, keys, 10])] == [True, True, None, None]
    assert sales.waiting() == 0
