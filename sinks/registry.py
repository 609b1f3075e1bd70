"""Finds sinks by their entry point, and builds one for a target."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import entry_points

from ..schemas.config import Config
from ..schemas.errors import MissingVariable, suggest
from .base import OptionError, Sink, SinkContext

ENTRY_POINT_GROUP = "laneway.sinks"


def sink_class(config: Config, target: str) -> type[Sink]:
    kind = config.target(target).sink
    installed = {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    if kind not in installed:
        raise config.error(f"targets.{target}.sink", f"no sink '{kind}'; {suggest(kind, installed)}")
    found: type[Sink] = installed[kind].load()
    return found


def check_options(config: Config) -> None:
    """Find misspelt sinks and options now, in every process, as far as its variables allow."""
    for target in config.target_names:
        with suppress(MissingVariable):
            config.sink_options(target, sink_class(config, target).Options)


def sink_factory(
    config: Config, target: str, keys: Mapping[str, Sequence[str]], timeout: float | None = None
) -> Callable[[], Sink]:
    """Check a target's options now, and return what makes unopened sinks for it.

    `keys` has the key fields of every type. `timeout` replaces the target's own.
    """
    settings, kind = config.target(target), sink_class(config, target)
    options = config.sink_options(target, kind.Options)
    context = SinkContext(
        config.name, target, {name: keys[name] for name in settings.types}, timeout or settings.timeout
    )
    try:
        kind(options, context)
    except OptionError as error:
        raise config.error(f"targets.{target}.{error.option}", error) from None
    return lambda: kind(options, context)
