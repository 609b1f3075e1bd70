"""Real servers on loopback, for the demo, the tests and the benchmarks."""

from .stack import Stack

__all__ = ["Stack"]
