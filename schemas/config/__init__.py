"""Reads `laneway.toml`.

Every table is checked on loading, except one that needs a variable that is not set. That is an error only
for the process that uses the table, so a relay needs none of the sinks' secrets. Likewise, the source is
asked for the types of `[capture]` only by a process that needs them.
"""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import webencodings  # type: ignore[import-untyped]
from pydantic import BaseModel, TypeAdapter, ValidationError

from ...runtime.errors import ConfigError, MissingVariable, nearest, remember_secrets, suggest
from .capture import CaptureSettings, installed_tables
from .problems import explain, explain_syntax, keys_of
from .settings import (
    LedgerSettings,
    Name,
    PostgresSettings,
    RegistrySettings,
    RelaySettings,
    RootSettings,
    SpoolSettings,
    TargetSettings,
    TypeSettings,
)
from .sources import SourceSettings

if TYPE_CHECKING:
    from ..avro.schema import AvroSchema

MAX_CONFIG_BYTES = 1_000_000
_SECTIONS = (
    *("postgres", "ledger", "kafka", "relay", "spool", "schema_registry"),
    *("capture", "types", "sources", "targets"),
)
_VARIABLE = re.compile(r"\$\$\{|\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}|\$\{")
_NAME = TypeAdapter(Name)
_MISPLACED = "belongs at the top of the file, above the first [table]"
Model = TypeVar("Model", bound=BaseModel)


def own_topics(deployment: str) -> list[str]:
    return [
        f"{deployment}.{end}"
        for end in ("events", "dlq", "dlq.resolved", "admin", "results", "heartbeat", "erasures")
    ]


def load_config(path: str | os.PathLike[str] | None = None) -> "Config":
    """Read `path`, or else the file that LANEWAY_CONFIG names, or else `laneway.toml`."""
    file = Path(path or os.environ.get("LANEWAY_CONFIG") or "laneway.toml").expanduser()
    try:
        with file.open("rb") as stream:
            raw = stream.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise ConfigError(
            f"{file}: {error.strerror}; name the configuration with --config or LANEWAY_CONFIG"
        ) from None
    if len(raw) > MAX_CONFIG_BYTES:
        raise ConfigError(
            f"{file}: a configuration has at most {MAX_CONFIG_BYTES} bytes; is it the right file?"
        )
    try:
        text, _ = webencodings.decode(raw, "utf-8", "strict")
    except UnicodeDecodeError as error:
        raise ConfigError(f"{file}: byte {error.start} is not UTF-8; save the file as UTF-8") from None
    text = re.sub(r"\r\n?", "\n", text).lstrip("\ufeff").removesuffix("\x1a")
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file}: not valid TOML: {explain_syntax(text, error)}") from None
    return Config(document, str(file))


class _Types(NamedTuple):
    tables: dict[str, TypeSettings]
    own: dict[str, TypeSettings]
    all: dict[str, TypeSettings]


