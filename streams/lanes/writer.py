"""Runs a target's sink beside the thread that polls Kafka, and turns whatever it does into an answer."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...runtime.background import Background, StillRunning
from ...sinks.base import Failure, Retry, Sink, Unavailable
from ..doubts.marks import Marks
from ..rules.observers import OBSERVERS, Wrote
from ..rules.steps import ReadFences, Write

#: Seconds past its own timeout that a sink gets to report that timeout itself.
GRACE_SECONDS = 2.0
#: Calls that never returned. Each holds a thread and a batch, so past this many no more are made.
MAX_HUNG_CALLS = 3


class _Session:
    """One sink instance at a time, on one thread."""

    def __init__(self, target: str, make_sink: Callable[[], Sink], marks: Marks | None) -> None:
        self._target, self._make_sink, self._marks = target, make_sink, marks
        self._sink: Sink | None = None
        self.abandoned = False

    def run(self, step: Write | ReadFences, prepare: Callable[[Sink], None] | None) -> Any:
        began_ns, began = time.time_ns(), time.monotonic()
        answer = self._call(step, prepare)
        if isinstance(step, Write) and step.events and not self.abandoned:
            for observer in OBSERVERS:
                observer.wrote(Wrote(self._target, step.events, answer, began_ns, time.monotonic() - began))
        return answer

    def _call(self, step: Write | ReadFences, prepare: Callable[[Sink], None] | None) -> Any:
        opening = opened = self._sink is None
        marks = self._marks if isinstance(step, Write) else None
        try:
            if self._sink is None:
                self._sink = self._make_sink()
                self._sink.open()
                opening = False
            if opened and self._marks:
                self._marks.due = True
            if marks and not self.abandoned:
                marks.before(self._sink, step.events)
            if not step.events or self.abandoned:
                return []
            if prepare:
                prepare(self._sink)
            call = self._sink.write if isinstance(step, Write) else self._sink.versions
            answer: list[Any] = list(call(step.events))
            if marks and not self.abandoned:
                marks.after(self._sink, step.events, answer)
        except BaseException as error:  # Even SystemExit from a user's code stops only its lane.
            failure = error if isinstance(error, Failure) else _unexpected(error)
            if opening and not isinstance(failure, Unavailable):
                failure = Unavailable(str(failure))
            if isinstance(failure, Unavailable):
                self.close()
            return failure
        if Unavailable in set(map(type, answer)):
            self.close()
        return answer

    def close(self) -> None:
        sink, self._sink = self._sink, None
        if sink is not None:
            with suppress(Exception):  # Its connection is often broken already.
                sink.close()


def _unexpected(error: BaseException) -> Retry:
    return Retry(f"{type(error).__name__}: {error}", code=type(error).__name__)


class Writer:
    def __init__(
        self, target: str, make_sink: Callable[[], Sink], timeout: float, marks: Marks | None = None
    ) -> None:
        self._target, self._make_sink, self._timeout, self._marks = target, make_sink, timeout, marks
        self._hung: list[threading.Thread] = []
        self._deadline = 0.0
        self._begin()

    def submit(self, step: Write | ReadFences, prepare: Callable[[Sink], None] | None = None) -> None:
        """`prepare` is given the sink just before the step, on its thread."""
        self._hung = [thread for thread in self._hung if thread.is_alive()]
        self._deadline = time.monotonic() + self._timeout + GRACE_SECONDS
        session, hung = self._session, len(self._hung)
        if hung < MAX_HUNG_CALLS:
            self._background.submit(lambda: session.run(step, prepare))
        else:
            self._background.submit(lambda: Unavailable(f"{hung} writes never returned; restart this worker"))

    @property
    def wedged(self) -> bool:
        return len(self._hung) >= MAX_HUNG_CALLS

    def result(self, timeout: float) -> Any:
        """Raises `StillRunning`. A write that is given up may land later, and meet its fence."""
        try:
            return self._background.result(timeout)
        except StillRunning:
            if time.monotonic() < self._deadline:
                raise
        self._hung.append(self._background.thread)
        self._end()
        self._begin()
        return Unavailable(f"a write got no answer within the target's timeout of {self._timeout:g} s")

    def close(self) -> None:
        self._end()
        self._background.thread.join(GRACE_SECONDS)

    def _begin(self) -> None:
        self._session, self._background = (
            _Session(self._target, self._make_sink, self._marks),
            Background(f"sink {self._target}"),
        )

    def _end(self) -> None:
        self._session.abandoned = True
        self._background.finish(self._session.close)
