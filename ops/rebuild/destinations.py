"""The live destinations of a rebuild."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import cast

from ...outbox.capture.fields import type_fields
from ...outbox.capture.install import type_keys
from ...runtime.errors import ConfigError, LanewayError, describe
from ...runtime.postgres import Connection
from ...schemas.config import Config
from ...sinks.base import Failure, Sink
from ...sinks.reading import Readable
from ...sinks.rebuilding import Rebuildable
from ...sinks.registry import is_managed, sink_class
from ...sinks.routing import TYPE, router_of
from ...sinks.shaping.sink import backend_of
from ...streams.doubts.store import read_decisions
from ...streams.origins.sinks import sinks_of

_ADDRESSES = ("dsn", "url", "path")


class Destinations:
    def __init__(self, config: Config, target: str, types: Sequence[str]) -> None:
        """Of these types, or of all. Raises a ConfigError unless they can be rebuilt."""
        self._config, self._target, settings = config, target, config.target(target)
        if not issubclass(kind := sink_class(config, target), Rebuildable):
            raise ConfigError(
                f"the sink '{settings.sink}' cannot switch its readers in one step; to mend '{target}' in "
                f"place, run `laneway verify --target {target} --repair`"
            )
        if others := set(types) - set(settings.types):
            raise ConfigError(
                f"'{target}' does not receive '{min(others)}'; correct that, or the target's types"
            )
        self.types, self._make_sink = list(types or settings.types), sinks_of(config, target)
        self._routed = router_of(self._make_sink()) is not None
        if not self._routed and len(self.types) < len(settings.types):
            raise ConfigError(f"the types of '{target}' share one destination; leave out --type")
        place = [(name, config.written(target).get(name)) for name in (*kind.places, *_ADDRESSES)]
        for other in set(config.target_names) - {target}:
            shared = not self._routed or not set(self.types).isdisjoint(config.target(other).types)
            if shared and all(config.written(other).get(name) == value for name, value in place):
                raise ConfigError(f"'{other}' writes to the same destination, and would lose its records")

    def identities(self) -> dict[str, str]:
        with self._parts(self.types) as parts:
            found = {type: part.identity() for type, part in parts.items()}
        return {type: found.get(type) or found[self.types[0]] for type in self.types}

    def losses(self, ledger: Connection) -> list[str]:
        config, target, found = self._config, self._target, []
        with self._parts(self.types) as parts:
            for type, part in parts.items():
                ours = [type] if self._routed else self.types
                if strangers := part.owners() - set(map(str.lower, ours)):
                    found.append(f"the records of the type(s) {', '.join(sorted(strangers))}")
                if columns := part.column_names() - self._fields(part, ours):
                    found.append(
                        f"what is in {', '.join(sorted(columns))} for '{type}', which no field fills"
                    )
        for type in self.types:
            if (
                config.target(target).on_removal == "keep"
                or read_decisions(ledger, config, target, type).kept != 0
            ):
                found.append(f"the records of '{type}' that were kept when their rows left the source")
        return found

    def prepare(self, types: Sequence[str], successor: str, like: str | None) -> None:
        with self._parts(types) as parts:
            for type, part in parts.items():
                part.prepare(successor, like and like.replace(TYPE, cast(Sink, part).type_in_name(type)))

    def switch(self, types: Sequence[str], successor: str) -> None:
        with self._parts(types) as parts:
            for part in parts.values():
                part.switch(successor)

    def discard(self, successor: str, formers: Mapping[str, str]) -> None:
        with self._parts(self.types) as parts:
            for type, part in parts.items():
                part.discard(successor, formers[type])

    def _fields(self, part: Rebuildable, types: Sequence[str]) -> set[str]:
        config, settings = self._config, self._config.target(self._target)
        keys, fields = type_keys(config), type_fields(config)
        found = {field for type in types for field in keys[type]} | set(settings.fields or ())
        if settings.fields:
            return found
        if is_managed(config, self._target) or (all(map(fields.get, types)) and not settings.transform):
            return found.union(*(fields[type] or () for type in types))
        cast(Sink, part).open()
        columns = cast(Readable, part).columns()
        return found | (columns.fed if columns else set())

    @contextmanager
    def _parts(self, types: Sequence[str]) -> Iterator[dict[str, Rebuildable]]:
        """Each destination once, by the first of its types."""
        try:
            with closing(self._make_sink()) as sink:
                parts = router.parts if (router := router_of(sink)) else {types[0]: backend_of(sink)}
                yield {type: cast(Rebuildable, parts[type]) for type in types if type in parts}
        except Failure as failure:
            raise LanewayError(f"'{self._target}' cannot be rebuilt: {describe(failure)}") from None
