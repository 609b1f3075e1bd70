"""The requests that the S3 sink makes, and what each error of theirs means."""

import base64
import hashlib
import random
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import botocore.session
from botocore import exceptions
from botocore.config import Config

from ...runtime.errors import describe
from ..base import Failure, Reject, Unavailable

CONNECT_TIMEOUT_SECONDS = 5
#: More than the largest event. Of a larger object, which is not Laneway's, no more than this is read.
MAX_OBJECT_BYTES = 65 * 2**20
#: How the name of a directory bucket, or of its access point, ends.
DIRECTORY_SUFFIX = ("--x-s3", "--xa-s3")
#: A store that scales up answers so for a moment. The pauses add up to less than half the timeout.
_BUSY_STATUSES = (429, 500, 503)
MAX_TRIES, MAX_PAUSE_SECONDS = 6, 2.0

#: AWS answers a lost race with 412, with 409 while the winner is in flight, and with 404 after a delete.
_LOST = ("PreconditionFailed", "ConditionalRequestConflict", "OperationAborted", "NoSuchKey")
_BAD_KEY = ("invalid_key", "the store refuses the object's key; shorten it, or change the target's key")
_FAULTS = {
    **dict.fromkeys(("KeyTooLongError", "InvalidURI", "XMinioInvalidObjectName"), _BAD_KEY),
    **dict.fromkeys(("XMinioObjectExistsAsDirectory", "XMinioParentIsObject"), _BAD_KEY),
    "XMinioInvalidResourceName": _BAD_KEY,
    # A proxy's answer has no code, so the client gives its status for one.
    **dict.fromkeys(
        ("EntityTooLarge", "413"),
        ("too_large", "the store refuses an object of this size; leave out its large fields"),
    ),
    "InvalidObjectState": ("archived", "the object is archived, so its fence cannot be read; restore it"),
}
_CREDENTIALS = ("authentication", "correct access_key and secret_key, or the machine's AWS credentials")
_RIGHTS = ("permission_denied", "allow s3:GetObject, s3:PutObject and s3:ListBucket")
_SLOW = ("timeout", "check the store and the network, or raise the target's timeout")
_REGION = ("wrong_region", "set region to the bucket's")
_CAUSES = {
    **dict.fromkeys(("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken"), _CREDENTIALS),
    **dict.fromkeys(("InvalidToken", "InvalidTokenId"), _CREDENTIALS),
    **dict.fromkeys(("AccessDenied", "AllAccessDisabled"), _RIGHTS),
    **dict.fromkeys(("PermanentRedirect", "AuthorizationHeaderMalformed"), _REGION),
    **dict.fromkeys(
        ("XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded"),
        ("full", "free some space, or raise the bucket's quota"),
    ),
    **dict.fromkeys(
        ("SlowDown", "SlowDownRead", "SlowDownWrite", "TooManyRequests"),
        ("throttled", "if it lasts, check the store or lower the target's concurrency"),
    ),
    "NoSuchBucket": ("missing_bucket", "create it"),
    "NotImplemented": ("unsupported", "use a store that has conditional writes"),
    "RequestTimeTooSkewed": ("clock_skew", "set this machine's clock"),
    "RequestTimeout": _SLOW,
}


class Fetched(NamedTuple):
    etag: str
    body: bytes


