"""The user's own function as a sink. It has no fence: what a repeated event does is the function's affair."""

import threading
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ...schemas.config.settings import Function, Settings
from ...schemas.config.units import Count
from ...schemas.events.event import Event
from ..base import Outcome, Sink, SinkContext, Unavailable
from .dispatch import Dispatch
from .handler import Handler

MAX_BATCH = 100_000
_handlers: dict[tuple[Any, ...], Handler] = {}
_handlers_lock = threading.Lock()


def batch_limit(value: Any) -> int:
    """The most events in one call, or 0 for one that is not in a list."""
    if isinstance(value, str):  # From a variable.
        value = int(value) if value.isdecimal() else {"true": True, "false": False}.get(value.lower())
    if isinstance(value, bool):
        return MAX_BATCH if value else 0
    if not (isinstance(value, int) and 0 < value <= MAX_BATCH):
        raise ValueError(f"write true, false, or the most events in one call, from 1 to {MAX_BATCH}")
    return value


class PythonOptions(Settings):
    handler: Function = Field(description="The function, as module:function.")
    batch: Annotated[int, BeforeValidator(batch_limit)] = Field(
        False, description="Call it with a list of events. A number limits the list."
    )
    concurrency: Count = Field(16, le=1024, description="The most calls at once, in each process.")


class HandlerSink(Sink):
    ordered = True
    # After a failed version the handler would be given earlier ones, and then the failed one again.
    coalesce = False

    def __init__(self, handler: Handler, timeout: float) -> None:
        self._handler, self._timeout = handler, timeout

    def open(self) -> None:
        self.write([])

    def close(self) -> None:
        pass

    def write(self, events: Sequence[Event]) -> Sequence[Outcome]:
        # An agent that restarts leaves its last write running, with lanes that this one may have too.
        if not self._handler.writing.acquire(blocking=False):
            raise Unavailable(f"earlier calls of {self._handler.name} are still running")
        try:
            return Dispatch(self._handler, events, self._timeout).run()
        finally:
            self._handler.writing.release()


class PythonSink(HandlerSink):
    Options = PythonOptions
    layout = ("handler",)
    shares = True
    loads_code = True

    def __init__(self, options: PythonOptions, context: SinkContext) -> None:
        function = context.function("handler", options.handler)
        with _handlers_lock:
            key = (context.deployment, context.target, options)
            if key not in _handlers:
                _handlers[key] = Handler(function, options.handler, options.batch, options.concurrency)
        super().__init__(_handlers[key], context.timeout)
