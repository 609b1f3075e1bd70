"""When a target's next call may go out: its `rate_limit`, and what the API's own answers ask for."""

from ...runtime.backoff import delay_after
from ...sinks.base import Unavailable, Uncertain
from ...sinks.effect import Throttled

#: An API that asks for longer is asked again after this long.
MAX_RETRY_AFTER = 3600.0
FIRST_HOLD, MAX_HOLD = 1.0, 60.0
#: One record's 429 may be its own affair. This many in a row are the account's, and hold every lane.
THROTTLED_IN_A_ROW = 3
#: After this many calls in a row end in doubt, the API counts as down. Each further one risks a dead letter.
DOUBTS_IN_A_ROW = 64


class Pace:
    def __init__(self, rate_limit: float | None) -> None:
        self._interval = 1 / rate_limit if rate_limit else 0.0
        self._next_at = 0.0
        self._throttled: set[str] = set()
        self._doubts = self._holds = 0
        self._held_until = 0.0
        self._reason = ""

    @property
    def next_at(self) -> float:
        return max(self._next_at, self._held_until)

    @property
    def probing(self) -> bool:
        """Only one call at a time should find out whether the API is back."""
        return self._doubts >= DOUBTS_IN_A_ROW

    def outage(self, now: float) -> Unavailable | None:
        return Unavailable(self._reason) if now < self._held_until else None

    def take(self, now: float) -> None:
        """A call goes out. A late timer is made up for, but idle time earns no burst."""
        self._next_at = max(self._next_at, now - min(self._interval, 0.005)) + self._interval

    def note(self, record: str, answer: object, now: float) -> None:
        """A `Throttled` is left with the seconds that its lane is to wait."""
        if isinstance(answer, Throttled):
            asked = self._lengthen(now) if answer.seconds is None else answer.seconds
            answer.seconds = min(max(asked, 0.05), MAX_RETRY_AFTER)
            if len(self._throttled) < THROTTLED_IN_A_ROW:
                self._throttled.add(record)
            if len(self._throttled) == THROTTLED_IN_A_ROW:
                self._hold_for(answer.seconds, f"the API asks for fewer calls: {answer}", now)
        elif isinstance(answer, Uncertain):
            self._doubts += 1
            if self.probing:
                reason = f"{self._doubts} calls in a row had no clear result, the last: {answer}"
                self._hold_for(self._lengthen(now), reason, now)
        elif not isinstance(answer, Unavailable):
            self._throttled.clear()
            self._doubts = self._holds = 0

    def _lengthen(self, now: float) -> float:
        """Calls that were in flight together count once."""
        hold = delay_after(self._holds, FIRST_HOLD, MAX_HOLD)
        self._holds += now >= self._held_until
        return hold

    def _hold_for(self, seconds: float, reason: str, now: float) -> None:
        self._held_until, self._reason = max(self._held_until, now + seconds), reason
