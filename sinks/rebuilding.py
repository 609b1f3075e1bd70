"""An optional ability of a sink: a successor for its destination, which takes its place in one step.

A sink whose context has a `successor` writes to the successor of that name instead of the destination.
"""

import hashlib
from abc import ABC, abstractmethod

#: The name of a successor: the time at which its rebuild began.
SUCCESSOR, SUCCESSOR_TIME = r"r\d{12}", "r%y%m%d%H%M%S"


class Rebuildable(ABC):
    """A further base class for a `Sink`. Its methods need no `open`.

    They are called on the live destination's sink, and raise `Unavailable` with the cause and the fix.
    """

    @abstractmethod
    def identity(self) -> str:
        """Of what readers get now. It changes with `switch`."""

    @abstractmethod
    def column_names(self) -> set[str]:
        """Those that hold data of their own, other than Laneway's."""

    @abstractmethod
    def owners(self) -> set[str]:
        """The types, in lower case, of which it has had records."""

    @abstractmethod
    def prepare(self, successor: str, like: str | None) -> None:
        """Create the successor as the destination is defined, or as `like` is, unless it is there.

        It refuses a destination that has anything which the switch would lose or break.
        """

    @abstractmethod
    def switch(self, successor: str) -> None: ...

    @abstractmethod
    def discard(self, successor: str, former: str) -> None:
        """Drop what readers do not get: the successor, or after the switch the destination `former`."""


def successor_of(table: str, successor: str) -> str:
    """A name that fits any limit, and needs no quotes."""
    return f"laneway_{successor}_{hashlib.sha256(table.encode()).hexdigest()[:8]}"
