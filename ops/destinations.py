"""What `init` does for managed targets. Their workers would do the same, later and with nobody looking."""

from collections.abc import Iterator
from contextlib import closing

from ..outbox.capture.fields import planned_keys
from ..outbox.capture.layouts import planned_layouts
from ..runtime import postgres
from ..runtime.errors import LanewayError, MissingVariable, describe
from ..schemas.config import Config
from ..sinks.base import Failure, Sink
from ..sinks.managing import Managing
from ..sinks.registry import MissingPackage, is_managed, sink_factory
from ..sinks.routing import router_of
from ..streams.origins.sinks import sinks_of


def follow_sources(config: Config) -> Iterator[str]:
    """Create and change the destinations. Yields a sentence on whatever is left."""
    for target in config.target_names:
        try:
            if is_managed(config, target):
                with closing(sinks_of(config, target)()) as sink:
                    sink.open()
                    yield from (f"{target}: {it.problem}." for it in _managing(sink).obstacles.values())
        except (Failure, MissingVariable, MissingPackage) as error:
            yield f"{target}: its destinations are left to its workers: {describe(error)}."


def planned_changes(config: Config) -> Iterator[tuple[str, str]]:
    """Each managed target, with the statements for its types as they would be after `init`."""
    for target in config.target_names:
        if is_managed(config, target):
            with postgres.connect(config.source_dsn, "init") as source:
                layouts = planned_layouts(source, config, config.target(target).types)
            with closing(sink_factory(config, target, planned_keys(config), None, layouts.copy)()) as sink:
                try:
                    changes = _managing(sink).changes().values()
                except Failure as failure:
                    raise LanewayError(f"the destinations of '{target}' cannot be read: {failure}") from None
            texts = [it if it.startswith("PUT ") else f"{it};" for each in changes for it in each.statements]
            texts += [f"-- Not followed: {describe(it.obstacle.problem)}" for it in changes if it.obstacle]
            yield target, "\n\n".join(texts) or "-- Nothing changes."


def _managing(sink: Sink) -> Managing:
    router = router_of(sink)
    assert isinstance(router, Managing)
    return router
