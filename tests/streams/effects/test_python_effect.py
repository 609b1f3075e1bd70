from decimal import Decimal

import pytest

from laneway.schemas.events.event import exact_json
from tests.streams.effects import handlers


@pytest.mark.parametrize("function", ["create", "create_async"])
def test_a_function_gets_links_checkpoints_and_a_lookup(rig, function):
    handlers.seen.clear()
    target = {"sink": "effect", "start": "earliest", "retry": {"attempts": 2, "first_delay": "10ms"}}
    names = {"handler": f"{handlers.__name__}:{function}", "lookup": f"{handlers.__name__}:find"}
    rig.start(crm=target | names)
    rig.send(1)
    rig.send(1)
    rig.send(2, do="raise", secret="hunter2")
    rig.send(3, do="raise", secret="hunter2")
    rig.send(4, do="reject")
    rig.send(5, do="forget")
    rig.settle(held=3)
    rig.until(lambda: len(rig.dead()) == 3)
    rig.restart()
    rig.settle(held=3)
    assert rig.links() == {1: "r1", 2: "99"}
    assert sorted(code for _, code in rig.dead()) == ["no", "uncertain", "uncertain"]
    assert len({intent.idempotency_key for intent in handlers.seen}) == len(handlers.seen) == 6
    first = [(each.operation, each.remote_id) for each in handlers.seen if each.event.key["id"] == 1]
    assert first == [("create", None), ("update", "r1")]
    [(result,)] = rig.sql("SELECT result FROM laneway.links WHERE remote_id = 'r1'")
    assert exact_json.decode(result) == {"price": Decimal("0.10")}


def test_an_exception_is_uncertain_and_quotes_no_payload(rig):
    rig.start(crm={"sink": "effect", "start": "earliest", "handler": f"{handlers.__name__}:create"})
    rig.send(1, do="raise", secret="hunter2")
    rig.until(rig.dead)
    [(code, attempts, error)] = rig.heads()
    assert (code, attempts) == ("uncertain", 1)
    assert "raised OSError: broke on ***" in error
