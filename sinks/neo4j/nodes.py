"""What an event asks of the graph, and how a fence is spelt there. No I/O."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from ...schemas.events.event import Event, exact_encoder
from ..base import OptionError, Reject, SinkContext, missing_key
from ..fence import FORMAT, NO_FENCE, Fence, load_fence
from ..nesting import too_deep
from ..options import common_key
from .options import Neo4jOptions, check_name
from .values import key_value, properties

MAX_ID_BYTES = 512  # An index takes about 8 kB, and a record's key may be as long.
Key = dict[str, Any]


class Link(NamedTuple):
    type: str
    outgoing: bool
    to: str
    """The id of the node at the other end."""


class Change(msgspec.Struct, gc=False):
    id: str
    """The node's label and key as one text. It is empty if the key is at fault."""
    key: Key
    properties: dict[str, Any] | None = None
    """None for a delete."""
    links: dict[Link, tuple[int, Key]] = {}
    """With the position of its relationship in the options, and the other node's key."""
    refusal: Reject | None = None


class State(msgspec.Struct, gc=False):
    """A fence as its node holds it. An owner is a type, a line break and a tenant."""

    format: int
    holder: str | None
    """The owner whose record the node is. None while it is deleted."""
    versions: dict[str, int]
    """By owner. Former owners stay, so that their old events stay stale."""

    def fence(self) -> Fence:
        if not (versions := self.versions):
            return NO_FENCE
        last = self.holder or max(versions, key=versions.__getitem__)
        kind, _, tenant = last.partition("\n")
        others = tuple([(*it.partition("\n")[::2], n) for it, n in versions.items() if it != last])
        return Fence(FORMAT, versions.get(last, 0), kind, tenant, not self.holder, others)

    def move(self, fence: Fence) -> None:
        for kind, tenant, version in fence.others:
            self.versions[f"{kind}\n{tenant}"] = version
        self.versions[last := f"{fence.type}\n{fence.tenant}"] = fence.version
        self.holder = None if fence.deleted else last


class Nodes:
    def __init__(self, options: Neo4jOptions, context: SinkContext) -> None:
        self.fields = sorted(common_key(context, "label"))
        for field in self.fields:
            try:
                check_name(field)
            except ValueError as error:
                raise OptionError("types", f"the key field {field!r} cannot be used: {error}") from None
        references = [field for each in options.relationships for field in each.key.values()]
        if fixed := [field for field in (*self.fields, *references) if field in options.convert]:
            raise OptionError("convert", f"'{fixed[0]}' identifies a node, so it is stored as it is")
        for option, fields in (("relationships", references), ("convert", list(options.convert))):
            for field in fields:
                context.require(option, field)
        self._options = options

    def change(self, event: Event) -> Change:
        change = Change("", {})
        try:
            change.key = key = self.key(event)
            change.id = node_id(self._options.label, key)
            if not event.deleted:
                change.properties = properties(event, self._options.convert) | key
                if self._options.relationships:
                    change.links = self._links(event, key)
        except Reject as refusal:
            change.refusal = refusal
        except RecursionError:
            change.refusal = too_deep()
        return change

    def id(self, found: Mapping[str, object]) -> str:
        """Of the node that has these key properties. Raises `Reject`."""
        return node_id(self._options.label, {name: key_value(name, value) for name, value in found.items()})

    def key(self, event: Event) -> Key:
        try:
            key = {field: key_value(field, event.key[field]) for field in self.fields}
        except KeyError as field:
            raise missing_key(field) from None
        name = self._options.tenant_property
        if name and name not in key:
            if not event.tenant:
                raise Reject("the label is keyed by tenant, and this event has none", code="missing_tenant")
            key[name] = event.tenant
        return key

    def _links(self, event: Event, own: Key) -> dict[Link, tuple[int, Key]]:
        data, name, links = event.data, self._options.tenant_property, {}
        for position, each in enumerate(self._options.relationships):
            tenant = {name: own[name]} if name and not each.shared else {}
            values: list[Any] = [data.get(field) for field in each.key.values()]
            many = len(values) == 1 and isinstance(values[0], list)
            for row in [[value] for value in values[0]] if many else [values]:
                if None not in row:  # As with a foreign key, a null refers to nothing.
                    pairs = zip(each.key.items(), row, strict=True)
                    key = tenant | {there: key_value(here, value) for (there, here), value in pairs}
                    links[Link(each.type, each.direction == "out", node_id(each.label, key))] = position, key
        return links


def node_id(label: str, key: Key) -> str:
    text = exact_encoder.encode(key if len(key) == 1 else dict(sorted(key.items())))
    return f"{label} {text.decode() if len(text) <= MAX_ID_BYTES else hashlib.sha256(text).hexdigest()}"


def read_state(id: str, text: str | None) -> State:
    if text is None:
        return State(FORMAT, None, {})
    try:
        stored = msgspec.json.decode(text)
    except (msgspec.DecodeError, TypeError):
        stored = None
    return load_fence(stored, f"the _LanewayFence node '{id}'", State)
