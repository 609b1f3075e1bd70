"""One call of a user's handler, on a thread of its target or on the process's event loop."""

import asyncio
import inspect
import threading
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

_loop: asyncio.AbstractEventLoop | None = None
_loop_lock = threading.Lock()


class Call:
    """It is put on `done` when it ends, however late that is."""

    def __init__(self, function: Callable[[], Any], seconds: float, done: "SimpleQueue[Call]") -> None:
        self._function, self._seconds, self._done = function, seconds, done
        self._turn = threading.Lock()  # Taken once: to begin, or to withdraw.
        self.result: Any = None
        self.error: BaseException | None = None
        self.cancelled = False
        """It was async, and was interrupted for taking too long."""
        self.ended = False

    def withdraw(self) -> bool:
        """Whether it had not begun. Then it never will."""
        return self._turn.acquire(blocking=False)

    def start_async(self) -> None:
        asyncio.run_coroutine_threadsafe(self._run_async(), event_loop())

    def run(self) -> None:
        if self._turn.acquire(blocking=False):
            try:
                self.result = self._function()
                if inspect.isawaitable(self.result):  # An async function behind a plain decorator.
                    waiting = self._await(lambda: self.result)
                    asyncio.run_coroutine_threadsafe(waiting, event_loop()).result()
            except BaseException as error:
                self.error = error

    def end(self) -> None:
        self.ended = True
        self._done.put(self)

    async def _run_async(self) -> None:
        if self._turn.acquire(blocking=False):
            await self._await(self._function)
        self.end()

    async def _await(self, start: Callable[[], Awaitable[Any]]) -> None:
        limit = asyncio.timeout(self._seconds)
        try:
            async with limit:
                self.result = await start()
        except BaseException as error:
            self.error, self.cancelled = error, limit.expired()


def event_loop() -> asyncio.AbstractEventLoop:
    """One for the life of the process: an async client belongs to a loop, and targets may share a client."""
    global _loop
    with _loop_lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_serve, args=[_loop], name="handlers", daemon=True).start()
        return _loop


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    while not loop.is_closed():
        with suppress(SystemExit, KeyboardInterrupt):  # From a task that a handler left behind.
            loop.run_forever()


class Threads:
    """As many as there have been calls at once. They are daemons: an executor's would hold up the exit."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._calls: SimpleQueue[Call | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        weakref.finalize(self, self._calls.put, None)

    def start(self, call: Call) -> None:
        if not self._idle.acquire(blocking=False):
            threading.Thread(
                target=_work, args=[self._calls, self._idle], name=self._name, daemon=True
            ).start()
        self._calls.put(call)


def _work(calls: "SimpleQueue[Call | None]", idle: threading.Semaphore) -> None:
    while call := calls.get():
        call.run()
        idle.release()  # Before the end is known, so that the next call finds this thread.
        call.end()
        del call
    calls.put(None)
