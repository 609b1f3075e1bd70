"""Tests wait for conditions, never for a length of time."""

import time


def until(condition, timeout=120, message=None):
    """Call `condition` until it returns something truthy, and return that.

    An exception from it ends the wait. `message` may be a function, which is called only on timeout.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            what = message() if callable(message) else message or "the condition did not hold"
            raise AssertionError(f"after {timeout} s: {what} (last value: {value!r})")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value
