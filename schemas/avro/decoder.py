"""Turns an Avro value, in either framing, into JSON that is written as a captured row is."""

import math
from collections.abc import Iterable
from datetime import date, time
from functools import lru_cache
from pathlib import Path
from typing import Any
from uuid import UUID

from ...runtime.errors import describe
from ..events.event import exact_encoder
from .framing import APICURIO_FIX, MARKER, SINGLE_OBJECT_BYTES
from .registry import MAGIC, Registry, RegistryAccess
from .schema import AvroSchema, BadSchema, Undecodable

MAX_CACHED_SCHEMAS = 256
_AS_THEY_ARE = frozenset({str, int, bool, type(None)})


class AvroDecoder:
    def __init__(
        self,
        reader: Path | None = None,
        registry: RegistryAccess | None = None,
        *,
        writers: Iterable[Path] = (),
        timeout: float = 10,
    ) -> None:
        """Values are resolved to `reader`, or else keep their writer's shape. Raises `BadSchema`.

        The writer of a single object must be `reader` or one of `writers`. That of a value in Confluent's
        format is asked of the registry, once.
        """
        wanted = AvroSchema.read(reader) if reader else None
        self._reader = wanted.for_reading() if wanted else None
        self._files = {each.header: each for each in (*map(AvroSchema.read, writers), wanted) if each}
        self._registry = Registry(registry, timeout) if registry else None
        self._registered = lru_cache(MAX_CACHED_SCHEMAS)(self._fetch)

    def close(self) -> None:
        if self._registry:
            self._registry.close()

    def decode(self, value: bytes, schema_id: bytes | None = None) -> bytes:
        """`schema_id` is the header that names its writer. Raises `Undecodable`, or `RegistryUnavailable`."""
        writer, start = self._writer(value, schema_id)
        datum = writer.datum(value, start, self._reader)
        try:
            return exact_encoder.encode(plain(datum))
        except (TypeError, ValueError) as error:
            raise Undecodable(f"it cannot be written as JSON: {describe(error)}") from None

    def stored(self, value: bytes, schema_id: bytes | None) -> tuple[AvroSchema, Any]:
        """Its writer, and the datum without logical types, which Python cannot hold in their whole range."""
        writer, start = self._writer(value, schema_id)
        return writer, writer.datum(value, start, bare=True)

    def _writer(self, value: bytes, schema_id: bytes | None) -> tuple[AvroSchema, int]:
        if schema_id is not None:
            if (schema_id[:1], len(schema_id)) == (MAGIC, 5):
                return self._registered(int.from_bytes(schema_id[1:])), 0
            if (schema_id[:1], len(schema_id)) == (b"\1", 17):
                return self._registered(UUID(bytes=schema_id[1:])), 0
            raise Undecodable("the header with its schema id holds neither an id nor a GUID")
        if value[:1] == MAGIC and len(value) >= 5:
            return self._registered(int.from_bytes(value[1:5])), 5
        if value[:2] != MARKER or len(value) < SINGLE_OBJECT_BYTES:
            raise Undecodable("it is neither in Confluent's wire format nor an Avro single object")
        if (found := self._files.get(header := value[:SINGLE_OBJECT_BYTES])) is None:
            raise Undecodable(f"no schema file has its fingerprint, {header[2:].hex()}; add its writer's")
        return found, SINGLE_OBJECT_BYTES

    def _fetch(self, number: int | UUID) -> AvroSchema:
        if self._registry is None:
            raise Undecodable("it is in Confluent's wire format; set [schema_registry]")
        possible = isinstance(number, UUID) or number < 2**31  # An id is a signed int.
        try:
            found = self._registry.schema(number) if possible else None
        except BadSchema as error:
            raise Undecodable(str(error)) from None
        if found is None:
            hint = "" if number else f"; if that is the first half of an id of eight bytes, {APICURIO_FIX}"
            raise Undecodable(f"the schema registry has no schema with the id {number}{hint}")
        return found


def plain(value: Any) -> Any:
    """Postgres's spellings for what JSON lacks, so that sinks treat it as they treat a captured row."""
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [plain(each) for each in value]
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value
