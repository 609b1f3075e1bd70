"""What a reply means: whether the call took effect, and which of its values to keep."""

import re
import time
import zlib
from collections.abc import Iterable
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any
from urllib.parse import unquote, unquote_plus

import httpx
import msgspec
import structlog

from ...runtime.errors import describe, printable
from ...schemas.events.event import exact_encoder, exact_json
from ..base import Reject, Retry, Unavailable, Uncertain
from ..effect import MAX_RESULT_BYTES, Reply, Throttled
from ..options import option
from .options import CallOptions, HttpOptions, Verdict
from .values import ABSENT, dig

MAX_REASON_CHARS = 200
MAX_RETRY_AFTER = 86400.0
_USUAL: dict[str, Verdict] = {"2xx": "applied", "3xx": "reject", "4xx": "reject"}
_USUAL |= dict.fromkeys(("408", "421", "425"), "retry")
_USUAL |= {"302": "uncertain", "303": "uncertain"}  # They are how many servers say that a POST is done.
_CERTAIN = {"retry": Retry, "reject": Reject, "unavailable": Unavailable}
_REASONS = [
    path.split(".")
    for within in ("", "error.", "errors.0.", "0.")
    for path in (f"{within}{name}" for name in ("message", "error_description", "detail", "title"))
] + [["error"], ["errors", "0"]]
_HARMLESS = (b"host", b"user-agent", b"accept", b"accept-encoding", b"content-type", b"content-length")
_PLAIN = ("", "identity")
log = structlog.get_logger()


class Answer:
    """To a request for `target` with the headers `sent`. A transport fills it as the reply comes."""

    def __init__(self, target: bytes, sent: list[tuple[bytes, bytes]], max_bytes: int) -> None:
        self.target, self.sent, self._max_bytes = target, sent, max_bytes
        self.status, self.received, self.body = 0, list[tuple[bytes, bytes]](), bytearray()
        #: Why the body could not be read, if it could not.
        self.flaw = ""

    def add(self, chunk: bytes) -> bool:
        """Whether there is room for more."""
        self.body += chunk
        return len(self.body) <= self._max_bytes

    def decompress(self) -> None:
        """Raises ValueError if the body cannot be read, or is too long before or after."""
        most = self._max_bytes
        packed = any(name.lower() == b"content-encoding" for name, _ in self.received)
        if packed and 0 < len(self.body) <= most and self.headers["content-encoding"].lower() not in _PLAIN:
            try:
                self.body = bytearray(zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(self.body, most + 1))
            except zlib.error:
                raise ValueError("the reply's compression cannot be read") from None
        if len(self.body) > most:
            raise ValueError(f"the reply is longer than max_response, {most} bytes")

    @cached_property
    def headers(self) -> httpx.Headers:
        return httpx.Headers(self.received)

    @cached_property
    def json(self) -> Any:
        try:
            return ABSENT if self.flaw else exact_json.decode(self.body.removeprefix(b"\xef\xbb\xbf"))
        except (msgspec.DecodeError, ValueError, ArithmeticError, RecursionError):
            return ABSENT

    def explain(self) -> str:
        """The status, and the API's own sentence about it without whatever that echoes of the request."""
        reason = next((text for path in _REASONS if isinstance(text := dig(self.json, path), str)), "")
        for secret in sorted(set(self._sent()) - {""}, key=len, reverse=True) if reason else ():
            pattern = re.escape(secret)
            reason = re.sub(pattern if len(secret) > 3 else rf"(?<!\w){pattern}(?!\w)", "***", reason)
        if 300 <= self.status < 400:
            reason = "redirects are not followed; give the final address"
        return f"answered {self.status}" + (reason and f": {printable(describe(reason))[:MAX_REASON_CHARS]}")

    def _sent(self) -> Iterable[str]:
        path, _, query = self.target.decode().partition("?")
        for pair in query.split("&"):
            value = pair.split("=", 1)[-1]
            yield from (value, unquote(value), unquote_plus(value))
        yield from (part for part in path.split("/") if len(part) >= 20)  # Some addresses are the credential.
        for name, raw in self.sent:
            if name not in _HARMLESS:
                yield raw.decode().rpartition(" ")[2]

    def retry_after(self) -> float | None:
        text = self.headers.get("retry-after", "").strip()
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
            return min(float(text), MAX_RETRY_AFTER)
        if (due := _moment(text)) is None:
            return None
        now = _moment(self.headers.get("date", "")) or time.time()  # By the server's clock, if it tells.
        return min(max(due - now, 0.0), MAX_RETRY_AFTER)


