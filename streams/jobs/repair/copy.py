"""A target's copy, opened for reading back."""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import cast

from ....runtime.errors import LanewayError, describe
from ....schemas.commands import Refusal
from ....schemas.config import Config
from ....sinks.base import Sink, Unavailable
from ....sinks.reading import Readable
from ....sinks.registry import is_effect
from ....sinks.shaping.sink import backend_of
from ...lanes.agent import run_target
from ...origins.sinks import sinks_of
from ...topics.offsets import Offsets
from ..kind import RestartRequired

STOP_SECONDS = 25.0
#: A worker that was killed stays in its group until its session ends. One that stays longer is alive.
RIVAL_SECONDS = 60.0


class StoresNothing(Refusal):
    pass


class Copy:
    """Only one process can open an embedded backend, so no worker can bring it up to date while we read.
    The target's lane agent then runs here, unless this is its worker."""

    def __init__(self, config: Config, target: str, beside_worker: bool = False) -> None:
        """Raises `Refusal` for a target that has no copy to read."""
        self._config, self._target, self._beside_worker = config, target, beside_worker
        if is_effect(config, target):
            raise Refusal(
                f"'{target}' is an effect: it makes calls, and keeps no copy to compare; "
                "`laneway links` shows what it has made"
            )
        self._make_sink: Callable[[], Sink] = sinks_of(config, target)
        self.sink = self._make_sink()
        backend = backend_of(self.sink)
        if not isinstance(backend, Readable):
            raise Refusal(
                f"the sink '{config.target(target).sink}' of '{target}' cannot read its records back; "
                f"to send them all again, run `laneway backfill --target {target}`"
            )
        if not backend.stores:
            raise StoresNothing(f"'{target}' stores nothing, so there is nothing to compare")
        self.reader, self.expires = cast(Readable, self.sink), backend.expires
        self.embedded = backend.embedded
        self._stop, self._agent = threading.Event(), threading.Thread(target=self._work, daemon=True)
        self._failure: Exception | None = None
        self._alone_at = time.monotonic()

    def check(self) -> None:
        """Raises `Refusal` if another process holds an embedded backend."""
        if self.embedded:
            try:
                with closing(self._make_sink()) as sink:
                    sink.open()
            except Unavailable as error:
                raise Refusal(self._closed(error)) from None

    def open(self) -> None:
        """Raises `Unavailable` or `RestartRequired`."""
        try:
            self.sink.open()
        except Unavailable as error:
            self.close()
            if self.embedded and error.code == "locked":
                raise RestartRequired(self._closed(error)) from None
            raise

    def catch_up(self, offsets: Offsets) -> None:
        """Call it while waiting for the target."""
        if not self.embedded or self._beside_worker:
            return
        if self._agent.ident is None:
            self._agent.start()
            self._alone_at = time.monotonic()
        if self._failure:
            raise RestartRequired(describe(self._failure))
        if offsets.members(self._target) < 2:
            self._alone_at = time.monotonic()
        elif time.monotonic() - self._alone_at > RIVAL_SECONDS:
            raise RestartRequired(f"a worker of '{self._target}' was started, and needs its embedded engine")

    def close(self) -> None:
        self._stop.set()
        if self._agent.is_alive():
            self._agent.join(STOP_SECONDS)
        with suppress(Exception):  # Its connection is often broken already.
            self.sink.close()

    def _work(self) -> None:
        try:
            run_target(
                self._config, self._target, self._make_sink, Offsets(self._config, self._target), self._stop
            )
        except LanewayError as error:
            self._failure = error

    def _closed(self, error: Unavailable) -> str:
        if error.code != "locked":
            return f"'{self._target}' cannot be opened: {describe(error)}"
        return (
            f"'{self._target}' is an embedded engine, and another process holds it; stop the worker that "
            "runs this target, keep the relay running, and verify again"
        )
