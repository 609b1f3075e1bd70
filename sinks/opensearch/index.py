"""The connection to an index, and what the sink adds to that index: one field and an alias."""

import re
from base64 import b64encode
from fnmatch import fnmatchcase
from typing import Annotated, Any, Self
from urllib.parse import quote, unquote, urlsplit

import msgspec
import urllib3
from pydantic import AfterValidator, Field, model_validator
from urllib3.exceptions import HTTPError, NewConnectionError

from ...runtime.errors import describe
from ...schemas.config.settings import HttpUrl, Settings, Text
from ...schemas.events.event import exact_encoder, exact_json
from ..base import Reject, SinkContext, Unavailable
from ..fence import require_format
from ..managing import MANAGE
from ..options import trust
from ..rebuilding import SUCCESSOR
from .documents import LIVE, MAPPING, OWN
from .errors import outage


def _name(value: str) -> str:
    plain = re.fullmatch(r'[^-_+\\/*?"<>|,#:\s][^\\/*?"<>|,#:\s]*', value) and value not in (".", "..")
    if not plain or value != value.lower() or len(value.encode()) > 255:
        raise ValueError(
            'write one name of at most 255 bytes, in lower case, without spaces or any of \\/*?"<>|,#: '
            "and not starting with '-', '_' or '+'"
        )
    return value


class OpenSearchOptions(Settings):
    url: HttpUrl = Field(description="A node or a load balancer, as http:// or https://.")
    index: Annotated[str, AfterValidator(_name)] = Field(
        description="The index. `{type}`, here and in `alias`, gives each type its own."
    )
    alias: Annotated[str, AfterValidator(_name)] = Field(description="What readers search. It hides deletes.")
    manage: bool = Field(False, description=MANAGE)
    user: Text | None = Field(None, description="For basic authentication, unless the url has it.")
    password: str = Field("", description="That user's password.")
    ca_file: Text | None = Field(None, description="The certificate authorities to trust, as PEM.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.alias == self.index:
            raise ValueError('index and alias need different names, such as "orders-1" and "orders"')
        if self.password and not self.user:
            raise ValueError("password needs a user")
        return self

    def authorization(self) -> str | None:
        url = urlsplit(self.url)
        user = self.user or unquote(url.username or "")
        password = self.password if self.user else unquote(url.password or "")
        return f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}" if user else None


