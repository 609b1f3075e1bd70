"""A schema registry with Confluent's API, through confluent-kafka's client."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol
from uuid import UUID

from ...runtime.errors import ConfigError, LanewayError, describe
from .schema import AvroSchema, BadSchema

MAGIC = b"\0"
MAX_REFERENCES = 100
#: The API's own codes. A 404 without one comes from a wrong address, and says nothing about a schema.
_ABSENT = (40401, 40402, 40403)


class RegistryAccess(Protocol):
    """The `[schema_registry]` table."""

    @property
    def url(self) -> str: ...

    @property
    def username(self) -> str | None: ...

    @property
    def password(self) -> str: ...

    @property
    def properties(self) -> Mapping[str, str | int | bool]: ...


class RegistryUnavailable(LanewayError):
    """The registry gave no answer about the schema. The record is not at fault: wait, and ask again."""


class SchemaRefused(LanewayError):
    """The registry will not take a schema."""


class Registry:
    def __init__(self, settings: RegistryAccess, timeout: float) -> None:
        """Does not connect."""
        try:
            from confluent_kafka.schema_registry import SchemaRegistryClient  # Slow to import.
        except ImportError:
            raise ConfigError(
                "[schema_registry] needs Laneway's extra `schema-registry`; "
                "run `pip install '.[schema-registry]'` in its checkout"
            ) from None
        self.url = settings.url
        properties: dict[str, Any] = {"timeout": timeout, "max.retries": 0, **settings.properties}
        if settings.username is not None:
            properties["basic.auth.user.info"] = f"{settings.username}:{settings.password}"
        try:
            self._client = SchemaRegistryClient(properties | {"url": settings.url})
        except (ValueError, TypeError, OSError) as error:
            raise ConfigError(f"schema_registry.properties: {describe(error)}") from None

    def close(self) -> None:
        self._client.close()

    def schema(self, number: int | UUID) -> AvroSchema | None:
        """None if no schema has that id. Raises `BadSchema` for one that is not Avro."""
        found: Any = None
        with self._asking():
            client = self._client
            found = (
                client.get_schema(number)
                if isinstance(number, int)
                else client.get_schema_by_guid(str(number))
            )
        return self._parse(found, f"the registry's schema {number}") if found else None

    def register(self, subject: str, schema: AvroSchema) -> int:
        """The schema's id. One that is there already needs no right to write."""
        with self._asking():
            return int(self._client.lookup_schema(subject, _theirs(schema)).schema_id or 0)
        with self._asking(f"{schema.origin} for the subject {subject}"):
            return self._client.register_schema(subject, _theirs(schema))
        raise RegistryUnavailable(f"the schema registry at {self.url} did not create the subject {subject}")

    def accepts(self, subject: str, schema: AvroSchema) -> bool:
        """Whether `register` would succeed, by the subject's own compatibility level. It changes nothing."""
        with self._asking():
            return bool(self._client.lookup_schema(subject, _theirs(schema)))
        if self.latest(subject) is not None:
            with self._asking(f"{schema.origin} for the subject {subject}"):
                return self._client.test_compatibility_all_versions(subject, _theirs(schema))
        return True

    def latest(self, subject: str) -> AvroSchema | None:
        found: Any = None
        with self._asking():
            found = self._client.get_latest_version(subject).schema
        return self._parse(found, f"the latest version of {subject}") if found else None

    def _parse(self, found: Any, origin: str) -> AvroSchema:
        if found.schema_type not in (None, "AVRO"):
            raise BadSchema(f"{origin} is {found.schema_type}, not Avro")
        texts: dict[tuple[str, int], str] = {}
        asked: set[tuple[str, int]] = set()

        def gather(schema: Any) -> None:
            for reference in schema.references or ():
                if (key := (reference.subject, reference.version)) in asked:
                    continue
                asked.add(key)
                if len(asked) > MAX_REFERENCES:
                    raise BadSchema(f"{origin} refers to more than {MAX_REFERENCES} schemas")
                other = None
                with self._asking():
                    other = self._client.get_version(*key, deleted=True).schema
                if other is None:
                    raise BadSchema(f"{origin} refers to version {key[1]} of {key[0]}, which is gone")
                gather(other)
                texts[key] = other.schema_str or ""

        gather(found)
        if not found.schema_str:
            raise RegistryUnavailable(f"{self.url} does not answer as a schema registry; check the url")
        return AvroSchema(found.schema_str, origin, texts.values())

    @contextmanager
    def _asking(self, offered: str = "") -> Iterator[None]:
        """The block is left quietly if what it asks for is absent."""
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        try:
            yield
        except SchemaRegistryError as error:
            status, said = error.http_status_code, describe(str(error.error_message))
            if error.error_code in _ABSENT:
                return
            if offered and status in (409, 422):
                raise SchemaRefused(f"the schema registry refuses {offered}: {said}") from None
            fix = "the credentials and their rights" if status in (401, 403) else "the registry, and the url"
            raise RegistryUnavailable(
                f"the schema registry at {self.url} answered {status}: {said}; check {fix}"
            ) from None
        except Exception as error:  # The client lets through whatever its transport and its parser raise.
            raise RegistryUnavailable(
                f"no answer from the schema registry at {self.url}: {describe(error)}; "
                "check that it runs, and [schema_registry]"
            ) from None


def _theirs(schema: AvroSchema) -> Any:
    from confluent_kafka.schema_registry import Schema

    return Schema(schema.text, "AVRO")