class Bucket:
    """Safe to use from many threads, between `connect` and `close`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._directory = name.endswith(DIRECTORY_SUFFIX)
        self._client: Any = None

    def connect(self, timeout: float, connections: int, **settings: Any) -> None:
        config = Config(
            connect_timeout=min(timeout, CONNECT_TIMEOUT_SECONDS),
            read_timeout=timeout,
            retries={"total_max_attempts": 1, "mode": "standard"},
            max_pool_connections=connections,
            parameter_validation=False,
            # Many stores lack the newer checksums. `put` gives its own.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        with self._failures():
            session = botocore.session.Session()
            session.set_config_variable("csm_enabled", False)
            self._client = session.create_client("s3", config=config, **settings)

        def pause(response: Any, attempts: int, **_: Any) -> float | None:
            """The client's own policy would also repeat a request that has used up the timeout."""
            if response and response[0].status_code in _BUSY_STATUSES and attempts < MAX_TRIES:
                longest = min(MAX_PAUSE_SECONDS, timeout / 4)
                return longest * 2.0 ** (attempts + 1 - MAX_TRIES) * random.uniform(0.5, 1)
            return None

        # A repeated put is harmless: if the first took effect, the condition fails.
        self._client.meta.events.register_first("needs-retry.s3", pause)

    def close(self) -> None:
        if self._client:
            self._client.close()

    def get(self, key: str, limit: int = MAX_OBJECT_BYTES) -> Fetched | None:
        """An object's first `limit` bytes. Unlike a HEAD, a GET tells a missing key from a missing bucket."""
        with self._failures():
            try:
                reply = self._client.get_object(Bucket=self.name, Key=key, Range=f"bytes=0-{limit - 1}")
            except exceptions.ClientError as error:
                if _code(error) == "NoSuchKey":
                    return None
                if _code(error) != "InvalidRange":
                    raise
                reply = self._client.get_object(Bucket=self.name, Key=key)  # It is empty.
            with closing(reply["Body"]) as stream:
                return Fetched(reply["ETag"], stream.read())

    def put(self, key: str, body: bytes, etag: str | None) -> bool:
        """Write if the object still has `etag`, or with None if there is still none. Says whether it did."""
        condition = {"IfNoneMatch": "*"} if etag is None else {"IfMatch": etag}
        if self._directory:  # It takes no MD5.
            field, digest = "ChecksumCRC32", zlib.crc32(body).to_bytes(4)
        else:
            field, digest = "ContentMD5", hashlib.md5(body, usedforsecurity=False).digest()
        with self._failures():
            try:
                self._client.put_object(
                    Bucket=self.name,
                    Key=key,
                    Body=body,
                    ContentType="application/json",
                    **{field: base64.b64encode(digest).decode()},
                    **condition,
                )
            except exceptions.ClientError as error:
                if _code(error) in _LOST:
                    return False
                raise
        return True

    def pages(self, prefix: str, size: int) -> Iterator[list[str]]:
        after: dict[str, str] = {}
        asked = prefix[: prefix.rfind("/") + 1] if self._directory else prefix  # It lists only whole folders.
        while True:
            with self._failures():
                reply = self._client.list_objects_v2(Bucket=self.name, Prefix=asked, MaxKeys=size, **after)
            yield [entry["Key"] for entry in reply.get("Contents", []) if entry["Key"].startswith(prefix)]
            if not reply["IsTruncated"]:
                return
            after = {"ContinuationToken": reply["NextContinuationToken"]}

    def require_conditions(self, key: str) -> None:
        """A store that ignores the conditions takes every write, and nothing else would show it."""
        body = b'{"_laneway":{"format":1,"probe":true}}'
        try:
            ignored = self.put(key, body, None) and self.put(key, body, None)
            ignored = ignored or self.put(key, body, f'"{"0" * 32}"')
        except Reject as refusal:
            raise Unavailable(f"S3 bucket {self.name}: {refusal}", code=refusal.code) from None
        if ignored:
            raise Unavailable(
                f"the store of bucket {self.name} ignores If-Match or If-None-Match on a PUT, so it cannot "
                "keep fences; upgrade it, or use a store that has conditional writes",
                code="unsupported",
            )

    def require_absence(self, key: str) -> None:
        """Each new record begins with a read of an object that is not there, as `key` is not."""
        try:
            self.get(key, 1)
        except Unavailable as error:
            if error.code != "permission_denied":
                raise
            raise Unavailable(
                f"S3 bucket {self.name} denies the read of an absent object; allow s3:GetObject, and "
                "s3:ListBucket on the bucket, without which AWS does not say that an object is missing",
                code=error.code,
            ) from None

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> Failure:
        said = str(error)
        if isinstance(error, exceptions.ClientError):
            if _code(error) in _FAULTS:
                word, problem = _FAULTS[_code(error)]
                return Reject(problem, code=word)
            said = f"{_code(error)}: {error.response.get('Error', {}).get('Message', '')}"
            word, fix = _CAUSES.get(_code(error), ("unavailable", "check the store"))
        elif isinstance(error, exceptions.ReadTimeoutError):
            said, (word, fix) = "no answer in time", _SLOW
        elif isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
            word, fix = "unreachable", "check that the store runs, and that endpoint is right"
        elif "Credential" in type(error).__name__ or "Token" in type(error).__name__:
            word, fix = _CREDENTIALS
        else:
            word, fix = "unavailable", "check the target's options and the machine's AWS settings"
        return Unavailable(f"S3 bucket {self.name}: {describe(said).rstrip('.')}; {fix}", code=word)


def _code(error: exceptions.ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")
