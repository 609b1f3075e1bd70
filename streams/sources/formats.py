"""Plain JSON, Avro and CloudEvents: from a record's bytes to its data."""

import base64
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import msgspec

from ...runtime.errors import ConfigError, LanewayError
from ...schemas.avro.framing import APICURIO_FIX
from ...schemas.config import Config
from ...schemas.events.event import exact_json
from ...schemas.events.wire import SPEC_VERSION
from .records import Content, Record, Unusable

if TYPE_CHECKING:
    from ...schemas.avro.decoder import AvroDecoder

REGISTRY_SECONDS = 5.0
#: Where Confluent's serializers put a schema's id, if not before the data.
SCHEMA_ID_HEADERS = {"key": "__key_schema_id", "value": "__value_schema_id"}
_APICURIO_HEADERS = {
    side: {f"apicurio.{side}.globalId", f"apicurio.{side}.contentId"} for side in SCHEMA_ID_HEADERS
}
#: A record's headers, by name.
Found = Mapping[str, bytes | None]
raw_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def parse(text: bytes | str, what: str) -> Any:
    try:
        return exact_json.decode(text)
    except ValueError as error:
        raise Unusable(f"{what} is not JSON ({error})") from None


def parse_object(text: bytes, what: str = "the value") -> dict[str, Any]:
    if not isinstance(data := parse(text, what), dict):
        raise Unusable(f"{what} is not a JSON object")
    return data


def names_schema(headers: Found, side: str) -> bool:
    """Whether a header does, for the "key" or the "value"."""
    return headers.get(SCHEMA_ID_HEADERS[side]) is not None or not _APICURIO_HEADERS[side].isdisjoint(headers)


def schema_id_of(headers: Found, side: str) -> bytes | None:
    if not _APICURIO_HEADERS[side].isdisjoint(headers):
        raise Unusable(f"its {side} is in Apicurio's own format; {APICURIO_FIX}")
    return headers.get(SCHEMA_ID_HEADERS[side])


class Format:
    """Plain JSON. Methods raise ValueError for a bad record, and a LanewayError in an outage."""

    def __init__(self, config: Config, source: str) -> None:
        settings = config.sources[source]
        self._config, self._name, self._settings = config, source, settings
        avro = settings.format == "avro" or settings.schema_file
        self._values = _avro(config, source, settings.schema_file) if avro else None
        self._keys = _avro(config, source, None) if settings.key_format == "avro" else None

    def lane(self, record: Record) -> bytes:
        """It never raises, and rests on no setting, so a correction cannot move a parked record."""
        return record.key

    def read(self, record: Record, again: bool) -> Content | None:
        """None for a record to skip. `again` is set for one that comes from the ledger."""
        return self._content(record.value, dict(record.headers), avro=self._values is not None)

    def key(self, raw: bytes, headers: Found) -> Any:
        """What a Kafka key, or a header, holds. `headers` are those that describe it."""
        if self._keys:
            return parse(self._keys.decode(raw, schema_id_of(headers, "key")), "the key")
        if self._settings.key_format is None:
            raise Unusable(
                "it has no value, so only its Kafka key can name the record; say how that is written "
                f'with sources.{self._name}.key_format, or set null_value = "skip"',
                "no_key",
            )
        return raw.decode() if self._settings.key_format == "text" else parse(raw, "the key")

    def move(self, record: Record) -> bytes | None:
        """What names the change of a row's key, if the record is one half of that."""
        return None

    def note_gap(self, record: Record) -> None:
        """Called before a record that has `gap_until` is read."""

    def flush(self) -> None:
        """Make durable what reading has learned. Until then its events must not be handed on."""

    def tidy(self) -> None:
        """Called now and then, also while nothing arrives."""

    def close(self) -> None:
        for decoder in filter(None, (self._values, self._keys)):
            decoder.close()

    def _decoder(self) -> "AvroDecoder":
        self._values = self._values or _avro(self._config, self._name, None)
        return self._values

    def _content(self, value: bytes | None, headers: Found, avro: bool) -> Content:
        if value is None:
            return Content(None, headers)
        if avro:
            value = self._decoder().decode(value, schema_id_of(headers, "value"))
        return Content(parse_object(value), headers, text=value)


class CloudEvents(Format):
    """A structured event is read as if it were binary: its attributes become `ce_` headers."""

    def read(self, record: Record, again: bool) -> Content | None:
        headers, value = dict(record.headers), record.value
        media = _media_type(headers)
        if value is not None and (
            media.startswith(b"application/cloudevents") or "ce_specversion" not in headers
        ):
            if media not in (b"application/cloudevents+json", b"application/json", b""):
                raise Unusable(f"it is neither a binary CloudEvent nor one in JSON, but {_shown(media)}")
            value = _unwrap(value, headers)
            media = _media_type(headers)
        elif "ce_specversion" not in headers:  # A bare tombstone.
            return Content(None, headers)
        if headers.get("ce_specversion") != SPEC_VERSION:
            raise Unusable("it is not a CloudEvent whose specversion is 1.0")
        if not (kind := (headers.get("ce_type") or b"").decode()):
            raise Unusable("the CloudEvent has no type")
        deleted = _among(kind, self._settings.delete_types or ())
        if not (deleted or _among(kind, self._settings.event_types)):
            return None
        deleted = deleted or headers.get("ce_operation") == b"delete"
        if value and media and not media.endswith((b"json", b"avro")):
            raise Unusable(f"its data is {_shown(media)}, and only JSON and Avro are read")
        if not value and record.value is not None and not deleted:
            raise Unusable("the CloudEvent has no data; list its type in delete_types, or not in event_types")
        content = self._content(value or None, headers, avro=media.endswith(b"avro"))
        content.deleted = deleted
        return content


def _unwrap(value: bytes, headers: dict[str, bytes | None]) -> bytes | None:
    """The data of a structured event. `headers` gains its attributes."""
    event = parse_object(value)
    headers["content-type"] = None
    for name, each in event.items():
        if name not in ("data", "data_base64") and each is not None:
            text = each.encode() if isinstance(each, str) else str(each).lower().encode()
            headers["content-type" if name == "datacontenttype" else f"ce_{name}"] = text
    if isinstance(encoded := event.get("data_base64"), str):
        return base64.b64decode(encoded, validate=True)
    return None if event.get("data") is None else bytes(raw_fields(value)["data"])


def _media_type(headers: Found) -> bytes:
    return (headers.get("content-type") or b"").partition(b";")[0].strip().lower()


def _shown(media: bytes) -> str:
    return media[:100].decode(errors="backslashreplace")


def _among(kind: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(kind, pattern) for pattern in patterns)


def _avro(config: Config, source: str, reader: str | None) -> "AvroDecoder":
    from ...schemas.avro.decoder import AvroDecoder

    writers = [config.folder / file for file in config.sources[source].writer_schemas or ()]
    file, registry = config.folder / reader if reader else None, config.schema_registry
    try:
        return AvroDecoder(file, registry, writers=writers, timeout=REGISTRY_SECONDS)
    except ConfigError:
        raise
    except LanewayError as error:
        raise config.error(f"sources.{source}", error) from None
