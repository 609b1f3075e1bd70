"""`laneway.outbox.Spool`."""

import asyncio
import atexit
import os
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from typing import Any, Literal, Self, TypedDict, Unpack

from ...schemas.config import Config, load_config
from ..publishing.errors import SpoolError
from . import backlog, classes, reading
from .drafts import Drafter
from .file import File, node_of, path_of
from .reading import SpoolRow, SpoolStatus
from .writer import Write, Writer


class Options(TypedDict, total=False):
    id: str | None
    op: Literal["upsert", "delete"]
    link_key: str | None
    tenant: str | None
    metadata: Mapping[str, Any] | None
    traceparent: str | None
    correlation_id: str | None
    parent_id: str | None


class Spool:
    """Keeps events in a SQLite file until Kafka has them. Any number of threads and tasks may share one.

    `config` is a configuration or its path; by default LANEWAY_CONFIG, or else `laneway.toml`.
    """

    def __init__(self, config: Config | str | os.PathLike[str] | None = None) -> None:
        self._config = config = config if isinstance(config, Config) else load_config(config)
        self.path, self.node = path_of(config), node_of(config)
        self._draft = Drafter(config, self.node).draft
        with ExitStack() as undo:
            file = undo.enter_context(closing(File(self.path, config.name, create=True)))
            classes.adopt(file, config.spool.urgent or ())
            self._reader: File | None = undo.enter_context(closing(File(self.path, config.name)))
            self._reader_lock = threading.Lock()
            self._writer = Writer(file, config.spool)
            undo.pop_all()
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def publish(self, type: str, payload: Mapping[str, Any], **options: Unpack[Options]) -> int:
        """Return the event's version once it is on the disk. A repeated `id` gets the first one's version."""
        if threading.get_ident() == self._writer.thread.ident and self._writer.pid == os.getpid():
            raise SpoolError("a future's callback runs on the writer's thread, so it cannot wait; use submit")
        done = threading.Lock()
        done.acquire()
        write = Write(self._draft(type, payload, **options), done)
        self._writer.put(write)
        done.acquire()
        if isinstance(write.outcome, int):
            return write.outcome
        raise write.outcome

    async def apublish(self, type: str, payload: Mapping[str, Any], **options: Unpack[Options]) -> int:
        """`publish`, without blocking the event loop. Cancelling it does not take the write back."""
        done: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._writer.put(Write(self._draft(type, payload, **options), done))
        return await done

    def submit(self, type: str, payload: Mapping[str, Any], **options: Unpack[Options]) -> Future[int]:
        """Queue the event and return at once. Only the future's result says that it is on the disk."""
        done: Future[int] = Future()
        done.set_running_or_notify_cancel()
        self._writer.put(Write(self._draft(type, payload, **options), done))
        return done

    def get(self, id: str) -> SpoolRow | None:
        with self._reading() as file:
            return next(iter(reading.page(file, 0, None, id=str(id))), None)

    def find(
        self, *, correlation_id: str | None = None, parent_id: str | None = None, state: str | None = None
    ) -> Iterator[SpoolRow]:
        """The rows that pass every filter given, oldest first. They are read a page at a time."""
        after = 0
        while True:
            with self._reading() as file:
                rows = reading.page(file, after, state, correlation_id=correlation_id, parent_id=parent_id)
            if not rows:
                return
            yield from rows
            after = rows[-1].version

    def status(self) -> SpoolStatus:
        with self._reading() as file:
            return reading.status(file)

    def purge(self, older_than: timedelta | None = None, *, rejected: bool = False) -> int:
        """Drop the rows that were delivered that long ago, by default `retention`, and say how many."""
        seconds = self._config.spool.retention if older_than is None else older_than.total_seconds()
        if seconds < 0:
            raise ValueError("older_than cannot be negative")
        with closing(File(self.path, self._config.name)) as file:
            return backlog.purge(file, min(seconds, 1e12), rejected)

    def close(self) -> None:
        """Refuse new writes, and commit those that are queued. The interpreter's exit does this too."""
        atexit.unregister(self.close)
        if self._writer.pid != os.getpid():
            return
        self._writer.close()
        with self._reader_lock:
            if self._reader:
                self._reader.close()
                self._reader = None

    @contextmanager
    def _reading(self) -> Iterator[File]:
        if self._writer.pid != os.getpid():
            raise SpoolError("this Spool was opened before a fork; open one in each process, after the fork")
        with self._reader_lock:
            if self._reader is None:
                raise SpoolError("this Spool is closed")
            yield self._reader
