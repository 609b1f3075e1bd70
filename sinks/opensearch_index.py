"""The connection to an OpenSearch index, and what the sink adds to that index: one field and an alias."""

import logging
import re
from fnmatch import fnmatchcase
from typing import Annotated, Any, Self
from urllib.parse import quote, unquote, urlsplit

import msgspec
from opensearchpy import Urllib3HttpConnection, exceptions
from pydantic import AfterValidator, Field, model_validator

from ..schemas.errors import describe
from ..schemas.event import exact_encoder, exact_json
from ..schemas.settings import HttpUrl, Settings, Text
from .base import Reject, Unavailable
from .opensearch_documents import FORMAT, LIVE, MAPPING, OWN
from .opensearch_errors import outage

# The client logs every request, and at its lowest level their documents. The runtime reports failures.
logging.getLogger("opensearch").setLevel(logging.ERROR)
logging.getLogger("opensearchpy.trace").setLevel(logging.ERROR)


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
    index: Annotated[str, AfterValidator(_name)] = Field(description="Your index, with your mapping.")
    alias: Annotated[str, AfterValidator(_name)] = Field(description="What readers search. It hides deletes.")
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


class Index:
    def __init__(self, options: OpenSearchOptions, timeout: float) -> None:
        self.name, self.alias = options.index, options.alias
        self.path, self.alias_path = f"/{quote(self.name)}", f"/{quote(self.alias)}"
        #: Whether the mapping keeps Laneway's version out of `_source`, and whether a pipeline could.
        self.hides_own = self.has_pipeline = False
        url = urlsplit(options.url)
        user = options.user or unquote(url.username or "")
        password = options.password if options.user else unquote(url.password or "")
        secure = url.scheme == "https"
        # The client's lowest layer: it neither retries nor parses, so numbers come back exact.
        self._http = Urllib3HttpConnection(
            url.hostname or "",
            url.port or (443 if secure else 80),
            http_auth=(user, password) if user else None,
            use_ssl=secure,
            ca_certs=options.ca_file,
            url_prefix=url.path,
            timeout=timeout,
        )

    def close(self) -> None:
        self._http.close()

    def call(self, method: str, path: str, body: object = None, *, absent: bool = False) -> Any:
        """The parsed reply. With `absent`, a 404 is a reply too."""
        content = body if body is None or isinstance(body, bytes) else exact_encoder.encode(body)
        try:
            reply = self._http.perform_request(method, path, body=content, ignore=(404,) if absent else ())
            return exact_json.decode(reply[2])
        except exceptions.ConnectionTimeout:
            problem = f"{self._http.host} did not answer in time; check it, or raise the target's timeout"
            raise Unavailable(problem, code="timeout") from None
        except exceptions.ConnectionError as error:
            problem = f"cannot reach {self._http.host}: {describe(error.error)}"
            raise Unavailable(problem, code="unreachable") from None
        except exceptions.TransportError as error:
            if error.status_code == 413 and "/_bulk" in path:  # The runtime halves the batch.
                problem = "the document is larger than the server takes; raise http.max_content_length"
                raise Reject(problem, code="too_large") from None
            details = error.info.get("error") if isinstance(error.info, dict) else None
            raise outage(self.name, int(error.status_code), details) from None
        except msgspec.DecodeError:
            problem = f"{self._http.host} does not answer as OpenSearch does; correct the target's url"
            raise Unavailable(problem, code="unreachable") from None

    def describe(self) -> dict[str, Any]:
        """The index's aliases, mappings and settings."""
        found: dict[str, dict[str, Any]] = self.call("GET", f"{self.path}?flat_settings=true")
        if self.name not in found:
            raise Unavailable(
                f"'{self.name}' is an alias or a data stream; set index to an index", code="missing_index"
            )
        return found[self.name]

    def prepare(self) -> None:
        index = self.describe()
        self.hides_own = not _keeps(index["mappings"].get("_source", {}), f"{OWN}.version")
        pipelines = (
            index["settings"].get(f"index.{kind}_pipeline", "_none") for kind in ("default", "final")
        )
        self.has_pipeline = any(name != "_none" for name in pipelines)
        own = index["mappings"].get("properties", {}).get(OWN, {}).get("properties", {})
        stated = own.get("deleted", {}).get("meta", {}).get("format", "")
        if stated and stated != str(FORMAT):
            raise Unavailable(
                f"the index '{self.name}' has format version {stated}, and this release knows up to "
                f"{FORMAT}; upgrade Laneway",
                code="newer_format",
            )
        holders = self.call("GET", f"/_alias{self.alias_path}", absent=True)
        if holders.get("status") == 404:
            holders = {}
        elif holders.keys() != {self.name}:
            raise self.moved(", ".join(sorted(holders)))
        elif f'"{OWN}.deleted"' not in exact_encoder.encode(holders[self.name]).decode():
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
