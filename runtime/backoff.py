"""Waits that grow while something keeps failing. It reads no clock: the caller waits, in its own way."""


class Backoff:
    def __init__(self, first: float, most: float, factor: float = 2.0) -> None:
        self._first, self._most, self._factor = first, most, factor
        #: The seconds that `next` last gave, or 0 while all is well.
        self.last = 0.0

    def next(self) -> float:
        self.last = min(self.last * self._factor or self._first, self._most)
        return self.last

    def reset(self) -> None:
        self.last = 0.0
