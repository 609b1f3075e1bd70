"""A record as a Qdrant point: its id, its fence, and the payload and vectors that a server keeps exactly."""

import math
import uuid
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import msgspec
from qdrant_client import models

from ...runtime.errors import suggest
from ...schemas.events.event import Event
from ...schemas.events.wire import key_text, subject_of
from ..base import Reject, Unavailable
from ..fence import FORMAT, load_fence, owner_of
from ..nesting import readable_data

FENCE = "_laneway"
#: Stored for ever: another namespace, or another spelling of the name, would orphan every point.
NAMESPACE = uuid.UUID("6f1d3c0e-52a7-4b58-9c34-7be0a1d94f26")
_MAX_DEPTH = 64  # A server's JSON parser stops at 128 levels, and the request uses some.
_LARGEST = {None: 3.4e38, models.Datatype.FLOAT16: 65504.0}
_numbers = msgspec.json.Decoder(list[float]).decode
Vectors = dict[str, list[float]]


def point_id(event: Event) -> str:
    """The same in every process, for either spelling of a key, and apart for each type and tenant."""
    key = [key_text(value) for _, value in sorted(event.key.items())]
    name = msgspec.json.encode([*owner_of(event), *key])
    return str(uuid.uuid5(NAMESPACE, name.decode()))


class PointFence(msgspec.Struct, gc=False):
    """A point has one owner for good, as its id holds the type and the tenant."""

    format: int
    version: int
    deleted: bool
    type: str
    tenant: str
    key: str


def fence_of(event: Event) -> dict[str, Any]:
    fence = PointFence(FORMAT, event.version, event.deleted, *owner_of(event), subject_of(event.key))
    return msgspec.structs.asdict(fence)


def stored_fence(point: models.Record) -> PointFence | None:
    stored = (point.payload or {}).get(FENCE)
    return None if stored is None else load_fence(stored, f"the point {point.id}", PointFence)


class Layout:
    """Which field fills which of a collection's vectors, and which fields are its payload."""

    def __init__(
        self,
        collection: str,
        found: models.CollectionParams,
        vector: str | Mapping[str, str],
        payload: Sequence[str] | None,
    ) -> None:
        spaces = {"": found.vectors} if isinstance(found.vectors, models.VectorParams) else found.vectors
        spaces = spaces or {}
        self.replicated = (found.replication_factor or 1) > 1
        #: Of all the collection's vectors, also those that others fill.
        self.names = {*spaces, *(found.sparse_vectors or ())}
        if isinstance(vector, str):
            if len(spaces) != 1:
                raise Unavailable(
                    f"the collection '{collection}' has {len(spaces)} dense vectors; name those to fill, as "
                    f'in vector = {{ {next(iter(spaces), "name")} = "{vector}" }}',
                    code="missing_vector",
                )
            vector = dict.fromkeys(spaces, vector)
        for name in vector:
            if name not in spaces or spaces[name].multivector_config:
                others = [other for other in spaces if other and not spaces[other].multivector_config]
                raise Unavailable(
                    f"the collection '{collection}' has no dense vector named '{name}'; "
                    f"{suggest(name, others)}",
                    code="missing_vector",
                )
        self.spaces = {name: (field, spaces[name]) for name, field in vector.items()}
        self._picked, self._vector_fields = payload, set(vector.values())

    def content(self, event: Event) -> tuple[dict[str, Any], Vectors]:
        """The payload and the vectors of an upsert. Raises `Reject`."""
        data, payload, vectors = readable_data(event), {}, {}
        for field in self._picked or [name for name in data if name not in self._vector_fields]:
            if field == FENCE:
                raise Reject(f"field '{FENCE}' is where the fence is kept; rename it", code="reserved_field")
            if field in data:
                try:
                    payload[field] = _exact(data[field], _MAX_DEPTH)
                except ValueError as error:
                    raise Reject(f"field '{field[:200]}' {error}", code="invalid_value") from None
        for name, (field, space) in self.spaces.items():
            if field not in data:
                raise Reject(
                    f"the payload has no field '{field}' to take the vector from; correct the target's "
                    "vector or transform, or send null for a point without one",
                    code="missing_vector",
                )
            if data[field] is not None:
                try:
                    vectors[name] = _vector(data[field], space)
                except ValueError as error:
                    raise Reject(f"field '{field}' {error}", code="invalid_vector") from None
        return payload, vectors

    def is_stored_form(self, name: str, sent: list[float], stored: Any) -> bool:
        """Whether a vector was stored for `sent`, which Qdrant rounds, and scales to length 1 for cosine."""
        space = self.spaces[name][1]
        length = math.hypot(*sent)
        error = 1e-3 if space.datatype == models.Datatype.FLOAT16 else 1e-5
        if space.distance == models.Distance.COSINE and length:
            unit = [number / length for number in sent]
            if math.dist(unit, stored) <= error:
                return True
        return math.dist(sent, stored) <= error * length


def _exact(value: Any, depth: int) -> Any:
    """A server keeps 64-bit integers and doubles. Local mode would keep more, and is held to the same."""
    kind = type(value)
    if kind is int and not -(2**63) <= value < 2**63:
        raise ValueError("holds an integer of more than 64 bits; send it as text")
    if kind is Decimal:
        number = float(value)
        if Decimal(repr(number)) != value:
            raise ValueError("holds a number that a double would round; send it as text")
        return number
    if kind is list or kind is dict:
        if not depth:
            raise ValueError(f"is nested more than {_MAX_DEPTH} levels deep")
        if kind is list:
            return [_exact(item, depth - 1) for item in value]
        return {name: _exact(item, depth - 1) for name, item in value.items()}
    return value


def _vector(value: Any, space: models.VectorParams) -> list[float]:
    try:
        if isinstance(value, str):  # A captured pgvector column is text, such as "[1,2]".
            numbers = _numbers(value)
        elif isinstance(value, list) and set(map(type, value)) <= {int, Decimal}:
            numbers = list(map(float, value))
        else:
            raise ValueError
    except (ValueError, OverflowError):
        raise ValueError("is not a vector: an array of finite numbers") from None
    if len(numbers) != space.size:
        raise ValueError(f"has {len(numbers)} dimensions, and the collection's vector has {space.size}")
    if space.datatype == models.Datatype.UINT8:
        if not all(number.is_integer() and 0 <= number < 256 for number in numbers):
            raise ValueError("holds a number that is not a uint8")
    elif max(map(abs, numbers)) > _LARGEST.get(space.datatype, _LARGEST[None]):
        raise ValueError("holds a number that is out of the vector's range")
    return numbers
