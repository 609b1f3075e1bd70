"""Keeps Ctrl-C, SIGTERM and a closed terminal from leaving servers behind."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def unwinding() -> Iterator[None]:
    """Raise SystemExit for a signal that would end the process without running its `finally` blocks."""

    def leave(number: int, _: FrameType | None) -> None:
        raise SystemExit(128 + number)

    with _handling([number for number in ENDINGS if signal.getsignal(number) == signal.SIG_DFL], leave):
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
