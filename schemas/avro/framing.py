"""Avro's single-object encoding: a marker, the fingerprint of the writer's schema, and the datum."""

import io
import json
from pathlib import Path
from typing import Any

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

MARKER = b"\xc3\x01"
APICURIO_FIX = (
    "have its converter write Confluent's, with apicurio.registry.as-confluent = true, "
    "apicurio.registry.use-id = contentId and apicurio.registry.headers.enabled = false"
)
_HEADER_BYTES = 10


class Format:
    """The schemas `NAME.v1.avsc` to `NAME.vN.avsc`. It reads each of them."""

    def __init__(self, name: str, versions: int) -> None:
        self._schemas: dict[bytes, Any] = {}
        for version in range(1, versions + 1):
            self._file = f"{name}.v{version}.avsc"
            schema = fastavro.parse_schema(json.loads((Path(__file__).parents[1] / self._file).read_bytes()))
            digest = fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
            self._header = MARKER + bytes.fromhex(digest)
            self._schemas[self._header] = schema

    def encode(self, datum: dict[str, Any], version: int | None = None) -> bytes:
        """By default in the last version."""
        header, body = list(self._schemas)[(version or 0) - 1], io.BytesIO()
        fastavro.schemaless_writer(body, self._schemas[header], datum, disable_tuple_notation=True)
        return header + body.getvalue()

    def knows(self, value: bytes) -> bool:
        return value[:_HEADER_BYTES] in self._schemas

    def decode(self, value: bytes) -> dict[str, Any]:
        """Raises ValueError."""
        header, body = value[:_HEADER_BYTES], io.BytesIO(value[_HEADER_BYTES:])
        if header not in self._schemas:
            raise ValueError(
                f"the Avro schema fingerprint {header[2:].hex()} is unknown; write with {self._file} "
                f"({self._header[2:].hex()}), or upgrade Laneway"
            )
        try:
            datum: Any = fastavro.schemaless_reader(body, self._schemas[header])
        except Exception:  # Damaged bytes raise anything from EOFError to OverflowError.
            raise ValueError(f"the Avro data is cut short or does not follow {self._file}") from None
        if body.read(1):
            raise ValueError("bytes follow the Avro data; send one object in each record")
        return dict(datum)


def leading_string(value: bytes) -> str | None:
    """The first field, if it is a string. Every version of a command starts with its id."""
    try:
        return str(fastavro.schemaless_reader(io.BytesIO(value[_HEADER_BYTES:]), "string"))
    except Exception:
        return None
