import json
import shlex

from tests.ops.steps import NOTE, order
from tests.support.waiting import until


def verdicts(laneway, key, type="order"):
    found = laneway("trace", "--type", type, "--key", key, "--json").json
    return {name: each["verdict"] for name, each in found["targets"].items()}


def test_a_trace_follows_a_record_and_names_what_blocks_it(shop, laneway):
    shop.sql("INSERT INTO orders VALUES (9, 9, 'old', 1)")
    order(shop.init(), 1, 7, total=-1)
    order(shop, 2, 7)
    shop.sql(NOTE)
    unsent = "the relay is behind the WAL" if shop.from_wal else "its event is still in the outbox"
    assert f"PENDING: {unsent}" in laneway("trace", "--type=ORDER", "--key=2").stdout
    shop.start("relay")
    shop.relayed()
    said = laneway("trace", "--type=order", "--key=2").stdout
    assert "cache: PENDING: the target has not read its last event yet" in said
    assert "no worker has run it yet" in said

    for target in shop.document["targets"]:  # Or a repair would bring the old row.
        laneway("accept", "--target", target, "--cause=new")
    shop.start("lanes")
    shop.caught_up()
    assert verdicts(laneway, 1, "note") == {"cache": "current"}
    assert verdicts(laneway, 2) == {"cache": "current", "reporting": "parked"}
    said = laneway("trace", "--type=order", '--key={"id": 2}').stdout
    assert 'customer:7, which is stopped by an event of order {"id":1} (check_violation' in said
    assert f"laneway dlq requeue --id {shop.dead()[0]}" in said
    assert "its own event" in laneway("trace", "--type=order", "--key=1").stdout
    assert verdicts(laneway, 404) == {"cache": "current", "reporting": "current"}
    assert "no event of it has ever arrived" in laneway("trace", "--type=order", "--key=9").stdout

    shop.resolve("discarded")
    until(lambda: shop.held() == 0)
    assert verdicts(laneway, 1) == {"cache": "current", "reporting": "discarded"}
    shop.report("UPDATE order_view SET status = 'edited'")
    standing = laneway("trace", "--type=order", "--key=2", "--json").json["targets"]["reporting"]
    assert (standing["verdict"], standing["fields"]) == ("drifted", ["status"])
    laneway(*shlex.split(standing["fix"])[1:])
    assert verdicts(laneway, 2) == {"cache": "current", "reporting": "current"}

    shop.sql("DELETE FROM orders WHERE id = 2")
    shop.caught_up()
    shop.report("INSERT INTO order_view VALUES (2)")
    shop.document["targets"]["cache"]["url"] = "${A_VARIABLE_THAT_IS_NOT_SET}"
    said = laneway("trace", "--type=order", "--key=2").stdout
    assert "its last event is the delete" in said
    assert "cache: UNKNOWN: the backend cannot be asked" in said
    assert "reporting: DRIFTED: there is a copy, and there should be none" in said
    assert "no key of 'order'" in laneway("trace", "--type=order", "--key=x", expect=2).stderr


def test_tail_and_watch(shop, laneway):
    shop.init().start("relay")
    shop.sql("INSERT INTO orders SELECT n, n % 2, 'new', 1.50 FROM generate_series(1, 2000) n")
    shop.sql("SELECT laneway.publish('note', %s)", json.dumps({"id": "\x1b[2J\u202e"}))
    shop.relayed()

    def keys(*options):
        lines = laneway("tail", "--no-follow", "--json", *options).stdout.splitlines()
        return [json.loads(line)["key"]["id"] for line in lines]

    until(lambda: keys("-n", 3) == [1999, 2000, "\x1b[2J\u202e"])
    assert keys("-n", 2, "--link-key", "customer:1") == [1997, 1999]
    assert keys("--key", 1) == keys("--key", '{"id": 1}', "--type", "order") == [1]
    printed = laneway("tail", "--no-follow").stdout
    assert '"total":1.50' in printed
    assert printed.replace("\n", "").isprintable()

    tail, watch = shop.spawn("tail", "-n", "1", "--type", "order"), shop.spawn("status", "--watch", "--json")
    tail.logs('{"id":2000}')
    watch.logs('"lag": 20')
    shop.sql("DELETE FROM orders WHERE id = 5")
    tail.logs('delete order {"id":5}')
    until(
        lambda: len({json.loads(line)["targets"]["cache"]["lag"] for line in watch.log.split("\n")[:-1]}) > 1
    )