class Config:
    """One deployment. `document` has the shape of the file."""

    def __init__(self, document: Mapping[str, Any], source: str = "the configuration") -> None:
        self.source = source
        self._document = document
        plain = {key: value for key, value in document.items() if key not in _SECTIONS}
        root = self._validate(RootSettings, plain, "", also=_SECTIONS)
        self.name, self.partitions = root.name, root.partitions
        self.replication_factor, self.max_event_bytes = root.replication_factor, root.max_event_bytes
        self.events_topic, self.dlq_topic = f"{self.name}.events", f"{self.name}.dlq"
        self.admin_topic, self.results_topic = f"{self.name}.admin", f"{self.name}.results"
        self.resolved_topic, self.erasures_topic = f"{self.name}.dlq.resolved", f"{self.name}.erasures"
        self._schemas: dict[str, AvroSchema] = {}
        self.capture = None
        if "capture" in document:
            self.capture = self._validate(CaptureSettings, self._table("capture"), "capture")
        self.declared_types = {
            name: self._validate(TypeSettings, self._table("types", name), f"types.{name}")
            for name in self._names("types")
        }
        self.sources = {name: self._source(name) for name in self._names("sources")}
        #: Whether the tables are those that match `[capture]` now, and not those that are installed.
        self.is_matched = False
        #: For a target that fills new destinations beside those of another: what tells them from those.
        self.successors: dict[str, str] = {}
        self._types: _Types | None = None
        self.target_names = self._names("targets")
        for section in ("postgres", "ledger", "kafka", "relay", "spool", "schema_registry"):
            if section in document:
                with suppress(MissingVariable):
                    getattr(self, section)
        for name in self.target_names:
            with suppress(MissingVariable):
                self.common(name) if self.capture else self.target(name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process reads the document afresh, and so learns which secrets to mask."""
        state = {name: vars(self)[name] for name in ("is_matched", "successors", "_types")}
        return Config, (self._document, self.source), state

    @property
    def tables(self) -> dict[str, TypeSettings]:
        """The types of `[capture]`."""
        return self._known().tables

    @property
    def types(self) -> dict[str, TypeSettings]:
        """Those, and the declared ones."""
        return self._known().own

    @property
    def all_types(self) -> dict[str, TypeSettings]:
        """All that a target can receive. A source's records are of a type that has the source's name."""
        return self._known().all

    def installed_tables(self) -> dict[str, TypeSettings]:
        """As the source has them now."""
        found = installed_tables(self.source_dsn, self.postgres.schema_name) if self.capture else {}
        taken = {name.lower() for name in (*self.declared_types, *self.sources)}
        return {name: it for name, it in found.items() if name.lower() not in taken}

    def use_tables(self, tables: dict[str, TypeSettings]) -> "_Types":
        own = self.declared_types | tables
        foreign = {name: TypeSettings(key=it.key) for name, it in self.sources.items()}
        self._types = _Types(tables, own, own | foreign)
        return self._types

    def with_tables(self, tables: dict[str, TypeSettings]) -> "Config":
        other = Config(self._document, self.source)
        other.use_tables(dict(tables))
        other.is_matched = True
        return other

    def with_target(self, name: str, table: Mapping[str, Any]) -> "Config":
        """With one more target, which the file does not have."""
        targets = {**self._table("targets"), name: table}
        other = Config({**self._document, "targets": targets}, self.source)
        other.use_tables(self.tables)
        return other

    def _known(self) -> "_Types":
        return self._types or self.use_tables(self.installed_tables())

    @cached_property
    def postgres(self) -> PostgresSettings:
        return self._validate(PostgresSettings, self._table("postgres"), "postgres")

    @cached_property
    def ledger(self) -> LedgerSettings:
        return self._validate(LedgerSettings, self._table("ledger"), "ledger")

    @cached_property
    def relay(self) -> RelaySettings:
        table = {**self._table("relay"), "connector": dict(flatten(self._table("relay", "connector")))}
        return self._validate(RelaySettings, table, "relay")

    @cached_property
    def spool(self) -> SpoolSettings:
        return self._validate(SpoolSettings, self._table("spool"), "spool")

    @cached_property
    def schema_registry(self) -> RegistrySettings | None:
        if "schema_registry" not in self._document:
            return None
        properties = dict(flatten(self._table("schema_registry", "properties")))
        table = {**self._table("schema_registry"), "properties": properties}
        return self._validate(RegistrySettings, table, "schema_registry")

    @property
    def folder(self) -> Path:
        """What the paths in the file are relative to."""
        file = Path(self.source)
        return file.absolute().parent if file.is_file() else Path.cwd()

    @cached_property
    def kafka(self) -> dict[str, str]:
        """librdkafka properties."""
        properties = {}
        for key, value in flatten(self._table("kafka")):
            if key in RootSettings.model_fields:
                raise self.error(f"kafka.{key}", _MISPLACED)
            properties[key] = text = property_text(self._expand(value, f"kafka.{key}"))
            remember_secrets(key, text)  # Also one that was written as a number.
        properties["bootstrap.servers"] = properties.get("bootstrap.servers", "").strip()
        if not properties["bootstrap.servers"]:
            near = next((k for k in properties if properties[k] and nearest(k, ["bootstrap.servers"])), "")
            problem = "unknown key; did you mean 'bootstrap.servers'?" if near else "is required"
            raise self.error(f"kafka.{near or 'bootstrap.servers'}", problem)
        return properties

    @property
    def source_dsn(self) -> str:
        """For a connection that needs a session, like `ledger_dsn`."""
        return self.postgres.direct_dsn or self.postgres.dsn

    @property
    def ledger_dsn(self) -> str:
        return self.ledger.direct_dsn or self.ledger.dsn or self.source_dsn

    def schema(self, type: str) -> "AvroSchema | None":
        """The type's Avro schema, read when it is first needed."""
        file = type in self.declared_types and self.declared_types[type].schema_file
        if file and type not in self._schemas:
            from ..avro.encoder import AvroEncoder
            from ..avro.schema import AvroSchema, BadSchema

            try:
                self._schemas[type] = AvroEncoder(AvroSchema.read(self.folder / file)).schema
            except BadSchema as error:
                raise self.error(f"types.{type}.schema", error) from None
        return self._schemas.get(type)

    def group(self, target: str) -> str:
        return f"{self.name}.{target}"

    def target_name(self, written: str) -> str:
        """The declared spelling of a target's name."""
        for name in self.target_names:
            if name.lower() == written.strip().lower():
                return name
        raise ConfigError(f"{self.source} has no target '{written}'; {suggest(written, self.target_names)}")

    def common(self, name: str) -> TargetSettings:
        """A target's common settings, with `types` as they are written."""
        table = self._table("targets", name)
        common = {key: value for key, value in table.items() if key in TargetSettings.model_fields}
        if "sink" not in common:  # Perhaps it is misspelt, and so looks like one of the sink's options.
            common |= {key: "" for key in table if nearest(key, ["sink"])}
        return self._validate(TargetSettings, common, f"targets.{name}")

    def target(self, name: str) -> TargetSettings:
        """The same, with `types` resolved to declared names."""
        settings = self.common(name)
        named = {each.strip().lower() for each in settings.types}
        if source := next((each for each in self.sources if each.lower() in named), None):
            if len(named) > 1:
                problem = f"a target reads one topic, so list the source '{source}' alone"
                raise self.error(f"targets.{name}.types", problem)
            return settings.model_copy(update={"types": (source,)})
        types: list[str] = []
        for pattern in settings.types:
            found = [each for each in self.types if fnmatchcase(each.lower(), pattern.strip().lower())]
            if not found:
                hint = suggest(pattern, [*self.types, *self.sources])
                if self.capture and not self.is_matched:
                    hint = f"{hint}; " * bool(self.tables) + "the tables of [capture] join at `laneway init`"
                raise self.error(f"targets.{name}.types", f"no type '{pattern}'; {hint}")
            types += found
        return settings.model_copy(update={"types": tuple(dict.fromkeys(types))})

    def source_of(self, target: str) -> str | None:
        """The source that a target reads, or None if it reads the events topic."""
        first = self.target(target).types[0] if self.sources else None
        return first if first in self.sources else None

    def sink_options(self, target: str, model: type[Model], only_its_keys: bool = False) -> Model:
        common = keys_of(TargetSettings)
        options = {key: value for key, value in self._table("targets", target).items() if key not in common}
        if only_its_keys:
            options = {key: value for key, value in options.items() if key in keys_of(model)}
        return self._validate(model, options, f"targets.{target}", also=common)

    def written(self, target: str) -> Mapping[str, Any]:
        """A target's table, with its variables not yet replaced."""
        return self._table("targets", target)

    def error(self, key: str, problem: object) -> ConfigError:
        return ConfigError(f"{self.source}: {key}: {problem}")

    def _source(self, name: str) -> SourceSettings:
        source = self._validate(SourceSettings, self._table("sources", name), f"sources.{name}")
        if name.lower() in map(str.lower, self.declared_types):
            raise self.error(f"sources.{name}", "a type has the same name; rename one")
        if source.topic in own_topics(self.name):
            raise self.error(f"sources.{name}.topic", "is one of Laneway's own; name someone else's topic")
        return source

    def _table(self, *path: str) -> Mapping[str, Any]:
        table = self._document
        for depth, key in enumerate(path, 1):
            table = table.get(key, {})
            if not isinstance(table, Mapping):
                dotted = ".".join(path[:depth])
                raise self.error(dotted, f"must be a table; write [{dotted}] above its keys")
        return table

    def _names(self, section: str) -> tuple[str, ...]:
        seen: dict[str, str] = {}
        for name in self._table(section):
            try:
                _NAME.validate_python(name)
            except ValidationError as error:
                raise self.error(f"{section}.{name}", error.errors()[0]["ctx"]["error"]) from None
            if (twin := seen.setdefault(name.lower(), name)) != name:
                raise self.error(f"{section}.{name}", f"differs from '{twin}' only in case; rename one")
        return tuple(seen.values())

    def _validate(
        self, model: type[Model], table: Mapping[str, Any], path: str, also: tuple[str, ...] = ()
    ) -> Model:
        prefix = f"{path}." if path else ""
        for key in table:  # Before variables, so that a misspelling shows in every process.
            if key not in keys_of(model):
                if key in RootSettings.model_fields and key != "name":
                    raise self.error(prefix + key, _MISPLACED)
                raise self.error(prefix + key, f"unknown key; {suggest(key, [*keys_of(model), *also])}")
        try:
            return model.model_validate({k: self._expand(v, prefix + k) for k, v in table.items()})
        except ValidationError as error:
            key, problem = explain(model, error)
            raise self.error((prefix + key).rstrip(".") or "top level", problem) from None

    def _expand(self, value: Any, path: str) -> Any:
        if isinstance(value, Mapping):
            return {key: self._expand(each, f"{path}.{key}") for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._expand(each, path) for each in value]
        if not isinstance(value, str):
            return value

        def substitute(match: re.Match[str]) -> str:
            if match[0] == "$${":
                return "${"
            if match[1] is None:
                raise self.error(path, "write ${NAME} or ${NAME:-default}, or $${ for a literal ${")
            found = os.environ.get(match[1])
            if match[2] is not None:
                return found or match[2]
            if found is None:
                raise MissingVariable(f"{self.source}: {path}: set the environment variable {match[1]}")
            return found

        text = _VARIABLE.sub(substitute, value)
        if "\0" in text:
            raise self.error(path, "holds U+0000; remove it")
        remember_secrets(
            path.split(".", 2)[-1] if path.startswith(("types.", "sources.", "targets.")) else path, text
        )
        return text


def property_text(value: object) -> str:
    """A TOML value as librdkafka reads it."""
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return text.lower() if isinstance(value, bool) else text


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads a bare dotted key as nested tables. Join them again."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
