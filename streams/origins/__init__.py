"""Where a type's records come from. Jobs and barriers know a type only through its `Origin`."""

from collections.abc import Iterable, Sequence

from ...schemas.config import Config
from .base import Origin, Reading
from .end import End


def kind_of(config: Config, type: str) -> type[Origin]:
    from .rows import QueryOrigin, TableOrigin
    from .topics import ForeignOrigin, PublishedOrigin

    if type in config.sources:
        return ForeignOrigin
    settings = config.types[type]
    return QueryOrigin if settings.query else TableOrigin if settings.table else PublishedOrigin


def origins_of(reading: Reading, types: Sequence[str]) -> list[Origin]:
    """In the order of `types`. Those that live in a topic come last, as one: their lanes can be shared."""
    kinds = {name: kind_of(reading.config, name) for name in types}
    origins = [kind(reading, [name]) for name, kind in kinds.items() if kind.complete]
    if logged := [name for name, kind in kinds.items() if not kind.complete]:
        origins.append(kinds[logged[0]](reading, logged))
    return origins


def present_end(config: Config, types: Iterable[str]) -> End:
    """Of types whose events pass through one topic."""
    kinds = {name: kind_of(config, name) for name in types}
    marked = [name.lower() for name, kind in kinds.items() if kind.marked]
    return End(marked, through_outbox=all(kind.through_outbox for kind in kinds.values()))
