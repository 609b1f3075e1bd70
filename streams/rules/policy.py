"""What differs between targets, as far as the lane rules care."""

import math
from dataclasses import dataclass
from random import Random

from ...runtime.backoff import MAX_GROWTHS, delay_after
from ...runtime.errors import describe
from ...schemas.config.settings import RetrySettings
from ...sinks.base import Blocked, Failure, Reject
from .steps import Attempt, Wait
from .suspects import FILTER_BITS

MAX_CODE_CHARS = 64
#: The longest wait of a blocked event, which may be free at any moment.
MAX_BLOCKED_DELAY = 10.0
#: An event that only waits for a lock, or for other writers of its record, has nothing to correct. So until
#: it is given up, it lets no later version go ahead of its lane.
CONTENDED = ("locked", "conflict")


@dataclass(frozen=True)
class Policy:
    target: str
    retry: RetrySettings
    coalesce: bool
    """Adjacent versions of a record may be written as the last of them."""
    ordered: bool
    probe: bool
    """Read the sink's fences to heal lanes."""
    max_parked: int
    batch_size: int
    batch_bytes: int
    filter_bits: int = FILTER_BITS
    checkpoints: bool = False
    """It is an effect: its writes go through the ledger, so its offsets always depend on that."""
    interval: float = 0.0
    """The least seconds between fresh batches that are not full."""

    def attempt(self, failure: Failure, earlier: int, random: Random) -> Attempt:
        """What follows a failure, after `earlier` others of the same event."""
        code, delay = describe(failure.code)[:MAX_CODE_CHARS], None
        if isinstance(failure, Wait):
            return Attempt(earlier, failure.seconds, code, describe(failure), code not in CONTENDED)
        first, counted = self.retry.first_delay, "attempts" in self.retry.model_fields_set
        if isinstance(failure, Blocked) and not (counted and math.isfinite(failure.seconds)):
            longest = min(self.retry.max_delay, MAX_BLOCKED_DELAY)
            waits = [delay_after(n, first, longest) for n in range(min(earlier, MAX_GROWTHS) + 1)]
            if 0.75 * (sum(waits[:-1]) + max(0, earlier - MAX_GROWTHS) * longest) < failure.seconds:
                delay = waits[-1] * random.uniform(0.5, 1)
        elif not isinstance(failure, Reject) and earlier + 1 < self.retry.attempts:
            longest = delay_after(earlier, first, self.retry.max_delay)
            delay = longest * random.uniform(0.5, 1)  # Lanes that failed together do not return together.
        return Attempt(earlier + 1, delay, code, describe(failure), delay is None or code not in CONTENDED)
