"""A document per record, whose external version is its fence. One bulk request writes a batch.

OpenSearch forgets the version of a document that is really deleted, so a delete writes a tombstone, which
the readers' alias hides.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ..schemas.event import Event
from .base import APPLIED, STALE, Outcome, Reject, Sink, SinkContext, Unavailable
from .opensearch_documents import OWN, Documents
from .opensearch_errors import item_failure, outage
from .opensearch_index import Index, OpenSearchOptions
from .reading import Readable, StoredKey

# Written to by its own name, an index that was deleted would be created anew, without the user's mapping.
_BULK = "_bulk?require_alias=true&filter_path=items.*._index,items.*.status,items.*.error"
SCROLL_PAUSE = "15m"
MAX_PAGE_SIZE = 10_000  # The default of index.max_result_window.


class OpenSearchSink(Sink, Readable):
    Options = OpenSearchOptions
    layout = ("index",)
    tombstone = "a document with the key, type, tenant and version; old ones stay on disk until a merge"

    def __init__(self, options: OpenSearchOptions, context: SinkContext) -> None:
        if options.ca_file and context.folder:
            options = options.model_copy(update={"ca_file": str(context.folder / options.ca_file)})
        self._documents = Documents(context.keys)
        self._index = Index(options, context.timeout)

    def open(self) -> None:
        self._index.prepare()

    def close(self) -> None:
        self._index.close()

    def write(self, events: Sequence[Event]) -> Sequence[Outcome]:
        index, outcomes = self._index, list[Outcome]([APPLIED] * len(events))
        lines: dict[int, bytes] = {}
        for position, event in enumerate(events):
            try:
                lines[position] = self._documents.lines(event)
            except Reject as refusal:
                outcomes[position] = refusal
        if not lines:
            return outcomes
        reply = index.call("POST", f"{index.alias_path}/{_BULK}", b"".join(lines.values()))
        refused: list[int] = []
        for position, item in zip(lines, reply["items"], strict=True):
            result = item["index"]
            if result["status"] == 409:
                outcomes[position] = STALE
            elif "error" in result:
                outcomes[position] = failure = item_failure(index.name, result["status"], result["error"])
                # A pipeline's error can land on other documents of the request, so the runtime halves it.
                if isinstance(failure, Unavailable) or (failure.code == "pipeline" and len(lines) > 1):
                    raise failure
                refused.append(position)
                continue
            if result["_index"] != index.name:
                raise index.moved(result["_index"])
        # The server parses a document before it compares versions.
        for position, version in zip(refused, self.versions([events[i] for i in refused]), strict=True):
            if version is not None and version >= events[position].version:
                outcomes[position] = STALE
        return outcomes

    def versions(self, events: Sequence[Event]) -> Sequence[int | None]:
        return [document.get("_version") for document in self._get(events, source=False)]

    def advice(self) -> list[str]:
        index = self._index.describe()
        found = []
        if index["settings"].get("index.translog.durability", "").lower() == "async":
            found.append(
                "index.translog.durability is async, so a crash of OpenSearch loses writes that are not "
                "sent again; set it to request"
            )
        if index["mappings"].get("_source", {}).get("enabled") is False:
            found.append("the mapping turns _source off, so records cannot be read back; turn it on")
        return found

    def read(self, events: Sequence[Event]) -> Sequence[dict[str, Any] | None]:
        found: list[dict[str, Any] | None] = []
        for document in self._get(events, source=True):
            if document.get("found") and "_source" not in document:
                raise Unavailable(f"the index '{self._index.name}' keeps no _source to read; turn it on")
            source = document.get("_source")
            found.append(None if source is None or source.pop(OWN, {}).get("deleted") else source)
        return found

    def keys(self, page_size: int) -> Iterator[Sequence[StoredKey]]:
        index = self._index
        index.call("POST", f"{index.alias_path}/_refresh")  # A search misses what was just written.
        search = {"size": min(page_size, MAX_PAGE_SIZE), "sort": "_doc", "_source": [OWN]}
        reply = index.call("POST", f"{index.alias_path}/_search?scroll={SCROLL_PAUSE}", search)
        try:
            while True:
                if reply["timed_out"] or reply["_shards"]["successful"] < reply["_shards"]["total"]:
                    raise Unavailable(f"only a part of '{index.name}' answered; see the cluster's health")
                if not (hits := reply["hits"]["hits"]):
                    return
                keys = (self._documents.key(hit["_id"], hit.get("_source", {}).get(OWN, {})) for hit in hits)
                yield [key for key in keys if key]
                more = {"scroll": SCROLL_PAUSE, "scroll_id": reply["_scroll_id"]}
                reply = index.call("POST", "/_search/scroll", more)
        finally:
            with suppress(Unavailable):  # Then it expires.
                index.call("DELETE", "/_search/scroll", {"scroll_id": reply.get("_scroll_id")})

    def _get(self, events: Sequence[Event], source: bool) -> list[dict[str, Any]]:
        """Each event's document as it is now, refreshed or not. An empty one where the key is not whole."""
        ids: dict[int, str] = {}
        for position, event in enumerate(events):
            with suppress(Reject):
                ids[position] = self._documents.id(event)
        path = f"{self._index.alias_path}/_mget?preference=_primary&_source={str(source).lower()}"
        documents = self._index.call("POST", path, {"ids": list(ids.values())})["docs"] if ids else []
        for document in documents:
            if "error" in document:
                raise outage(self._index.name, 503, document["error"])
        found = dict(zip(ids, documents, strict=True))
        return [found.get(position, {}) for position in range(len(events))]
