"""The one thread that writes: whatever was queued during a commit goes into the next one."""

import asyncio
import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import cache
from queue import SimpleQueue
from typing import Any

from ...schemas.config.settings import SpoolSettings
from ...schemas.events.wire import MAX_VERSION
from ..publishing.errors import SpoolBusy, SpoolError
from .classes import matcher
from .drafts import Draft
from .file import File
from .rows import checksum, now

GROUP_ROWS = 2000
GROUP_BYTES = 4 * 2**20
#: Rows in one statement. Each statement gives up the GIL, and then queues for it behind every caller.
_CHUNK = 64
#: A clock past this, in the year 2223, is wrong, and following it would use up the versions.
_LATEST_CLOCK = MAX_VERSION - 10**15
Outcome = int | SpoolError


class Write:
    """`waiter` is a held lock, which costs a blocked thread far less than a future, or one of two futures."""

    __slots__ = ("draft", "outcome", "waiter")
    outcome: Outcome

    def __init__(self, draft: Draft, waiter: Any) -> None:
        self.draft, self.waiter = draft, waiter


class Writer:
    def __init__(self, file: File, settings: SpoolSettings) -> None:
        self._file, self._max_rows, self._max_bytes = file, settings.max_queued, settings.max_queued_bytes
        if settings.max_bytes:
            # On this connection only: a full spool can still be drained and purged.
            with file.explained():
                pages = max(settings.max_bytes // file.one("PRAGMA page_size")[0], 1)
                file.one(f"PRAGMA max_page_count = {min(pages, 2**31 - 1)}")
        #: None ends it.
        self._queue: SimpleQueue[Write | None] = SimpleQueue()
        self._rows = self._bytes = 0  # Queued, or being committed.
        self._closing, self._lock = False, threading.Lock()
        self.pid = os.getpid()
        self.thread = threading.Thread(target=self._run, name="laneway-spool", daemon=True)
        self.thread.start()

    def put(self, write: Write) -> None:
        size = len(write.draft[2])
        if self.pid != os.getpid():
            raise SpoolError("this Spool was opened before a fork; open one in each process, after the fork")
        with self._lock:
            if self._closing:
                raise SpoolError("this Spool is closed")
            if self._rows >= self._max_rows or (self._rows and self._bytes + size > self._max_bytes):
                raise SpoolBusy(
                    f"{self._rows} writes of {self._bytes} bytes are waiting for the disk; try again later, "
                    "or raise spool.max_queued and spool.max_queued_bytes"
                )
            self._rows += 1
            self._bytes += size
            self._queue.put(write)

    def close(self) -> None:
        """Returns once every queued write has its answer."""
        with self._lock:
            self._closing = True
        self._queue.put(None)
        if threading.current_thread() is not self.thread:
            self.thread.join()

    def _run(self) -> None:
        queue = self._queue
        with closing(self._file):
            group: list[Write] = []
            size = 0
            while write := queue.get():
                group.append(write)
                size += len(write.draft[2])
                if queue.empty() or len(group) >= GROUP_ROWS or size >= GROUP_BYTES:
                    self._commit(group, size)
                    group, size = [], 0
            if group:
                self._commit(group, size)

    def _commit(self, group: list[Write], size: int) -> None:
        outcomes: Sequence[Outcome]
        try:
            outcomes = store(self._file, [write.draft for write in group])
        except Exception as error:  # This thread must outlive anything, or its callers would wait for ever.
            kind = type(error) if isinstance(error, SpoolError) else SpoolError
            outcomes = [kind(str(error) or repr(error)) for _ in group]
        with self._lock:
            self._rows -= len(group)
            self._bytes -= size
        loops: dict[asyncio.AbstractEventLoop, list[Write]] = {}
        for index, write in enumerate(group):
            write.outcome, waiter = outcomes[index], write.waiter
            if isinstance(waiter, asyncio.Future):
                loops.setdefault(waiter.get_loop(), []).append(write)
            elif isinstance(waiter, Future):
                with suppress(BaseException):  # From a caller's callback.
                    _answer([write])
            else:
                waiter.release()
        for loop, writes in loops.items():
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(_answer, writes)


def _answer(writes: list[Write]) -> None:
    for write in writes:
        if write.waiter.done():
            continue
        if isinstance(write.outcome, int):
            write.waiter.set_result(write.outcome)
        else:
            write.waiter.set_exception(write.outcome)


def store(file: File, drafts: Sequence[Draft]) -> list[int]:
    """One durable commit. Versions are drawn under the file's write lock, so they rise in commit order."""
    versions: list[int] = []
    counts, sizes = [0, 0], [0, 0]
    with file.writing() as db:
        last, patterns = file.one("SELECT last_version, urgent FROM spool")
        clock, is_urgent = now(), matcher(patterns)
        # It rises even if every write is a repeat. That forces a sync, which the first write, though it
        # can be read, may have missed by a crash.
        version = max(last + 1, clock if clock < _LATEST_CLOCK else 0)
        if version + len(drafts) > MAX_VERSION:
            raise SpoolError(f"the spool {file.path} has used up its versions; drain it, and start a new one")
        for start in range(0, len(drafts), _CHUNK):
            chunk = drafts[start : start + _CHUNK]
            known: dict[str, int] = {}
            if ids := [entry.id for chosen, entry, _ in chunk if chosen]:
                ids += ids[:1] * (-len(ids) % 8)  # Fewer shapes of statement to prepare.
                known.update(db.execute(_look_up(len(ids)), ids))
            values: list[object] = []
            for _, entry, event in chunk:
                if entry.id not in known:
                    known[entry.id] = version = version + 1
                    urgent = 0 if is_urgent(entry.link_key) is None else 1
                    counts[urgent] += 1
                    sizes[urgent] += len(event)
                    # The driver binds "" and a bytearray much faster than None and bytes.
                    values += (
                        version,
                        urgent,
                        entry.time,
                        entry.id,
                        entry.link_key,
                        entry.correlation_id or "",
                        entry.parent_id or "",
                        checksum(version, event),
                        bytearray(event),
                    )
                versions.append(known[entry.id])
            if values:
                db.execute(_insert(len(values) // 9), values)
        db.executemany(
            "UPDATE totals SET count = count + ?, bytes = bytes + ? WHERE slot = ?",
            [(counts[urgent], sizes[urgent], urgent) for urgent in (0, 1) if counts[urgent]],
        )
        db.execute("UPDATE spool SET last_version = ?", (version,))
    file.note(version)
    return versions


@cache
def _look_up(count: int) -> str:
    return f"SELECT id, version FROM events WHERE id IN ({', '.join('?' * count)})"


@cache
def _insert(count: int) -> str:
    """OR ROLLBACK, since a statement that may fail alone has to keep a journal of its own."""
    return (
        "INSERT OR ROLLBACK INTO events"
        " (version, urgent, written, id, link_key, correlation_id, parent_id, checksum, event) VALUES "
    ) + ", ".join(["(?, ?, ?, ?, ?, nullif(?, ''), nullif(?, ''), ?, ?)"] * count)
