"""A spool's file: making it, recognising it, taking turns to write, and saying what went wrong with it.

Beside SQLite's own files stands PATH-lock. It has two jobs.

- SQLite's waiters poll, so a busy writer would starve the forwarder. Whoever waits holds this file's lock,
  which the writer needs for its next transaction.
- SQLite takes a damaged or missing log for a shorter one. So this file notes the last acknowledged version.
"""

import fcntl
import os
import secrets
import socket
import sqlite3
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from errno import EDQUOT, EFBIG, ENOSPC
from pathlib import Path
from typing import Any

from ...schemas.config import Config
from ..publishing.errors import SpoolBusy, SpoolDamaged, SpoolError, SpoolFull

FORMAT = 1
APPLICATION_ID = 0x4C4E5753  # "LNWS"
BUSY_SECONDS = 30
TURN_SECONDS = 1
#: Every commit is synced. `fullfsync` makes that true on macOS as well.
PRAGMAS = (
    "synchronous = FULL",
    "fullfsync = ON",
    "cell_size_check = ON",
    "temp_store = MEMORY",
    "cache_size = -16384",
    "journal_size_limit = 33554432",
)
_SCHEMA = Path(__file__).with_name("001_spool.sql")
_NOTE = struct.Struct("<16sQ")
#: The path and process of each open file.
_open: dict[object, tuple[Path, int]] = {}
_KEEP = (
    "stop its users, and move it aside with its -wal file; `sqlite3 FILE .recover` prints what can be read"
)


def path_of(config: Config) -> Path:
    """A relative path starts at the configuration's directory, so that every process finds one file."""
    return (Path(config.source).parent / Path(config.spool.path).expanduser()).resolve()


def node_of(config: Config) -> str:
    return config.spool.node or socket.gethostname()


