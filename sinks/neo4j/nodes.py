"""What an event asks of the graph, and whether its fence lets it. No I/O."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from ...schemas.events.event import Event, exact_encoder
from ..base import APPLIED, NOT_ATTEMPTED, STALE, OptionError, Outcome, Reject, SinkContext, Unavailable
from ..nesting import too_deep
from .options import Neo4jOptions, check_name
from .values import key_value, properties

FORMAT = 1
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


class Fence(msgspec.Struct, gc=False):
    format: int
    holder: str | None
    """The owner whose record the node is. None while it is deleted."""
    versions: dict[str, int]
    """By owner. Former owners stay, so that their old events stay stale."""

    def last_owner(self) -> tuple[str, str, bool] | None:
        """Its type and tenant, and whether its record is still there."""
        if not self.versions:
            return None
        kind, _, tenant = (self.holder or max(self.versions, key=self.versions.__getitem__)).partition("\n")
        return kind, tenant, self.holder is not None


class _Stated(msgspec.Struct):
    format: int


_decode_fence = msgspec.json.Decoder(Fence).decode


class Nodes:
    def __init__(self, options: Neo4jOptions, context: SinkContext) -> None:
        keys = {frozenset(key) for key in context.keys.values()}
        if len(keys) != 1:
            raise OptionError("types", "the types of one label need the same key fields; use a target each")
        self.fields = sorted(keys.pop())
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
            raise Reject(f"the record's key has no field {field}", code="missing_key") from None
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


def owner(event: Event) -> str:
    return f"{event.type.lower()}\n{event.tenant or ''}"


def read_fence(id: str, stored: str | None) -> Fence:
    if stored is None:
        return Fence(FORMAT, None, {})
    try:
        if (fence := _decode_fence(stored)).format == FORMAT:
            return fence
    except (msgspec.DecodeError, TypeError):
        pass
    try:
        stated = msgspec.json.decode(stored, type=_Stated).format
    except (msgspec.DecodeError, TypeError):
        stated = 0
    if stated > FORMAT:
        raise Unavailable(
            f"the fence '{id}' has format version {stated}, and this release knows up to {FORMAT}; "
            "upgrade Laneway",
            code="newer_format",
        )
    raise Unavailable(f"the fence '{id}' is not one that Laneway wrote; delete it", code="corrupt_fence")


def judge(
    events: Sequence[Event], changes: Sequence[Change], stored: Mapping[str, str | None]
) -> tuple[list[Outcome], dict[str, Fence], list[Change]]:
    """Each event's outcome, the fences that move, and the last change of each node that changes."""
    outcomes: list[Outcome] = []
    moved: dict[str, Fence] = {}
    winners: dict[str, Change] = {}
    stopped: set[bytes] = set()
    for event, change in zip(events, changes, strict=True):
        fence, who = moved.get(change.id) or read_fence(change.id, stored.get(change.id)), owner(event)
        ours = fence.holder in (None, who)
        if event.lane in stopped:
            outcomes.append(NOT_ATTEMPTED)
        elif fence.versions.get(who, 0) >= event.version:
            outcomes.append(STALE)
        elif change.refusal or not (ours or event.deleted):
            outcomes.append(change.refusal or _collision())
            stopped.add(event.lane)
        else:
            outcomes.append(APPLIED)
            fence.versions[who], moved[change.id] = event.version, fence
            if ours:
                fence.holder, winners[change.id] = None if event.deleted else who, change
    return outcomes, moved, list(winners.values())


def _collision() -> Reject:
    return Reject(
        "a record of another tenant or type holds this node; for tenants, set tenant_property; for types, "
        "give each a label of its own",
        code="collision",
    )
