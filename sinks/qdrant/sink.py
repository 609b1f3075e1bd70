"""A point per record, with its fence in its payload. A delete leaves the point without vectors or fields.

Each upsert carries a filter that lets it replace only a lower version, which Qdrant tests as it writes, so
of two racing writers the higher wins. The price is an operation per point, since one operation has one
filter. Qdrant does not say which points it skipped, so the versions are read first to tell stale events.
A write that failed may have reached only some replicas, so there an event is sent again even if it is stored.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pydantic import Field
from qdrant_client import QdrantClient, models

from ...schemas.config.settings import HttpUrl, Names, Settings, Text
from ...schemas.events.event import Event, exact_json
from ..base import APPLIED, STALE, OptionError, Outcome, Reject, Sink, SinkContext, Unavailable
from ..options import data_folder
from ..ordering import write_around
from ..reading import Readable, StoredKey
from .connection import Connection
from .points import FENCE, Layout, Vectors, fence_of, point_id, stored_fence

#: An older server ignores `update_filter`, and would write whatever it is sent.
OLDEST_SERVER = (1, 16)
Result = TypeVar("Result")


class QdrantOptions(Settings):
    url: HttpUrl | None = Field(None, description="A server's REST address, such as https://host:6333.")
    api_key: Text | None = Field(None, description="The server's API key, or a token.")
    path: Text | None = Field(None, description="A folder for the client's local mode, in place of url.")
    collection: Text = Field(
        description="The collection, or an alias of it. `{type}` gives each type its own."
    )
    vector: Text | dict[str, Text] = Field(description="The field with the vector, or one for each name.")
    payload: Names | None = Field(None, description="The fields to store. Default: all but the vectors.")


class QdrantSink(Sink, Readable):
    Options = QdrantOptions
    layout = ("collection", "vector", "payload")
    places = ("collection",)
    tombstone = "a point with the key, type, tenant and version"
    ordered = True  # Qdrant takes a request's operations in order, and stops at the first that fails.

    def __init__(self, options: QdrantOptions, context: SinkContext) -> None:
        folder = data_folder(options.url, options.path, context)
        self.embedded = folder is not None
        if "@" in urlsplit(options.url or "").netloc:
            raise OptionError("url", "Qdrant takes no user or password in its address; set api_key")
        if options.api_key and not re.fullmatch(r"[!-~]+( +[!-~]+)*", options.api_key):
            raise OptionError("api_key", "it has a line break or another character that a header cannot hold")
        if FENCE in (options.payload or ()):
            raise OptionError("payload", f"'{FENCE}' is where the fence is kept")
        for field in [options.vector] if isinstance(options.vector, str) else options.vector.values():
            context.require("vector", field)
        for field in options.payload or ():
            context.require("payload", field)
        self._options, self._collection = options, options.collection
        self._types = {name.lower(): name for name in context.keys}
        self._qdrant = Connection(options.url, folder, options.api_key, options.collection, context.timeout)
        self._replicated = False

    def open(self) -> None:
        with self._qdrant.client() as client:
            version = client.info().version
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_SERVER:
            raise Unavailable(
                f"Qdrant {version} has no conditional updates, so it cannot fence; upgrade it to "
                f"{'.'.join(map(str, OLDEST_SERVER))} or later",
                code="unsupported",
            )
        self._layout()

    def close(self) -> None:
        self._qdrant.close()

    def write(self, events: Sequence[Event]) -> Sequence[Outcome]:
        layout, ids = self._layout(), [point_id(event) for event in events]
        operations, refused, new = {}, {}, set()
        for index, (event, id, stored) in enumerate(zip(events, ids, self._versions(ids), strict=True)):
            if stored is None or event.version > stored:
                try:
                    exists = stored is not None or layout.replicated
                    operations[event.record] = _operations(id, event, layout, exists)
                    new.add(event.record)
                except Reject as refusal:
                    refused[index] = refusal
            elif event.version == stored and layout.replicated:
                with suppress(Reject):
                    operations[event.record] = _operations(id, event, layout, True)

        def send(rest: Sequence[Event]) -> list[Outcome]:
            if going := [each for event in rest for each in operations.get(event.record, ())]:
                self._update(going)
            return [APPLIED if event.record in new else STALE for event in rest]

        return write_around(events, refused, send)

    def versions(self, events: Sequence[Event]) -> Sequence[int | None]:
        return self._versions([point_id(event) for event in events])

    def advice(self) -> list[str]:
        if self._options.path:
            return ["local mode is for one process and up to 20,000 points; past that, set url to a server"]
        if self._options.api_key and (self._options.url or "").startswith("http:"):
            return ["api_key travels unencrypted; use an https url"]
        return []

    def read(self, events: Sequence[Event]) -> Sequence[dict[str, Any] | None]:
        layout = self._layout()
        points = self._retrieve([point_id(event) for event in events], True, bool(layout.spaces))
        return [
            _record(point, event, layout) if point else None
            for event, point in zip(events, points, strict=True)
        ]

    def expected(self, events: Sequence[Event]) -> Sequence[dict[str, Any] | None]:
        layout, found = self._layout(), list(super().expected(events))
        for index, event in enumerate(events):
            if not event.deleted:
                with suppress(Reject):  # What cannot be written is expected as it is.
                    found[index] = _joined(*layout.content(event), layout)
        return found

    def keys(self, page_size: int) -> Iterator[Sequence[StoredKey]]:
        offset = None
        while True:
            points, offset = self._agreed(
                partial(QdrantClient.scroll, limit=page_size, offset=offset, with_payload=[FENCE])
            )
            own = {str(p.id): it for p in points if (it := stored_fence(p)) and it.type in self._types}
            # A tombstone that has a vector is found by a search, so it is listed like a record.
            dead = [id for id, it in own.items() if it.deleted]
            for id, point in zip(dead, self._retrieve(dead, False, True), strict=True):
                if not (point and point.vector):
                    del own[id]
            if page := [
                StoredKey(exact_json.decode(it.key), self._types[it.type], it.tenant or None)
                for it in own.values()
            ]:
                yield page
            if offset is None:
                return

    def reopen(self, events: Sequence[Event]) -> None:
        found = zip(events, self.versions(events), strict=True)
        if operations := [_lowering(event) for event, version in found if version == event.version]:
            self._update(operations)

    def _layout(self) -> Layout:
        """Read for each batch, since an alias may have moved to a collection with other vectors."""
        with self._qdrant.client() as client:
            found = client.get_collection(self._collection).config.params
        layout = Layout(self._collection, found, self._options.vector, self._options.payload)
        self._replicated = layout.replicated
        return layout

    def _agreed(self, read: Callable[..., Result]) -> Result:
        """What most replicas hold. For that Qdrant asks them all, so while one is down any other answers."""
        if self._replicated:
            try:
                with self._qdrant.client() as client:
                    return read(client, self._collection, consistency=models.ReadConsistencyType.MAJORITY)
            except Unavailable as error:
                if error.code != Unavailable.default_code:
                    raise
        with self._qdrant.client() as client:
            return read(client, self._collection)

    def _versions(self, ids: list[str]) -> list[int | None]:
        fences = [point and stored_fence(point) for point in self._retrieve(ids, [FENCE], False)]
        return [fence.version if fence else None for fence in fences]

    def _retrieve(
        self, ids: list[str], fields: bool | list[str], vectors: bool
    ) -> list[models.Record | None]:
        if not ids:
            return []
        points = self._agreed(
            partial(QdrantClient.retrieve, ids=ids, with_payload=fields, with_vectors=vectors)
        )
        found = {str(point.id): point for point in points}
        return [found.get(id) for id in ids]

    def _update(self, operations: Sequence[models.UpdateOperation]) -> None:
        with self._qdrant.client() as client:
            # With weaker ordering, replicas could test the filters of two writers in different orders.
            results = client.batch_update_points(
                self._collection, operations, wait=True, ordering=models.WriteOrdering.STRONG
            )
        if any(result.status != models.UpdateStatus.COMPLETED for result in results):
            raise Unavailable(
                f"Qdrant took a write to '{self._collection}' but did not finish it in time", code="timeout"
            )


def _operations(id: str, event: Event, layout: Layout, exists: bool) -> list[models.UpdateOperation]:
    payload, vectors = ({}, {}) if event.deleted else layout.content(event)
    point = models.PointStruct(
        id=id, vector=vectors.get("", vectors), payload={**payload, FENCE: fence_of(event)}
    )
    # Negated, so that a point that has lost its fence is replaced. Versions are exact as doubles.
    as_new = models.FieldCondition(key=f"{FENCE}.version", range=models.Range(gte=event.version))
    upsert = models.UpsertOperation(
        upsert=models.PointsList(points=[point], update_filter=models.Filter(must_not=[as_new]))
    )
    if not (exists and (unwanted := sorted(layout.names - vectors.keys()))):
        return [upsert]
    # In an indexed segment, Qdrant 1.16 to 1.18 keep the vectors that an upsert leaves out. They go first:
    # after a failure between the two, the event must not be stale.
    older = models.Filter(must=[models.HasIdCondition(has_id=[id])], must_not=[as_new])
    removal = models.DeleteVectors(filter=older, vector=unwanted)
    return [models.DeleteVectorsOperation(delete_vectors=removal), upsert]


def _lowering(event: Event) -> models.SetPayloadOperation:
    at = models.FieldCondition(key=f"{FENCE}.version", match=models.MatchValue(value=event.version))
    point = models.Filter(must=[models.HasIdCondition(has_id=[point_id(event)]), at])
    return models.SetPayloadOperation(
        set_payload=models.SetPayload(payload={"version": event.version - 1}, key=FENCE, filter=point)
    )


def _record(point: models.Record, event: Event, layout: Layout) -> dict[str, Any] | None:
    """A stored vector is given as the event has it if it differs only as Qdrant makes it differ."""
    fence = stored_fence(point)
    payload = {name: value for name, value in (point.payload or {}).items() if name != FENCE}
    stored: dict[str, Any] = point.vector if isinstance(point.vector, dict) else {"": point.vector}
    vectors = {name: stored[name] for name in layout.spaces if stored.get(name)}
    if fence and fence.deleted and not payload and not vectors:
        return None
    with suppress(Reject):
        for name, sent in layout.content(event)[1].items():
            if name in vectors and layout.is_stored_form(name, sent, vectors[name]):
                vectors[name] = sent
    return _joined(payload, vectors, layout)


def _joined(payload: dict[str, Any], vectors: Vectors, layout: Layout) -> dict[str, Any]:
    return {**payload, **{layout.spaces[name][0]: vector for name, vector in vectors.items()}}
