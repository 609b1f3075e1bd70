"""The values and headers of a Kafka target with `format = "avro"`."""

from pathlib import Path

from ...runtime.errors import ConfigError
from ...schemas.avro.encoder import AvroEncoder
from ...schemas.avro.registry import MAGIC, Registry, RegistryUnavailable, SchemaRefused
from ...schemas.avro.schema import AvroSchema, BadSchema
from ...schemas.avro.values import Mismatch
from ...schemas.events.event import Event, Headers
from ..base import OptionError, Reject, SinkContext, Unavailable
from ..nesting import too_deep

_CONTENT_TYPE = ("content-type", b"application/avro")


def subject_of(topic: str) -> str:
    """Where Confluent's serializers look by default."""
    return f"{topic}-value"


class AvroValues:
    def __init__(self, topic: str, file: str | None, context: SinkContext) -> None:
        self._subject, self._timeout = subject_of(topic), context.timeout
        self._registry = context.schema_registry()
        try:
            schema = AvroSchema.read(Path(context.folder or "", file)) if file else _declared(context)
            self._encoders = {name: AvroEncoder(schema, name in context.captured) for name in context.keys}
        except BadSchema as error:
            raise OptionError("schema", error) from None
        self.schema = schema
        self._header = None if self._registry else schema.header

    def open(self) -> None:
        """Only reads, as `laneway check` opens sinks too. The first write registers the schema."""
        self._ask(register=False)

    def encode(self, event: Event) -> tuple[bytes | None, Headers]:
        """Raises `Reject`, or `Unavailable`. A delete has only a key, which its headers carry."""
        headers = [header for header in event.headers if header[0] != "content-type"]
        if event.deleted:
            return None, headers
        if self._header is None:
            self._ask(register=True)
        assert self._header is not None
        try:
            value = self._encoders[event.type].encode(self._header, event.payload)
        except Mismatch as error:
            problem = f"{error}; correct the record, or {Path(self.schema.origin).name}"
            raise Reject(problem, code="schema_mismatch") from None
        except RecursionError:
            raise too_deep() from None
        return value, [*headers, _CONTENT_TYPE]

    def _ask(self, register: bool) -> None:
        if self._registry is None:
            return
        try:
            registry = Registry(self._registry, self._timeout / 4)
        except ConfigError as error:
            raise Unavailable(str(error), code="configuration") from None
        try:
            if register:
                self._header = MAGIC + registry.register(self._subject, self.schema).to_bytes(4)
            elif not registry.accepts(self._subject, self.schema):
                raise SchemaRefused(f"{self.schema.origin} is incompatible with the subject {self._subject}")
        except RegistryUnavailable as error:
            raise Unavailable(str(error), code="registry_unavailable") from None
        except (SchemaRefused, BadSchema) as error:
            raise Unavailable(f"{error}; run `laneway schema check`", code="schema_refused") from None
        finally:
            registry.close()


def _declared(context: SinkContext) -> AvroSchema:
    found: dict[str, AvroSchema] = {}
    for name in context.keys:
        if (schema := context.schema(name)) is None:
            raise OptionError(
                "format",
                f"the type '{name}' has no schema; write one with `laneway schema infer {name}` and name it "
                f"in [types.{name}], or leave the type out of this target's types. For a source, give this "
                "target a `schema`",
            )
        found[schema.text] = schema
    if len(found) != 1:
        raise OptionError("types", "an Avro topic has one schema; make a target and a topic for each type")
    return next(iter(found.values()))
