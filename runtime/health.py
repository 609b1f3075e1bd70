"""Signs of life from a worker's parts, for its probes. Each part has a thread, and its health bound to it."""

import threading
import time
from dataclasses import dataclass, field

#: Longer than any one wait of a part. An outage makes it go round its loop, and so is no silence.
SILENCE_SECONDS = 180.0
_bound = threading.local()


@dataclass
class Health:
    at: float = field(default_factory=time.monotonic)
    trouble: str | None = "it is starting"
    """Why it cannot work now. A restart would not help."""
    wedged: bool = False
    """Only a restart ends its trouble."""
    halted: bool = False

    def bind(self) -> None:
        _bound.health = self

    @property
    def state(self) -> tuple[str, str | None]:
        """`working`, `waiting`, `halted` or `stuck`, and why."""
        if self.halted:
            return "halted", self.trouble
        if (silence := time.monotonic() - self.at) > SILENCE_SECONDS:
            return "stuck", f"it has given no sign of life for {silence:.0f} s"
        return "stuck" if self.wedged else "waiting" if self.trouble else "working", self.trouble


def beat(trouble: str | None = None, wedged: bool = False) -> None:
    if health := getattr(_bound, "health", None):
        health.at, health.trouble, health.wedged = time.monotonic(), trouble, wedged
