"""Creates a managed index, maps its type's new fields, and moves its readers to a rebuilt one."""

import json
from typing import Any
from urllib.parse import quote

from ...schemas.layout import Kind, Layout
from ..base import SinkContext, Unavailable
from ..managing import Changes, Manageable, Obstacle, Owner
from ..rebuilding import Rebuildable
from .documents import LIVE, OWN
from .index import Index, OpenSearchOptions

Mapping = dict[str, Any]
_LENIENT = {"ignore_malformed": True}  # NaN and infinity stay in the document, and are not indexed.
_MAPPINGS: dict[tuple[str, ...], Mapping] = {
    ("int2", "int4", "int8"): {"type": "long"},
    ("float4", "float8", "numeric"): {"type": "double", **_LENIENT},
    ("date", "timestamp", "timestamptz"): {"type": "date", **_LENIENT},
    ("bool",): {"type": "boolean"},
    ("text", "varchar", "bpchar"): {
        "type": "text",
        "fields": {"keyword": {"type": "keyword", "ignore_above": 256}},
    },
    ("json", "jsonb"): {"type": "object", "enabled": False},  # Its shape may differ from row to row.
}
_OTHER = {"type": "keyword", "ignore_above": 256}
#: The settings that a server gives an index by itself, and refuses to be given.
_ASSIGNED = tuple(
    f"index.{name}"
    for name in (
        *("uuid", "version.", "creation_date", "provided_name", "history.", "resize.", "blocks."),
        *("routing.allocation.initial_recovery", "verified_", "remote_store.", "replication.type"),
    )
)


def mapping_of(kind: Kind) -> Mapping:
    return next((mapping for names, mapping in _MAPPINGS.items() if kind.name in names), _OTHER)


class Indexes(Manageable, Rebuildable):
    indexes_on_write = True

    def __init__(self, options: OpenSearchOptions, context: SinkContext) -> None:
        self._index, self._context = Index(options, context), context

    def changes(self, layout: Layout) -> Changes:
        requests, obstacle = self._requests(layout)
        return Changes([f"PUT {path}\n{json.dumps(body)}" for path, body in requests.items()], obstacle)

    def follow(self, layout: Layout) -> Obstacle | None:
        requests, obstacle = self._requests(layout)
        for path, body in requests.items():
            try:
                self._index.call("PUT", path, body)
            except Unavailable as error:
                if path not in self._requests(layout)[0]:  # Another process was quicker.
                    return self.follow(layout)
                if error.code in ("unreachable", "timeout", "overloaded"):
                    raise
                return Obstacle(str(error), True)
        return obstacle

    def identity(self) -> str:
        self._index.locate()
        self._index.describe()
        return self._index.name

    def column_names(self) -> set[str]:
        """A document has its event's fields and no others, so it holds nothing that a rebuild would lose."""
        return set()

    def owners(self) -> set[str]:
        search = {"size": 0, "aggs": {"types": {"terms": {"field": f"{OWN}.type", "size": 1000}}}}
        reply = self._index.call("POST", f"/{quote(self.identity())}/_search", search)
        return {bucket["key"] for bucket in reply["aggregations"]["types"]["buckets"]} - {OWN}

    def prepare(self, successor: str, like: str | None) -> None:
        index, path = self._index, f"/{quote(self._successor(successor))}"
        index.locate()
        if index.call("GET", path, absent=True).get("status") == 404:
            model = index.describe(like)
            settings = {name: it for name, it in model["settings"].items() if not name.startswith(_ASSIGNED)}
            index.call("PUT", path, {"settings": settings, "mappings": model["mappings"]})

    def switch(self, successor: str) -> None:
        index, new = self._index, self._successor(successor)
        index.locate()
        aliases = {index.alias: {"filter": LIVE}} | (held := index.describe()["aliases"])
        index.call("POST", f"/{quote(new)}/_refresh")
        actions = [{"remove": {"index": index.name, "alias": name}} for name in held]
        actions += [{"add": {"index": new, "alias": name, **it}} for name, it in aliases.items()]
        actions.append({"remove": {"index": new, "alias": f"{index.alias}-{successor}"}})
        index.call("POST", "/_aliases", {"actions": actions})

    def discard(self, successor: str, former: str) -> None:
        self._index.locate()
        new = self._successor(successor)
        self._index.call("DELETE", f"/{quote(former if self._index.name == new else new)}", absent=True)

    def _successor(self, successor: str) -> str:
        return f"{self._index.configured}-{successor}"

    def _requests(self, layout: Layout) -> tuple[dict[str, Mapping], Obstacle | None]:
        index = self._index
        index.locate()
        owner = Owner(self._context, f"the index '{index.name}'")
        wanted = {name: mapping_of(field.kind) for name, field in layout.fields.items()}
        if index.call("GET", index.path, absent=True).get("status") == 404:
            mappings = {"_meta": {"laneway": owner.mark}, "dynamic": False, "properties": wanted}
            return {index.path: {"mappings": mappings}}, None
        mappings = index.describe()["mappings"]
        if (mark := mappings.get("_meta", {}).get("laneway")) is None:
            return {}, None  # Its own mapping decides what becomes of a new field.
        if rival := owner.rival(mark):
            return {}, rival
        new, obstacle = {}, None
        for name, mapping in wanted.items():
            if (has := _type_at(mappings, name)) is None:
                new[name] = mapping
            elif has != mapping["type"] and (has, mapping["type"]) != ("double", "long"):
                problem = (
                    f"'{name}' of the index '{index.name}' is {has}, and cannot become {mapping['type']}"
                )
                obstacle = owner.rebuild(problem)
        return {f"{index.path}/_mapping": {"properties": new}} if new else {}, obstacle


def _type_at(mapping: Mapping, name: str) -> str | None:
    """The server takes a name with dots for a path."""
    for part in name.split("."):
        if part not in mapping.get("properties", {}):
            return None
        mapping = mapping["properties"][part]
    return str(mapping.get("type", "object"))