class Index:
    def __init__(self, options: OpenSearchOptions, context: SinkContext) -> None:
        suffix = f"-{context.successor}" if context.successor else ""
        self.name = self.configured = options.index + suffix
        self.alias = options.alias + suffix
        self.alias_path = f"/{quote(self.alias)}"
        #: Whether the mapping keeps Laneway's version out of `_source`, and whether a pipeline could.
        self.hides_own = self.has_pipeline = self.has_final_pipeline = False
        url = urlsplit(options.url)
        self._host = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
        self._prefix, self._ca_file, self._context = url.path.rstrip("/"), options.ca_file, context
        self._headers = {"content-type": "application/json"}
        if authorization := options.authorization():
            self._headers["authorization"] = authorization
        self._pool: urllib3.HTTPConnectionPool | None = None

    @property
    def path(self) -> str:
        return f"/{quote(self.name)}"

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def call(self, method: str, path: str, body: object = None, *, absent: bool = False) -> Any:
        """The parsed reply, with exact numbers. With `absent`, a 404 is a reply too."""
        content = body if body is None or isinstance(body, bytes) else exact_encoder.encode(body)
        try:
            self._pool = self._pool or self._context.once("pool", self._connect)
            reply = self._pool.urlopen(method, self._prefix + path, content, self._headers, redirect=False)
        except (HTTPError, OSError) as error:
            refused = isinstance(error, NewConnectionError)  # Which urllib3 counts as a timeout.
            if isinstance(error, urllib3.exceptions.TimeoutError) and not refused:
                problem = f"{self._host} did not answer in time; check it, or raise the target's timeout"
                raise Unavailable(problem, code="timeout") from None
            raise Unavailable(f"cannot reach {self._host}: {describe(error)}", code="unreachable") from None
        if reply.status == 413 and "/_bulk" in path:  # The runtime halves the batch.
            problem = "the document is larger than the server takes; raise http.max_content_length"
            raise Reject(problem, code="too_large")
        try:
            parsed = exact_json.decode(reply.data)
        except (msgspec.DecodeError, UnicodeDecodeError):
            parsed = None
        if reply.status >= 300 and not (absent and reply.status == 404):
            raise outage(self.name, reply.status, parsed.get("error") if isinstance(parsed, dict) else None)
        if not isinstance(parsed, dict):
            problem = f"{self._host} does not answer as a search server does; correct the target's url"
            raise Unavailable(problem, code="unreachable")
        return parsed

    def _connect(self) -> urllib3.HTTPConnectionPool:
        tls = {"ssl_context": trust(self._ca_file, self._context)} if self._host.startswith("https") else {}
        return urllib3.connection_from_url(self._host, timeout=self._context.timeout, retries=False, **tls)

    def describe(self, other: str | None = None) -> dict[str, Any]:
        """The index's aliases, mappings and settings."""
        name = other or self.name
        found: dict[str, dict[str, Any]] = self.call("GET", f"/{quote(name, '')}?flat_settings=true")
        if name not in found:
            raise Unavailable(
                f"'{name}' is an alias or a data stream; set index to an index", code="missing_index"
            )
        return found[name]

    def locate(self) -> dict[str, Any]:
        """The indexes that have the alias. After a rebuild, that is a successor of the configured one."""
        holders: dict[str, Any] = self.call("GET", f"/_alias{self.alias_path}", absent=True)
        holders = {} if holders.get("status") == 404 else holders
        successors = [
            name for name in holders if re.fullmatch(f"{re.escape(self.configured)}-{SUCCESSOR}", name)
        ]
        self.name = successors[0] if successors else self.configured
        return holders

    def prepare(self) -> None:
        holders = self.locate()
        index = self.describe()
        self.hides_own = not _keeps(index["mappings"].get("_source", {}), f"{OWN}.version")
        usual, final = (index["settings"].get(f"index.{it}_pipeline", "_none") for it in ("default", "final"))
        self.has_pipeline, self.has_final_pipeline = {usual, final} != {"_none"}, final != "_none"
        own = index["mappings"].get("properties", {}).get(OWN, {}).get("properties", {})
        if stated := own.get("deleted", {}).get("meta", {}).get("format"):
            require_format(stated, f"the index '{self.name}'")
        if holders.keys() - {self.name}:
            raise self.moved(", ".join(sorted(holders)))
        if holders and f'"{OWN}.deleted"' not in exact_encoder.encode(holders[self.name]).decode():
            raise Unavailable(
                f"the alias '{self.alias}' would show deleted records; remove it, so that Laneway creates "
                f"it, or give it the filter {exact_encoder.encode(LIVE).decode()}",
                code="wrong_alias",
            )
        if not stated:
            self.call("PUT", f"{self.path}/_mapping", {"properties": {OWN: MAPPING}})
        if not holders:
            self.call("PUT", f"{self.path}/_alias{self.alias_path}", {"filter": LIVE})

    def moved(self, holder: str) -> Unavailable:
        return Unavailable(
            f"the alias '{self.alias}' leads to {holder}, and must lead to '{self.name}' alone; change the "
            "alias, or the target's index or alias",
            code="wrong_alias",
        )


def _keeps(source: dict[str, Any], path: str) -> bool:
    """Whether a mapping's `_source` settings store a field."""

    def among(patterns: list[str]) -> bool:
        return any(fnmatchcase(path, each) or fnmatchcase(path, f"{each}.*") for each in patterns)

    wanted = among(source.get("includes") or ["*"]) and not among(source.get("excludes", []))
    return wanted and source.get("enabled") is not False
