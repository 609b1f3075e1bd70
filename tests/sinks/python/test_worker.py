"""A handler and a transform in a real worker, with the real ledger."""

from tests.support.waiting import until

CODE = """
import os, time
from laneway.sinks import Reject, Uncertain

def handle(event):
    status = event.data["status"]
    with open(os.environ["CALLS"], "a") as calls:
        calls.write(status + "\\n")
    if status == "hang":
        time.sleep(600)
    if status == "reject":
        raise Reject("as told")
    if status.startswith("doubt"):
        raise Uncertain("no reply")

def shape(event):
    return {"share": 100 // int(event.data["total"])}
"""


def test_failures_in_the_users_code_park_lanes_and_the_worker_goes_on(shop):
    (shop.directory / "mine.py").write_text(CODE)
    calls = shop.directory / "calls"
    shop.environment["CALLS"] = str(calls)
    retry, targets = {"attempts": 2}, shop.document["targets"]
    targets["cache"] |= {"transform": "mine:shape", "where": "status != 'later'", "retry": retry}
    targets["code"] = {
        "sink": "python",
        "handler": "mine:handle",
        "types": "*",
        "heal": True,
        "timeout": "4s",
        "retry": retry,
    }
    targets["elsewhere"] = {"sink": "python", "handler": "absent:handle", "types": "*"}
    worker = shop.init().start("relay", "lanes", targets=["cache", "code"])

    def letters():
        query = "SELECT version, error_code FROM laneway.dead_letters WHERE status = 'dead' ORDER BY 1"
        return [code for _, code in shop.ledger(query)]

    for id, status, total in [
        (1, "hang", 1),
        (2, "zero", 0),
        (3, "doubt", 1),
        (4, "reject", 1),
        (5, "ok", 5),
    ]:
        shop.sql("INSERT INTO orders VALUES (%s, %s, %s, %s)", id, id, status, total)
    until(lambda: letters() == ["timeout", "ZeroDivisionError", "uncertain", "rejected"], message=letters)
    until(lambda: (shop.cached(3), shop.cached(5)) == ({"id": 3, "share": 100}, {"id": 5, "share": 20}))

    # A later version does not heal an uncertain event. And one that is tried out of turn is not tried again.
    shop.sql("UPDATE orders SET status = 'later' WHERE id = 3")
    shop.sql("UPDATE orders SET status = 'doubt-out-of-turn' WHERE id = 4")
    until(lambda: shop.ledger("SELECT count(*) FROM laneway.held WHERE error_code = 'uncertain'") == [(2,)])
    shop.ledger(
        "SELECT laneway.dead_letters_resolve(array_agg(id), 'discarded', 'test')"
        " FROM laneway.dead_letters WHERE error_code = 'rejected'"
    )
    shop.caught_up("cache", "code")
    until(lambda: letters() == ["timeout", "ZeroDivisionError", "uncertain", "uncertain"], message=letters)
    assert shop.cached(3) is None
    assert worker.stop() == 0
    assert sorted(calls.read_text().split()) == ["doubt", "doubt-out-of-turn", "hang", "ok", "reject", "zero"]
