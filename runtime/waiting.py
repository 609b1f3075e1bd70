"""Waits for something that a server will soon show, and of which it sends no word."""

import time
from collections.abc import Callable
from typing import TypeVar

Found = TypeVar("Found")


def until(look: Callable[[], Found], seconds: float, pause: float = 0.05) -> Found:
    """The first answer that is true, or the last one once the time is up. It looks at least once."""
    deadline = time.monotonic() + seconds
    while not (found := look()) and time.monotonic() < deadline:
        time.sleep(pause)
    return found
