"""Parks lanes through the ledger's own calls, so that tests of commands need no lane agent."""

from contextlib import closing

from laneway.schemas.events.wire import make_event
from laneway.streams.ledger.owner import OwnerLedger
from laneway.streams.rules.steps import Attempt, Claim


def order(id, version=1, **options):
    return make_event("order", {"id": id}, version, **options)


def give_up(config, heads, behind=(), target="reporting", code="broken", error="it broke"):
    """Each of `heads` becomes a dead letter."""
    with closing(OwnerLedger(config, target, "topic", lambda _: None)) as owner:
        claims = [Claim(0, owner.claim([0])[0].epoch, 0)]
        failed = {index: Attempt(1, None, code, error) for index in range(len(heads))}
        owner.park(claims, [*heads, *behind], failed)