class File:
    """One connection, for one thread at a time."""

    def __init__(self, path: Path, deployment: str, create: bool = False) -> None:
        self.path = path
        # The child of a fork believes that it holds its parent's locks, and so would write without any.
        if any(other == path and pid != os.getpid() for other, pid in _open.copy().values()):
            raise SpoolError(
                f"the spool {path} was open when this process was forked, which SQLite cannot survive; "
                "open it only after the fork, or start processes with `spawn`"
            )
        with self.explained(), ExitStack() as undo:
            _open[self] = path, os.getpid()
            undo.callback(_open.pop, self)
            if not path.exists():
                if not create:
                    raise SpoolError(f"there is no spool at {path}; the application's first `Spool` makes it")
                self._create(deployment)
            self.uid = self._recognise(deployment)
            self._lock = os.open(f"{path}-lock", os.O_RDWR | os.O_CREAT, path.stat().st_mode & 0o666)
            undo.callback(os.close, self._lock)
            self.db = undo.enter_context(closing(_connect(path, "rw")))
            for pragma in ("journal_mode = WAL", *PRAGMAS):
                self.db.execute(f"PRAGMA {pragma}")
            self._opened = undo.pop_all()

    def close(self) -> None:
        self._opened.close()

    def one(self, query: str, *values: object) -> Any:
        return self.db.execute(query, values).fetchall()[0]

    def note(self, version: int) -> None:
        """Call this after the commit. It is not synced, so it can fall behind the file but never lead it."""
        with suppress(OSError):
            os.pwrite(self._lock, _NOTE.pack(self.uid.encode(), version), 0)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self.explained():
            self.db.execute("BEGIN")
            try:
                yield self.db
            finally:
                self.db.rollback()

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """It is on the disk when the block ends."""
        with self.explained():
            self._await_turn()
            try:
                self.db.execute("BEGIN IMMEDIATE")
            finally:
                fcntl.flock(self._lock, fcntl.LOCK_UN)
            try:
                yield self.db
                self.db.commit()
            except BaseException:
                with suppress(sqlite3.Error):
                    self.db.rollback()
                raise

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error

    def damaged(self, problem: object, fix: str = _KEEP) -> SpoolDamaged:
        return SpoolDamaged(f"the spool {self.path} is damaged: {problem}; {fix}")

    def _explain(self, error: sqlite3.Error | OSError) -> SpoolError:
        name = getattr(error, "sqlite_errorname", "")
        no_room = name in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")
        if no_room or getattr(error, "errno", None) in (ENOSPC, EDQUOT, EFBIG):
            return SpoolFull(
                f"the spool {self.path} cannot grow ({error}); what it acknowledged is safe; free space on "
                "its disk, raise spool.max_bytes, or drop what was delivered with `laneway spool purge --all`"
            )
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) or "Could not decode" in str(error):
            return self.damaged(str(error).partition(" with text")[0])
        if name.startswith("SQLITE_BUSY"):
            return SpoolBusy(
                f"another process has kept {self.path} locked for {BUSY_SECONDS} s; is it frozen?"
            )
        return SpoolError(
            f"the spool {self.path} cannot be used: {error}; check its disk, and that this user may write to "
            "it and to its directory"
        )

    def _await_turn(self) -> None:
        """Not for long: the turn is a courtesy, and its holder may be frozen."""
        for _ in range(TURN_SECONDS * 1000):
            try:
                return fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.001)
        return None

    def _create(self, deployment: str) -> None:
        """It appears whole or not at all, so an empty file is never a new spool."""
        path, uid = self.path, secrets.token_hex(8)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft, directory = Path(f"{path}-new-{uid}"), os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(directory, fcntl.LOCK_EX)
            if path.exists():
                return
            if Path(f"{path}-wal").exists():
                raise self.damaged("only its -wal file is here", "put the file back, or move that away too")
            draft.touch(0o600)
            with closing(_connect(draft, "rw")) as db:
                db.executescript(
                    f"PRAGMA synchronous = FULL; BEGIN; PRAGMA application_id = {APPLICATION_ID};"
                    f"PRAGMA user_version = {FORMAT}; {_SCHEMA.read_text()}"
                )
                db.execute("INSERT INTO spool VALUES (?, ?, 0, '[]', 0)", (uid, deployment))
                db.commit()
                db.execute("PRAGMA journal_mode = WAL")
            draft.rename(path)
            os.fsync(directory)
        finally:
            draft.unlink(missing_ok=True)
            os.close(directory)

    def _recognise(self, deployment: str) -> str:
        """Read-only, so that a file which is refused stays as it was found."""
        path = self.path
        if path.stat().st_size == 0:
            raise self.damaged("it is empty", "restore it, or remove it to start a new spool")
        noted_uid, noted = b"", 0
        with suppress(FileNotFoundError, struct.error):  # Before the file, which may move on meanwhile.
            noted_uid, noted = _NOTE.unpack(Path(f"{path}-lock").read_bytes())
        with closing(_connect(path, "ro")) as db:
            if db.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
                raise SpoolError(f"{path} is a SQLite database, but not a spool; choose another spool.path")
            if (found := db.execute("PRAGMA user_version").fetchone()[0]) != FORMAT:
                raise SpoolError(
                    f"the spool {path} has format {found}, and this release reads {FORMAT}; upgrade Laneway"
                )
            head = db.execute("SELECT uid, deployment, last_version FROM spool").fetchone()
        if head is None:
            raise self.damaged("its table `spool` is empty")
        uid, owner, last_version = head
        if owner != deployment:
            raise SpoolError(
                f"the spool {path} belongs to the deployment '{owner}', not to '{deployment}'; correct "
                "`name`, or choose another spool.path"
            )
        if noted_uid == uid.encode() and noted > last_version:
            raise self.damaged(
                f"it ends at version {last_version}, but {noted} was acknowledged, so its -wal file was "
                "lost or harmed, or it is an older copy",
                f"put back what is missing, or remove {path}-lock to go on with what is left",
            )
        return str(uid)


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.as_uri()}?mode={mode}", BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )
