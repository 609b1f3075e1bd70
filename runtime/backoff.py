"""Waits that grow while something keeps failing. It reads no clock: the caller waits, in its own way."""

#: No wait grows after this many failures, which keeps the power within a float.
MAX_GROWTHS = 64


def delay_after(earlier: int, first: float, most: float, factor: float = 2.0) -> float:
    """The seconds to wait after a failure that had `earlier` others before it."""
    return min(first * factor ** min(earlier, MAX_GROWTHS), most)


class Backoff:
    """For a caller that keeps no count of its own."""

    def __init__(self, first: float, most: float, factor: float = 2.0) -> None:
        self._terms, self._earlier = (first, most, factor), 0
        #: The seconds that `next` last gave, or 0 while all is well.
        self.last = 0.0

    def next(self) -> float:
        self.last, self._earlier = delay_after(self._earlier, *self._terms), self._earlier + 1
        return self.last

    def reset(self) -> None:
        self.last, self._earlier = 0.0, 0
