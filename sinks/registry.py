"""Finds sinks and effects by their entry point, and builds one for a target."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from ..runtime.errors import ConfigError, MissingVariable, describe, suggest
from ..schemas.config import Config
from ..schemas.config.settings import TargetSettings
from .base import OptionError, Sink, SinkContext, TargetKind
from .effect import Effect
from .effect_options import EffectOptions
from .shaping.names import Fields, check_shaping, with_fields
from .shaping.sink import Factory, shaped_factory

ENTRY_POINT_GROUP = "laneway.sinks"
Keys = Mapping[str, Sequence[str]]


class MissingPackage(ConfigError):
    """A sink's client library cannot be imported. That is an error only where its target runs."""


def sink_class(config: Config, target: str) -> type[TargetKind]:
    entry = _entry(config, target)
    try:
        found = entry.load()
    except ImportError as error:
        raise _missing(config, target, error) from None
    except AttributeError:
        found = None
    if not (isinstance(found, type) and issubclass(found, TargetKind) and hasattr(found, "Options")):
        raise config.error(
            f"targets.{target}.sink",
            f"the entry point '{entry.name}' names {entry.value}; it must name a subclass of "
            "laneway.sinks.Sink that has Options",
        )
    return found


def is_effect(config: Config, target: str) -> bool:
    """False also for a sink that this process cannot load. That is an error only where the target runs."""
    try:
        return issubclass(sink_class(config, target), Effect)
    except ConfigError:
        return False


def effect_options(config: Config, target: str) -> EffectOptions:
    """The keys that all effects share. Unlike the sink's own, these need none of its secrets."""
    return config.sink_options(target, EffectOptions, only_its_keys=True)


def check_options(config: Config) -> None:
    """Find misspelt sinks and options now, in every process, as far as its variables and packages allow."""
    for target in config.target_names:
        with suppress(MissingVariable, MissingPackage):
            kind = sink_class(config, target)
            if kind.shares and "types" not in config.written(target):
                types = ["TYPE"] if config.capture else config.target(target).types
                raise config.error(
                    f"targets.{target}.types",
                    "is required for this sink, or a type that is added later would be sent there too. "
                    f"To send what it gets now, add: types = {json.dumps(types)}",
                )
            config.sink_options(target, kind.Options)


def target_factory(config: Config, target: str, keys: Keys, timeout: float | None = None) -> Factory[Any]:
    """Check a target's options and import its code now, and return what makes its sinks or its effects.

    `keys` has the key fields of its types. `timeout` replaces the target's own.
    """
    settings = config.target(target)
    listed = {name: config.all_types[name].listed for name in settings.types}
    return _factory(config, target, settings, _context(config, target, keys, timeout), listed)


def sink_factory(config: Config, target: str, keys: Keys, timeout: float | None = None) -> Callable[[], Sink]:
    """For a target that is no effect: what makes unopened sinks, behind its shaping."""
    factory: Factory[Sink] = target_factory(config, target, keys, timeout)
    return lambda: factory.shaped(factory.build())


def check_names(config: Config, target: str, keys: Keys, columns: Fields) -> frozenset[str] | None:
    """Raise a ConfigError if a target's settings name a field that its types lack.

    It imports none of the user's code, and goes as far as this process's variables and packages allow.
    Returns the fields that the sink can be given, if they are known.
    """
    fields = None
    with suppress(MissingVariable, MissingPackage), _blaming(config, target):
        settings, context = config.target(target), _context(config, target, keys, None)
        check_shaping(context, settings, columns)
        shaped = with_fields(context, settings, columns)
        fields = shaped.fields
        try:
            kind = sink_class(config, target)
        except ConfigError:  # That is for `check_options` to judge.
            return fields
        for name, need in effect_options(config, target).needs.items() if issubclass(kind, Effect) else ():
            for field in need.key:
                shaped.require(f"needs.{name}.key", field)
        if not kind.loads_code:
            plain = settings.model_copy(update={"transform": None})
            _factory(config, target, plain, context, {} if settings.transform else columns)
    return fields


def _factory(
    config: Config, target: str, settings: TargetSettings, context: SinkContext, columns: Fields
) -> Factory[Any]:
    kind = sink_class(config, target)
    options = config.sink_options(target, kind.Options)
    if settings.sink == "kafka" and (source := config.source_of(target)):
        written = vars(options)
        if (written["topic"], written["kafka"]) == (config.sources[source].topic, None):
            raise config.error(f"targets.{target}.topic", "is the topic that it reads; choose another")
    with _blaming(config, target):
        return shaped_factory(partial(kind, options), context, settings, columns, config.max_event_bytes)


def _context(config: Config, target: str, keys: Keys, timeout: float | None) -> SinkContext:
    settings, file = config.target(target), Path(config.source)
    captured = frozenset(name for name, each in config.types.items() if each.table)
    return SinkContext(
        config.name,
        target,
        {name: keys[name] for name in settings.types},
        timeout or settings.timeout,
        file.absolute().parent if file.is_file() else None,
        lambda: config.kafka,
        schema=config.schema,
        schema_registry=lambda: config.schema_registry,
        captured=captured,
        tabular=captured | {name for name, each in config.sources.items() if each.format == "debezium"},
    )


@contextmanager
def _blaming(config: Config, target: str) -> Iterator[None]:
    try:
        yield
    except OptionError as error:
        raise config.error(f"targets.{target}.{error.option}", error) from None
    except ImportError as error:  # A sink may import its client only once it is built.
        raise _missing(config, target, error) from None


def _entry(config: Config, target: str) -> EntryPoint:
    kind = config.common(target).sink
    installed = {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    if kind not in installed:
        raise config.error(f"targets.{target}.sink", f"no sink '{kind}'; {suggest(kind, installed)}")
    return installed[kind]


def _missing(config: Config, target: str, error: ImportError) -> MissingPackage:
    entry = _entry(config, target)
    problem = f"the sink '{entry.name}' cannot be loaded ({describe(error)}); {_remedy(entry)}"
    return MissingPackage(*config.error(f"targets.{target}.sink", problem).args)


def _remedy(entry: EntryPoint) -> str:
    """A sink's extra is named as its module is, or as one of the entry points that share that module."""
    if (package := entry.dist) is None:
        return "install what it imports"
    twins = [each.name for each in package.entry_points if each.module == entry.module]
    extras = package.metadata.get_all("Provides-Extra") or []
    extra = next((name for name in (entry.module.rpartition(".")[2], *twins) if name in extras), None)
    suffix = f"[{extra}]" if extra else ""
    if package.name != "laneway":
        return f"run: pip install '{package.name}{suffix}'"
    # Not `pip install laneway[...]`, which could fetch a stranger's package of that name from an index.
    wheel = f"laneway-{package.version}-py3-none-any.whl"
    return (
        f"run `pip install '.{suffix}'` in Laneway's checkout, "
        f"or `pip install '{wheel}{suffix}'` where its wheel is"
    )
