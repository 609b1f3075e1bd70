"""Keeps Ctrl-C, SIGTERM and a closed terminal from leaving servers behind."""

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
REPEAT_SECONDS = 1  # signals this soon after the first count as the same request


@contextmanager
def unwinding() -> Iterator[None]:
    """Turn a signal that would end the process into one exception, so that `finally` blocks run."""
    defaults = (signal.SIG_DFL, signal.default_int_handler)
    usual = {number.value: signal.getsignal(number) for number in ENDINGS}
    quiet_until = 0.0

    def leave(number: int, _: FrameType | None) -> None:
        # A second exception could strike between the first and the cleanup's `deferred`.
        nonlocal quiet_until
        if time.monotonic() >= quiet_until:
            quiet_until = time.monotonic() + REPEAT_SECONDS
            raise SystemExit(128 + number) if usual[number] == signal.SIG_DFL else KeyboardInterrupt()

    with _handling([number for number, handler in usual.items() if handler in defaults], leave):
        yield


@contextmanager
def deferred() -> Iterator[None]:
    """Finish the block first, then deliver the signal. The price is a Ctrl-C that takes effect late."""
    received: list[int] = []
    try:
        with _handling(ENDINGS, lambda number, _: received.append(number)):
            yield
    finally:
        for number in dict.fromkeys(received):
            signal.raise_signal(number)


@contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    # Python runs handlers in the main thread only, and lets no other thread set them.
    main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if main}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)
