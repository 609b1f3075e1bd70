"""A Qdrant server or a folder of the client's local mode, and what their errors ask of the runtime."""

import math
import re
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from urllib.parse import urlsplit

import httpx
from qdrant_client import QdrantClient
from qdrant_client.common.client_exceptions import QdrantException
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from ...runtime.errors import describe
from ..base import Failure, Reject, Unavailable

_STATUSES = {
    401: ("authentication", "correct api_key"),
    403: ("permission_denied", "use an api_key that may write to it"),
    404: ("missing_collection", "create it"),
    408: ("timeout", "raise the target's timeout"),
    429: ("rate_limited", "writes go on when the limit allows"),
    507: ("full", "free some space on the server"),
}
#: Causes that the status does not tell: they come as 400, 403, 429 or 500.
_TEXTS = {
    "Index required": ("missing_index", "create an integer payload index on _laneway.version"),
    "No space left|Out of disk space|Disk usage is at": _STATUSES[507],
    "Out of memory|Resident memory usage is at": ("full", "give the server more memory"),
    "Max (points count|(vector|payload) storage size) limit": ("full", "raise that limit of strict mode"),
    "Storage locked": ("read_only", "unlock the server's storage"),
    # No wait would help.
    "larger than rate limiter capacity": ("rate_limited", "lower the target's batch_size below that limit"),
}
#: A server answers 400 for a bad point, and also for limits that would stop any. These are the former.
_FAULT = re.compile(r"Vector dimension error|Format error in JSON|Validation error in JSON")
_TOO_LARGE = re.compile(r"larger than allowed|Limit exceeded.*(batch|upsert)", re.IGNORECASE)


class _Folder:
    """Local mode lets one client open a folder, and has no locks. A process's sinks take turns on one."""

    def __init__(self, path: Path) -> None:
        self.client = QdrantClient(path=str(path), force_disable_check_same_thread=True)
        self.turn = threading.RLock()
        self.users = 0


_folders: dict[Path, _Folder] = {}
_folders_lock = threading.Lock()


@contextmanager
def _shared(path: Path) -> Iterator[_Folder]:
    with _folders_lock:
        if path not in _folders:
            try:
                _folders[path] = _Folder(path)
            except RuntimeError as error:
                if "already accessed" not in str(error):
                    raise
                raise Unavailable(
                    f"another process or client has {path} open, and local mode allows only one; stop it, or "
                    "set url to a Qdrant server",
                    code="locked",
                ) from None
        folder = _folders[path]
        folder.users += 1
    try:
        yield folder
    finally:
        with _folders_lock:
            folder.users -= 1
            if not folder.users:
                _folders.pop(path).client.close()


class Connection:
    """It has `url` or `path`. `collection` is for messages."""

    def __init__(
        self, url: str | None, path: Path | None, api_key: str | None, collection: str, timeout: float
    ) -> None:
        self._url, self._path, self._api_key = url or "", path, api_key
        self._collection, self._timeout = collection, timeout
        self._client: QdrantClient | None = None
        self._turn: AbstractContextManager[object] = nullcontext()
        self._cleanup = ExitStack()

    def close(self) -> None:
        self._client = None
        self._cleanup.close()

    @contextmanager
    def client(self) -> Iterator[QdrantClient]:
        """The client, for one call. Raises a `Failure`."""
        try:
            self._client = self._client or self._connect()
            with self._turn:
                yield self._client
        except (UnexpectedResponse, ResponseHandlingException, QdrantException) as error:
            raise failure(error, self._collection) from None
        except (sqlite3.Error, OSError, ValueError) as error:  # Local mode's. Points were judged before.
            raise _local_outage(error, self._collection) from None

    def _connect(self) -> QdrantClient:
        if self._path:
            folder = self._cleanup.enter_context(_shared(self._path))
            self._turn = folder.turn
            return folder.client
        client = QdrantClient(
            url=self._url,
            port=urlsplit(self._url).port or 6333,
            api_key=self._api_key,
            timeout=math.ceil(self._timeout),
            check_compatibility=False,  # It only warns, from a thread. The sink checks for itself.
        )
        self._cleanup.callback(client.close)
        return client


def failure(error: Exception, collection: str) -> Failure:
    problem = f"cannot use the collection '{collection}'"
    if isinstance(error, ResponseHandlingException):
        if not isinstance(error.source, httpx.HTTPError):  # A validation error quotes the answer.
            return Unavailable(f"{problem}: the answer is not Qdrant's; check url")
        code = "timeout" if isinstance(error.source, httpx.TimeoutException) else "unreachable"
        return Unavailable(f"{problem}: {describe(error.source)}", code=code)
    if not isinstance(error, UnexpectedResponse):
        return Unavailable(f"{problem}: {describe(error)}", code="rate_limited")
    status = error.status_code or 0
    try:
        said = str(error.structured()["status"]["error"])
    except (ValueError, LookupError, TypeError):
        said = f"HTTP {status}"
    if status == 413 or (status == 400 and _TOO_LARGE.search(said)):
        # The runtime halves the batch, so this is a dead letter only if one point alone is too large.
        return Reject(f"the point is larger than '{collection}' takes in a request", code="too_large")
    if status in (400, 422) and (fault := _FAULT.search(said)):  # The rest of it may quote a value.
        return Reject(f"'{collection}' refused the point: {fault[0]}", code="invalid_point")
    by_status = _STATUSES.get(status, ("unavailable", "see the server's log"))
    code, fix = next((cause for text, cause in _TEXTS.items() if re.search(text, said)), by_status)
    return Unavailable(f"{problem}: {describe(said)}; {fix}", code=code)


def _local_outage(error: Exception, collection: str) -> Unavailable:
    if str(error) == f"Collection {collection} not found":
        return Unavailable(
            f"the collection '{collection}' does not exist; create it", code="missing_collection"
        )
    code = {"SQLITE_FULL": "full", "SQLITE_READONLY": "read_only"}.get(getattr(error, "sqlite_errorname", ""))
    return Unavailable(f"cannot use the collection '{collection}': {describe(error)}", code=code)