def _moment(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class Place:
    """Where a reply holds a value: `data.0.id`, `header:Location`, or `.` for all of its JSON."""

    def __init__(self, written: str) -> None:
        self.written = written
        kind, _, header = written.partition(":")
        self.header = header.strip().lower() if kind.lower() == "header" else None
        dotted = re.sub(r"\[([0-9]+)\]", r".\1", written).removeprefix("$.").removeprefix(".")
        self.path = dotted.split(".") if dotted else []
        if self.header == "" or "" in self.path or re.search(r"[{}\[\]*]", dotted):
            raise ValueError('write a path such as "id" or "results.0.id", or a header as "header:Location"')

    def read(self, answer: Answer) -> Any:
        return answer.headers.get(self.header, ABSENT) if self.header else dig(answer.json, self.path)

    def remote_id(self, answer: Answer) -> str | None:
        value = self.read(answer)
        if value is not ABSENT and self.header in ("location", "content-location"):
            path = re.sub(r"^(\w+:)?//[^/]*|[?#].*", "", value)
            value = unquote(path.rstrip("/").rpartition("/")[2])
        return str(value) if type(value) in (str, int) and str(value).strip() else None

    def matches(self, answer: Answer) -> int:
        """The length of the first list on the path."""
        steps = (dig(answer.json, self.path[:depth]) for depth in range(0 if self.header else len(self.path)))
        return next((len(value) for value in steps if isinstance(value, list)), 1)


class Reader:
    """Reads the replies to one call."""

    def __init__(self, name: str, label: str, call: CallOptions, target: HttpOptions) -> None:
        self.label = label
        with option(f"{name}.id"):
            self.id = Place(call.id) if call.id else None
        with option(f"{name}.result"):
            self.result = {key: Place(place) for key, place in call.result.items()}
        # A class such as 4xx does not override these. Their own number does.
        own: dict[str, Verdict] = {"401": "unavailable", "407": "unavailable", "429": "throttled"}
        self._fixes = {407: "; give proxy a user and a password, as http://user:password@host:3128"}
        if name == "webhook" and "{" not in call.url:  # Standard Webhooks asks the sender to stop.
            own["410"] = "unavailable"
            self._fixes[410] = "; the receiver wants no more webhooks, so pause or remove the target"
        if name == "delete":
            own |= {"404": "applied", "410": "applied"}
        shared = {} if name == "lookup" else target.on_status
        self._chosen = own | shared | call.on_status

    def verdict(self, status: int) -> Verdict:
        exact, kind, chosen = str(status), f"{status // 100}xx", self._chosen
        return chosen.get(exact) or chosen.get(kind) or _USUAL.get(exact) or _USUAL.get(kind, "uncertain")

    def check(self, answer: Answer) -> None:
        """Raises the `Failure` that the status stands for."""
        status = answer.status
        verdict = self.verdict(status)
        if verdict == "applied":
            return
        message = f"{self.label} {answer.explain()}{self._fixes.get(status, '')}"
        if verdict == "throttled":
            failure = Throttled(message, seconds=answer.retry_after())
            failure.code = f"http_{status}"
            raise failure
        raise _CERTAIN[verdict](message, code=f"http_{status}") if verdict in _CERTAIN else Uncertain(message)

    def reply(self, answer: Answer, needs_id: bool) -> Reply:
        self.check(answer)
        remote_id = self.id.remote_id(answer) if self.id and needs_id else None
        if self.id and needs_id and remote_id is None:
            why = answer.flaw or "there is no text or whole number there"
            raise Uncertain(
                f"{self.label} answered {answer.status} without an id at '{self.id.written}': {why}"
            )
        return Reply(remote_id, self._kept(answer))

    def found(self, answer: Answer) -> Reply | None:
        if self.id is None or answer.status in (404, 410):
            return None
        self.check(answer)
        if answer.flaw and not self.id.header:
            raise Uncertain(f"{self.label} answered {answer.status}, but {answer.flaw}")
        if (count := self.id.matches(answer)) > 1:
            raise Uncertain(f"{self.label} found {count} records, and cannot tell which is this one")
        remote_id = self.id.remote_id(answer)
        return None if remote_id is None else Reply(remote_id, self._kept(answer))

    def _kept(self, answer: Answer) -> dict[str, Any]:
        """The call has taken effect, so a value that cannot be kept is no reason to fail it."""
        kept: dict[str, Any] = {}
        for name, place in self.result.items():
            if (value := place.read(answer)) is not ABSENT:
                text = exact_encoder.encode(kept | {name: value})
                if len(text) > MAX_RESULT_BYTES or b"\\u0000" in text.replace(b"\\\\", b""):
                    log.warning("result left out: too large, or holds U+0000", call=self.label, result=name)
                else:
                    kept[name] = value
        return kept
