"""Signals for a process that may be a container's first, which the kernel spares their default action."""

import os
import signal


def end_on(number: int) -> None:
    """From now on, that signal ends the process at once."""
    signal.signal(number, (lambda *_: os._exit(128 + number)) if os.getpid() == 1 else signal.SIG_DFL)
