"""A `[sources.NAME]` table: a topic that someone else writes, and how its records become events."""

import re
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from ...runtime.errors import suggest
from .settings import AnyCase, Names, OldValues, Settings, Text, TopicName

#: An offset takes the low bits of a version, and the epoch the rest of its 53.
OFFSET_BITS, MAX_EPOCH = 44, 511
ENCODINGS = (
    *("plain", "json", "bytes", "bits(N)", "decimal", "decimal(N)", "date", "interval_us", "point"),
    *("time_ms", "time_us", "time_ns", "timetz"),
    *("timestamp_ms", "timestamp_us", "timestamp_ns", "timestamptz"),
)
_ONLY_FOR = {
    "debezium": ("encodings", "placeholder", "remember", "truncate", "old_values"),
    "cloudevents": ("event_types", "delete_types"),
}


class Place(NamedTuple):
    """Where something is in a record, as in "header:id" or "value:order.id"."""

    kind: str
    name: str

    @classmethod
    def of(cls, text: str) -> "Place":
        kind, _, name = text.partition(":")
        return cls(kind.strip().lower(), name.strip())


def _place(*bare: str) -> AfterValidator:
    def check(text: str) -> str:
        kind, name = Place.of(text)
        if kind not in (("value", "header") if ":" in text else bare) or (":" in text and not name):
            choices = ", ".join(f'"{each}"' for each in (*bare, "value:FIELD"))
            raise ValueError(f'write {choices} or "header:NAME"')
        return f"{kind}:{name}" if name else kind

    return AfterValidator(check)


def _encoding(written: str) -> str:
    text = "".join(written.lower().split())
    if re.sub(r"\(-?[0-9]{1,4}\)$", "(N)", text.removesuffix("[]")) not in ENCODINGS:
        raise ValueError(f"not an encoding; {suggest(text, ENCODINGS)}")
    return text


class SourceSettings(Settings):
    topic: TopicName = Field(description="The topic, in the [kafka] cluster.")
    format: Annotated[Literal["json", "avro", "cloudevents", "debezium"], AnyCase] = Field(
        description="How its values are written."
    )
    key: Names = Field(description="The key fields.")
    key_from: Annotated[str, _place("value", "key", "offset")] | None = Field(
        None, description="Where they are. Default: the value, or Debezium's Kafka key."
    )
    key_format: Annotated[Literal["text", "json", "avro"], AnyCase] | None = Field(
        None, description="How the Kafka key, or the header in key_from, is written."
    )
    version: Annotated[str, _place("offset", "timestamp")] = Field("offset", description="What orders it.")
    epoch: int = Field(0, ge=0, le=MAX_EPOCH, description="Raise it when offsets have started again.")
    tenant: Annotated[str, _place()] | None = Field(None, description="Where the tenant is.")
    null_value: Annotated[Literal["delete", "skip", "reject"], AnyCase] = Field(
        "delete", description="What a record without a value means."
    )
    schema_file: Text | None = Field(None, alias="schema", description="The Avro schema to read values as.")
    writer_schemas: Names | None = Field(None, description="Other schema files that single objects use.")
    event_types: Names = Field(("*",), description="The CloudEvents types that are upserts.")
    delete_types: Names | None = Field(None, description="The CloudEvents types that are deletes.")
    encodings: dict[Text, Annotated[str, AfterValidator(_encoding)]] = Field(
        default_factory=dict, description="How Debezium writes each column, where no schema says."
    )
    placeholder: Text = Field("__debezium_unavailable_value", description="Stands for an unchanged value.")
    remember: bool = Field(True, description="Keep large values in the ledger, to fill in placeholders.")
    old_values: OldValues = Field(
        False, description="Take old values from Debezium's `before`: `true`, or a list of fields."
    )
    truncate: Annotated[Literal["reject", "skip"], AnyCase] = Field(
        "reject", description="What becomes of a truncate event."
    )

    @property
    def key_place(self) -> Place:
        return Place.of(self.key_from or ("key" if self.format == "debezium" else "value"))

    @property
    def by_offset(self) -> bool:
        return self.version == "offset"

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        given, place = self.model_fields_set, self.key_place
        for format, keys in _ONLY_FOR.items():
            if format != self.format and (stray := given.intersection(keys)):
                raise ValueError(f'{min(stray)} is for format = "{format}"; remove it')
        if self.schema_file and self.format not in ("avro", "cloudevents"):
            raise ValueError('schema is for Avro values; remove it, or set format = "avro"')
        if self.encodings.get("*", "plain") != "plain":
            raise ValueError('encodings: "*" can only be "plain"; name the columns that have another')
        if self.format == "debezium":
            if self.key_format == "text" or place not in (("key", ""), ("value", "")):
                raise ValueError('Debezium is read as JSON or Avro, with key_from = "key" or "value"')
        elif place.kind in ("key", "header") and self.key_format is None:
            raise ValueError('say how the key is written, as key_format = "text", "json" or "avro"')
        if len(self.key) > 1 and (place.kind == "offset" or self.key_format == "text"):
            raise ValueError("an offset or a text gives one key field; list one in key")
        return self
