"""The user's own function as an effect: a checkpoint before each call, and a link for what it creates."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from hashlib import blake2b
from typing import Any

from pydantic import Field

from ...schemas.config.settings import Function
from ...schemas.events.event import exact_encoder
from ..base import Failure, OptionError, SinkContext, Unavailable, Uncertain
from ..effect import Call, Effect, Intent, Reply
from ..effect_options import EffectOptions
from ..user_code import failure_of, is_async
from .calls import event_loop


class PythonEffectOptions(EffectOptions):
    handler: Function = Field(description="The function, as module:function.")
    lookup: Function | None = Field(None, description="A function that finds what an uncertain create made.")
    links: bool = Field(True, description="Whether a create returns a remote id.")
    repeatable: tuple[str, ...] = Field((), description="The operations that are harmless to repeat.")


class PythonEffect(Effect):
    Options = PythonEffectOptions
    layout = ("handler",)
    loads_code = True
    options: PythonEffectOptions

    def __init__(self, options: PythonEffectOptions, context: SinkContext) -> None:
        self.options, self.links, self.finds = options, options.links, options.lookup is not None
        if set(options.repeatable) - {"create", "update", "delete"}:
            raise OptionError("repeatable", 'list some of "create", "update" and "delete"')
        named = {"handler": options.handler, "lookup": options.lookup}
        self._functions = {name: context.function(option, name) for option, name in named.items() if name}
        # A thread cannot be cancelled, so one that outlasts its timeout keeps its place here.
        self._threads = threading.BoundedSemaphore(2 * options.concurrency)

    def call(self, intent: Intent) -> Call | None:
        if intent.event.deleted and self.links and intent.remote_id is None:
            return None
        state = intent.event.payload + exact_encoder.encode(intent.needs)
        repeatable, keyed = intent.operation in self.options.repeatable, bool(self.options.idempotency_ttl)
        return Call(intent.operation, blake2b(state, digest_size=16).hexdigest(), repeatable, keyed)

    async def send(self, call: Call, intent: Intent) -> Reply:
        return await self._ask(self.options.handler, intent) or Reply()

    async def find(self, intent: Intent) -> Reply | None:
        return await self._ask(self.options.lookup or "", intent)

    async def _ask(self, name: str, intent: Intent) -> Reply | None:
        function = self._functions[name]
        if is_async(function):  # On the loop that all handlers share, as their clients belong to it.
            ending = asyncio.run_coroutine_threadsafe(_awaited(lambda: function(intent)), event_loop())
        else:
            ending = self._in_thread(function, intent)
        returned = await asyncio.wrap_future(ending)
        if inspect.isawaitable(returned):  # An async function behind a plain decorator.
            ending = asyncio.run_coroutine_threadsafe(_awaited(lambda: returned), event_loop())
            returned = await asyncio.wrap_future(ending)
        if isinstance(returned, Failure):
            raise returned
        if isinstance(returned, BaseException):
            raise Uncertain(str(failure_of(returned, name, [intent.event])))
        if type(returned) in (str, int):
            return Reply(str(returned))
        if returned is None or isinstance(returned, Reply):
            return returned
        raise Uncertain(f"{name} returned a {type(returned).__name__}, and not a remote id, a Reply or None")

    def _in_thread(self, function: Callable[[Intent], Any], intent: Intent) -> Future[Any]:
        if not self._threads.acquire(blocking=False):
            raise Unavailable(
                f"{2 * self.options.concurrency} calls have not returned; give the handler's own requests "
                "a timeout, and restart this worker"
            )
        ending: Future[Any] = Future()
        ending.set_running_or_notify_cancel()

        def run() -> None:
            try:
                returned = function(intent)
            except BaseException as error:
                returned = error
            self._threads.release()
            ending.set_result(returned)

        threading.Thread(target=run, name="effect", daemon=True).start()
        return ending


async def _awaited(start: Callable[[], Any]) -> Any:
    try:
        return await start()
    except (Exception, SystemExit) as error:
        return error
