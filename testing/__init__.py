"""Help for the tests of code that builds on Laneway. Only `contract` and `plugin` need pytest."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .harness import DeadLetter, Delivery, Harness
    from .preparation import prepare
    from .published import Published
else:
    _HOMES = {"Published": ".published", "prepare": ".preparation"}

    def __getattr__(name):
        """Every run of pytest imports this package for its plugin, so it loads nothing until asked."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES.get(name, ".harness"), __name__), name)


__all__ = ["DeadLetter", "Delivery", "Harness", "Published", "prepare"]
