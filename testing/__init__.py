"""Help for the tests of code that builds on Laneway. Only `laneway.testing.contract` needs pytest."""

from .harness import DeadLetter, Delivery, Harness

__all__ = ["DeadLetter", "Delivery", "Harness"]
