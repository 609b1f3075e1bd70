"""A server that is down pauses a target. It spends no attempt and writes no dead letter."""

import pytest

from tests.streams.lanes.events import only, order, paused_for, states, written
from tests.support.proxy import Proxy
from tests.support.waiting import until


@pytest.mark.parametrize(("target", "option"), [("cache", "url"), ("reporting", "dsn")])
def test_a_backend_that_never_answers_pauses_its_target_alone(shop, target, option):
    settings = shop.document["targets"][target]
    other = next(name for name in shop.document["targets"] if name != target)
    with Proxy(settings[option]) as proxy:
        settings |= {option: proxy.url, "timeout": "1s", "retry": {"attempts": 1}, "batch_size": 10}
        shop.document["kafka"] |= {"session.timeout.ms": 4000, "max.poll.interval.ms": 4000}
        worker = shop.init().start("lanes")
        shop.produce([order(1, 1)])
        shop.caught_up()
        before = shop.committed(target)

        proxy.hang()
        connections = proxy.connections
        shop.produce(order(n, n, customer=n % 9) for n in range(2, 301))
        shop.caught_up(other)
        until(lambda: paused_for(shop, ""))
        until(lambda: proxy.connections >= connections + 4)  # which outlasts max.poll.interval.ms
        assert shop.committed(target) == before

        proxy.restore()
        shop.caught_up()
    assert all(shop.cached(n) for n in range(1, 301))
    assert sorted(written(shop)) == list(range(1, 301))
    assert shop.ledger("SELECT sum(writes) FROM laneway.owners") == [(0,)]
    assert "partitions released" not in worker.log
    until(lambda: states(shop) == {("running", None)})


def test_an_idle_target_names_a_backend_that_is_down(shop):
    with Proxy(shop.reporting) as proxy:
        proxy.refuse()
        worker = only(shop, "reporting", dsn=proxy.url).start("lanes")
        until(lambda: paused_for(shop, f"127.0.0.1:{proxy.port}"))
        assert shop.reporting.split(":")[2].split("@")[0] not in worker.log + str(states(shop))
        proxy.restore()
        until(lambda: states(shop) == {("running", None)})


def test_nothing_is_committed_past_a_failed_event_while_the_ledger_is_down(shop, make_database):
    ledger = make_database()
    with Proxy(ledger) as proxy:
        shop.document |= {"partitions": 1, "ledger": {"dsn": proxy.url}}
        worker = only(shop, "reporting").start("lanes")
        shop.produce([order(1, 1)])
        shop.caught_up()

        proxy.refuse()
        shop.produce([order(2, 2, total=-1), order(3, 3)])
        worker.logs("the ledger is unavailable")
        assert shop.committed("reporting") == {0: 1}

        proxy.restore()
        shop.caught_up()
        assert (written(shop), shop.held(), len(shop.dead())) == ([1], 2, 1)
